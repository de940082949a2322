use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// A hash or a code. Whatever the input, loading must come to one or the other.
fn verdict(result: Loaded) -> Result<String, Code> {
    match result {
        Ok(submission) => Ok(submission.hash),
        refused => Err(refusal(refused).code),
    }
}

fn tar_of(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.as_ref().len() as u64);
        header.set_mode(0o644);
        tar.append_data(&mut header, path.as_ref(), content.as_ref()).unwrap();
    }
    tar.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    std::io::Write::write_all(&mut packed, bytes).unwrap();
    packed.finish().unwrap()
}

fn load_tarball(bytes: &[u8]) -> Loaded {
    load_path(folder_of(&[("mine.tgz", bytes)]).path().join("mine.tgz"), &Rules::default())
}

#[test]
fn a_tarball_that_leads_outside_or_unpacks_too_far_is_refused() {
    let mut outside = tar_of(&[AGENT, ("up/x.py", "")]);
    let mut header = tar::Header::from_byte_slice(&outside[1024..1536]).clone();
    header.as_old_mut().name[..2].copy_from_slice(b"..");
    header.set_cksum();
    outside[1024..1536].copy_from_slice(header.as_bytes());
    assert_eq!(verdict(load_tarball(&outside)), Err(Code::ParentPath));
    let drive = tar_of(&[("w/agent.py", AGENT.1), ("w/C:/x", "")]);
    assert_eq!(verdict(load_tarball(&drive)), Err(Code::AbsolutePath));
    let zeros = gzip(&tar_of(&[AGENT, ("zeros", &"0".repeat(1 << 20))]));
    assert_eq!(verdict(load_tarball(&zeros)), Err(Code::CompressionRatioTooHigh));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_folder_its_zip_its_tarball_and_its_pack_get_one_verdict(
        files in proptest::collection::btree_map(
            r"((src|é|target|results|\.git|a b)/){0,3}(x|y\.py|\.env|pyvenv\.cfg|__init__\.py|z\.zip)",
            vec(any::<u8>(), 0..50),
            0..6,
        ),
    ) {
        let files = files.into_iter().chain([(AGENT.0.into(), AGENT.1.into())]);
        let files: Vec<_> = files.map(|(path, content)| (format!("mine/{path}"), content)).collect();
        let folder = folder_of(&files);
        let mine = folder.path().join("mine");
        let expected = verdict(load_path(&mine, &Rules::default()));
        prop_assert_eq!(&verdict(load_zip(&zip_of(&files))), &expected);
        prop_assert_eq!(&verdict(load_tarball(&gzip(&tar_of(&files)))), &expected);
        let packed = pack(&mine, None, None, &Rules::default());
        let unpacked = packed.and_then(|packed| load_path(packed.path, &Rules::default()));
        prop_assert_eq!(verdict(unpacked), expected);
    }

    #[test]
    fn a_damaged_zip_gets_a_verdict(damage in vec((any::<Index>(), any::<u8>()), 1..5)) {
        let mut zip = zip_of(&[AGENT, ("lib/x.py", &noise(128)), ("requirements.txt", "rich")]);
        for (place, byte) in damage {
            *place.get_mut(&mut zip) = byte;
        }
        let _ = verdict(load_zip(&zip));
    }

    #[test]
    fn a_damaged_tarball_gets_a_verdict(damage in vec((any::<Index>(), any::<u8>()), 1..5), is_packed: bool) {
        let tar = tar_of(&[AGENT, ("lib/x.py", &noise(128)), ("requirements.txt", "rich")]);
        let mut bytes = if is_packed { gzip(&tar) } else { tar };
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        let _ = verdict(load_tarball(&bytes));
    }

    #[test]
    fn a_tarball_that_is_cut_short_never_loses_a_file_in_silence(end: Index, is_packed: bool) {
        let tar = tar_of(&[AGENT, ("lib/x.py", &noise(128))]);
        let bytes = if is_packed { gzip(&tar) } else { tar };
        let whole = verdict(load_tarball(&bytes));
        let cut = verdict(load_tarball(&bytes[..end.index(bytes.len())]));
        prop_assert!(whole.is_ok() && (cut.is_err() || cut == whole));
    }

    #[test]
    fn any_name_is_refused_or_lands_within_the_snapshot(name in r"(\.\.|\.|/|\\|C:|a|é|\x00| ){1,8}") {
        match load_zip(&zip_of(&[AGENT, (&name, "x")])) {
            Ok(submission) if name.ends_with(['/', '\\']) => prop_assert_eq!(staged(&submission).len(), 1),
            Ok(submission) => prop_assert_eq!(staged(&submission).len(), 2),
            refused => drop(refusal(refused)),
        }
    }

    #[test]
    fn accepted_requirements_are_inert_and_stay_as_they_are(
        line in r"x(y|é|-|\.zip|\[a\]|>=|==|1| |,|;|'|\(|\)|#|\\\n|\n|@|/|\$| --hash=sha256:a| -e){0,6}",
    ) {
        let read = |text: &str| load_folder(&[AGENT, ("requirements.txt", text)]).map(|s| s.kind);
        if let Ok(kind) = read(&line) && let Kind::Python { requirements: Some(text), .. } = &kind {
            prop_assert!(!text.contains(['/', '@', '$', '#', '\\']) && !text.contains(" -e"));
            prop_assert_eq!(&read(text).unwrap(), &kind);
        }
    }
}
