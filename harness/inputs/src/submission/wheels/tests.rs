//! Runs the host's real pip against wheels and an index that the tests make.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use tempfile::TempDir;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::*;

/// Writes a wheel with no code. `file` is `name-version-tags`.
fn wheel(folder: &TempDir, file: &str, needs: &str) {
    let name = file.split('-').next().unwrap();
    let mut zip =
        ZipWriter::new(fs_err::File::create(folder.path().join(format!("{file}.whl"))).unwrap());
    let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{needs}\n");
    let wheel = format!("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {file}\n");
    for (part, text) in [("METADATA", metadata.as_str()), ("WHEEL", &wheel), ("RECORD", "")] {
        zip.start_file(format!("{name}-1.dist-info/{part}"), SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap();
}

/// The wheels that are unpacked, for a Python that is not the host's, with only these settings.
fn fetch(requirements: &str, settings: &[(&str, &str)]) -> Result<Vec<String>, WheelError> {
    let command = |program: &str| {
        let mut command = Command::new(program);
        for (name, _) in env::vars().filter(|(name, _)| name.starts_with("PIP_")) {
            command.env_remove(name);
        }
        command.envs([("PIP_CONFIG_FILE", "/dev/null"), ("PIP_RETRIES", "0"), ("no_proxy", "*")]);
        command.env("UV_HTTP_RETRIES", "0").envs(settings.iter().copied());
        command
    };
    let target = WheelTarget { python: (3, 7), arch: "aarch64".into(), glibc: Some((2, 28)) };
    let dest = tempfile::tempdir().unwrap();
    let wanted = Wanted { requirements: requirements.into(), ..Wanted::default() };
    super::fetch(&wanted, &target, dest.path(), &[], &command)?;
    let name = |folder: fs_err::DirEntry| {
        let wheel = fs_err::read_to_string(folder.path().join("WHEEL")).ok()?;
        Some(format!("{}.whl", wheel.rsplit_once("Tag: ")?.1.trim()))
    };
    let mut names =
        Vec::from_iter(fs_err::read_dir(dest.path()).unwrap().flatten().filter_map(name));
    names.sort();
    Ok(names)
}

fn fetch_from(folder: &TempDir, requirements: &str) -> Result<Vec<String>, WheelError> {
    let links = folder.path().to_str().unwrap();
    fetch(requirements, &[("PIP_NO_INDEX", "1"), ("PIP_FIND_LINKS", links)])
}

#[test]
fn tags_and_markers_are_those_of_the_target() {
    let folder = tempfile::tempdir().unwrap();
    let needs = "Requires-Python: <3.8\n\
                 Requires-Dist: old; python_version < '3.8' and platform_machine == 'aarch64'\n\
                 Requires-Dist: absent; python_version >= '3.8'";
    wheel(&folder, "top-1-py3-none-any", needs);
    for tags in ["manylinux2014_aarch64", "manylinux2014_x86_64", "manylinux_2_34_aarch64"] {
        wheel(&folder, &format!("old-1-cp37-abi3-{tags}"), "");
    }
    assert_eq!(
        fetch_from(&folder, "top\n").unwrap(),
        ["old-1-cp37-abi3-manylinux2014_aarch64.whl", "top-1-py3-none-any.whl"]
    );
}

#[test]
fn source_code_is_never_built_even_when_a_wheel_asks_for_it() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("source-1.zip");
    fs_err::write(&source, "not a ZIP").unwrap();
    let needs = format!("Requires-Dist: source @ file://{}", source.display());
    wheel(&folder, "top-1-py3-none-any", &needs);
    let error = fetch_from(&folder, "top").unwrap_err();
    assert!(
        matches!(&error, WheelError::Unsatisfiable(why) if why.contains("source by URL")),
        "{error}"
    );
    // The archive is not even opened, or pip would find that it is no ZIP.
    let error = fetch_from(&folder, "source").unwrap_err();
    let WheelError::NeedsBuild(sdist) = error else { panic!("{error}") };
    assert_eq!(sdist.label, "source 1");
    assert_eq!(fs_err::read_to_string(sdist.archive()).unwrap(), "not a ZIP");
    let error = fetch_from(&folder, "source==1 --hash=sha256:00").unwrap_err();
    assert!(matches!(&error, WheelError::Unsatisfiable(why) if why.contains("hashes")), "{error}");
}

#[test]
fn a_requirement_that_crashes_pip_is_the_submissions_fault() {
    let folder = tempfile::tempdir().unwrap();
    let error = fetch_from(&folder, "rich; no marker").unwrap_err();
    assert!(matches!(&error, WheelError::Unsatisfiable(why) if why.contains("marker")), "{error}");
}

#[test]
fn an_index_that_is_down_is_not_the_submissions_fault_and_its_password_is_not_shown() {
    for (status, is_submissions_fault) in [(404, true), (401, false), (503, false)] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let index = format!("http://me:secret@{}/secret/simple", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                write!(&stream, "HTTP/1.0 {status} No\r\nContent-Length: 0\r\n\r\n").unwrap();
            }
        });
        let error = fetch("rich", &[("PIP_INDEX_URL", &index)]).unwrap_err();
        assert_eq!(matches!(error, WheelError::Unsatisfiable(_)), is_submissions_fault, "{error}");
        assert!(!error.to_string().contains("secret"), "{error}");
    }
}

#[test]
fn pip_gets_its_settings_and_no_key() {
    assert!(["PIP_INDEX_URL", "https_proxy", "HOME"].into_iter().all(is_setting));
    assert!(!["OPENAI_API_KEY", "PROVIDER_API_KEY", "GITHUB_TOKEN"].into_iter().any(is_setting));
}
