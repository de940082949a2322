use std::process::Command;

use super::*;

pub fn git(repository: &Path, arguments: &str) -> String {
    let output = Command::new("git")
        .args(["-c", "user.name=Test", "-c", "user.email=test@example.invalid"])
        .args(arguments.split(' '))
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .current_dir(repository)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[test]
fn a_repository_loads_at_any_ref_without_its_submodules() {
    let folder = folder_of(&[("mine.git/agent.py", AGENT.1)]);
    let repository = folder.path().join("mine.git");
    for step in ["init", "add .", "commit -m one", "tag -a v1 -m v1", "branch old/one"] {
        git(&repository, step);
    }
    let first = git(&repository, "rev-parse HEAD");
    fs_err::write(repository.join("later.py"), "").unwrap();
    git(&repository, &format!("update-index --add --cacheinfo 160000,{first},module later.py"));
    git(&repository, "commit -m two");

    let load =
        |end: &str| load_path(format!("file://{}{end}", repository.display()), &Rules::own());
    let newest = load("").unwrap();
    assert_eq!(newest.name, "mine");
    assert_eq!(staged(&newest), ["agent.py", "later.py"]);
    let expected = load_folder(&[AGENT]).unwrap().hash;
    for end in ["@v1", "#old/one", &format!("@{first}"), &format!("#{}", &first[..8])] {
        assert_eq!(load(end).unwrap().hash, expected, "{end}");
    }
    for end in ["@missing", "@abcdef12", "@", "#--upload-pack=true", "#v1:refs/x", "-missing"] {
        assert!(matches!(load(end), Err(LoadError::Failed(_))), "{end}");
    }
}
