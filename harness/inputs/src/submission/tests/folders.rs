use std::ffi::OsStr;
use std::fs::Permissions;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use super::*;

#[test]
fn keys_caches_and_output_are_left_out_of_folders_and_zips() {
    let kept = ["agent.py", "env/settings.py", "src/results/table.py", "target/__init__.py"];
    let left_out = [
        ".env",
        ".env.local",
        "config/prod.env",
        ".git/config",
        "any-name/pyvenv.cfg",
        "any-name/lib/x.whl",
        "native/target/CACHEDIR.TAG",
        "native/target/debug/x",
        "results/job/result.json",
        "src/__pycache__/x.pyc",
    ];
    let files: Vec<_> = kept.iter().chain(&left_out).map(|path| (*path, AGENT.1)).collect();
    assert_eq!(staged(&load_folder(&files).unwrap()), kept);
    assert_eq!(staged(&load_zip(&zip_of(&files)).unwrap()), kept);
}

#[test]
fn the_snapshot_is_private_readable_within_and_apart_from_its_source() {
    let folder = folder_of(&[AGENT, ("bin/tool", "")]);
    let set = |path, mode| {
        fs_err::set_permissions(folder.path().join(path), Permissions::from_mode(mode))
    };
    set("agent.py", 0o600).and(set("bin/tool", 0o700)).unwrap();
    let submission = load_path(&folder, &Rules::default()).unwrap();
    drop(folder);
    let root = submission.root().to_owned();
    let modes = ["..", ".", "agent.py", "bin", "bin/tool"].map(|path| mode(root.join(path)));
    assert_eq!(modes, [0o700, 0o755, 0o644, 0o755, 0o755]);
    drop(submission);
    assert!(!root.exists());
}

#[test]
fn links_sockets_and_odd_names_are_refused() {
    let code = |add: &dyn Fn(&Path)| {
        let folder = folder_of(&[AGENT]);
        add(folder.path());
        refusal(load_path(&folder, &Rules::own())).code
    };
    assert_eq!(code(&|root| symlink("agent.py", root.join("x")).unwrap()), Code::SymlinkEntry);
    assert_eq!(code(&|root| symlink(root, root.join("loop")).unwrap()), Code::SymlinkEntry);
    assert_eq!(code(&|root| drop(UnixListener::bind(root.join("x")).unwrap())), Code::SpecialFile);
    assert_eq!(code(&|root| fs_err::write(root.join("a\\b"), "").unwrap()), Code::UnsafePath);
    if cfg!(target_os = "linux") {
        let name = OsStr::from_bytes(b"caf\xe9");
        assert_eq!(code(&|root| fs_err::write(root.join(name), "").unwrap()), Code::UnsafePath);
    }
}

#[test]
fn a_folder_is_held_to_the_rules() {
    let folder = folder_of(&[AGENT, ("a/b/c.zip", "12345")]);
    for (table, expected) in [
        ("", Code::NestedArchive),
        ("python.max_files = 1", Code::TooManyFiles),
        ("python.max_depth = 2", Code::PathTooDeep),
        ("python.max_name_length = 4", Code::FilenameTooLong),
        (
            "python = { allow_nested_archives = true, max_unpacked_bytes = 21 }",
            Code::UncompressedSizeTooLarge,
        ),
    ] {
        assert_eq!(refusal(load_path(&folder, &rules(table))).code, expected, "{table}");
    }
    load_path(&folder, &Rules::own()).unwrap();
}

#[test]
fn a_misnamed_entry_point_is_pointed_out() {
    for near in ["src/agent.py", "agent.py.txt"] {
        let Refusal { code, message } = refusal(load_folder(&[(near, ""), ("other.py", "")]));
        assert_eq!(code, Code::MissingEntrypoint);
        assert!(message.ends_with(near), "{message}");
    }
}
