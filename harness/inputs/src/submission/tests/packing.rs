use std::time::SystemTime;

use super::*;

fn pack_here(folder: &Path) -> Result<pack::Packed, LoadError> {
    pack(&folder.join("mine"), None, None, &Rules::default())
}

#[test]
fn the_same_files_give_the_same_bytes() {
    let mut files = [("mine/agent.py", AGENT.1), ("mine/b/é", "1"), ("mine/a", "2")];
    let first = folder_of(&files);
    files.reverse();
    let second = folder_of(&[files.as_slice(), &[("mine/.env", "KEY=secret")]].concat());
    let touched = std::fs::File::open(second.path().join("mine/a")).unwrap();
    touched.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    touched.set_permissions(PermissionsExt::from_mode(0o600)).unwrap();

    let [one, other] = [&first, &second].map(|folder| pack_here(folder.path()).unwrap());
    assert_eq!(one.path, first.path().join("mine.zip"));
    assert_eq!(fs_err::read(one.path).unwrap(), fs_err::read(other.path).unwrap());
    assert_eq!(one.hash, load_path(first.path().join("mine"), &Rules::default()).unwrap().hash);
}

#[test]
fn run_bits_and_files_that_look_like_bombs_survive() {
    let folder = folder_of(&[("mine/agent.py", AGENT.1), ("mine/zeros", &"0".repeat(100_000))]);
    snapshot::set_mode(&folder.path().join("mine/zeros"), true).unwrap();
    let unpacked = load_path(pack_here(folder.path()).unwrap().path, &Rules::default()).unwrap();
    assert_eq!(mode(unpacked.root().join("zeros")), 0o755);
}

#[test]
fn only_an_earlier_pack_is_replaced() {
    let folder = folder_of(&[("mine/agent.py", AGENT.1)]);
    let path = pack_here(folder.path()).unwrap().path;
    pack_here(folder.path()).unwrap();
    let theirs = zip_of(&[AGENT]);
    fs_err::write(&path, &theirs).unwrap();
    assert!(pack_here(folder.path()).unwrap_err().to_string().contains("already exists"));
    assert_eq!(fs_err::read(&path).unwrap(), theirs);

    let mine = folder.path().join("mine");
    let inside = pack(&mine, Some(&mine.join("x.zip")), None, &Rules::default());
    assert!(inside.unwrap_err().to_string().contains("within the agent's folder"));
}

#[test]
fn a_zip_that_would_be_refused_is_not_written() {
    let folder = folder_of(&[("mine/agent.py", AGENT.1)]);
    let result = pack(&folder.path().join("mine"), None, None, &rules("python.max_zip_bytes = 9"));
    assert_eq!(refusal(result).code, Code::ZipTooLarge);
    assert_eq!(fs_err::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn the_python_template_is_accepted_and_overwrites_nothing() {
    let folder = folder_of(&[("notes.txt", "mine")]);
    Template::python().write(folder.path()).unwrap();
    load_path(&folder, &Rules::default()).unwrap();

    let taken = folder_of(&[("requirements.txt", "mine")]);
    assert!(Template::python().write(taken.path()).is_err());
    assert_eq!(fs_err::read_dir(taken.path()).unwrap().count(), 1);
}

#[test]
fn the_rust_template_is_a_workspace_of_its_own_that_is_yet_to_be_built() {
    let folder = tempfile::tempdir().unwrap();
    Template::rust().write(folder.path()).unwrap();
    let mut cargo = std::process::Command::new("cargo");
    let metadata = cargo.args(["metadata", "--no-deps", "--offline"]).current_dir(&folder).output();
    assert!(metadata.as_ref().unwrap().status.success(), "{metadata:?}");
    assert_eq!(program::unbuilt(folder.path()).as_deref(), Some("baseagent"));
    assert_eq!(refusal(load_path(&folder, &Rules::default())).code, Code::MissingProgram);
}
