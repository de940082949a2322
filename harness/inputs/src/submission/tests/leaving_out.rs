use std::os::unix::fs::symlink;

use super::repositories::git;
use super::*;

const PLAN: &str = r#"{"job_name": "x", "drydock": {"format": 1, "entries": []}}"#;

/// A folder with these files, which are all agents, and then those of `more`.
fn tree(paths: &str, more: &[(&str, &str)]) -> TempDir {
    let files = paths.split_whitespace().map(|path| (path, AGENT.1));
    folder_of(&Vec::from_iter(files.chain(more.iter().copied())))
}

#[track_caller]
fn kept(folder: impl AsRef<Path>) -> String {
    staged(&load_path(folder, &Rules::default()).unwrap()).join(" ")
}

#[test]
fn tasks_and_jobs_are_known_by_what_they_hold() {
    let folder = tree(
        "agent.py bench/a/task.toml bench/a/instruction.md bench/a/notes.md bench/b/task.toml \
         bench/b/steps/one/tests/test.sh prompts/instruction.md settings/task.toml tests/test.sh \
         recordings/done/t__1/result.json recordings/new/.lock state/.lock state/data",
        &[("recordings/done/config.json", PLAN), ("settings/config.json", r#"{"drydock": {}}"#)],
    );
    let expected = "agent.py prompts/instruction.md settings/config.json settings/task.toml \
                    state/.lock state/data tests/test.sh";
    assert_eq!(kept(&folder), expected);
}

#[test]
fn what_a_task_links_to_is_left_out_even_if_git_ignores_the_task() {
    for ignored in ["", "tasks/"] {
        let folder = tree(
            "agent.py tasks/t/task.toml tasks/t/instruction.md tasks/t/solution/x shared/test.sh \
             lib/solve.sh lib/answers lib/tool.py",
            &[(".gitignore", ignored)],
        );
        for (link, target) in [
            ("tasks/t/tests", "../../shared"),
            ("tasks/t/solution/solve.sh", "../../../lib/solve.sh"),
            ("tasks/t/solution/top", "../../.."),
            ("tasks/t/solution/dangling", "nowhere"),
            ("shared/answers", "../lib/answers"),
            ("shared/loop", "."),
        ] {
            symlink(target, folder.path().join(link)).unwrap();
        }
        assert_eq!(kept(&folder), ".gitignore agent.py lib/tool.py");
    }
}

#[test]
fn an_agent_in_a_tasks_own_folder_gets_none_of_its_parts() {
    let folder = tree(
        "agent.py task.toml instruction.md solution/solve.sh environment/x checks/test.sh",
        &[],
    );
    symlink("checks", folder.path().join("tests")).unwrap();
    assert_eq!(kept(&folder), "agent.py");
}

#[test]
fn the_files_kept_are_those_that_git_lists() {
    let folder = tree(
        "mine/agent.py mine/a.log mine/keep.log mine/private mine/top mine/sub/top mine/sub/b.log \
         mine/sub/secrets.yaml mine/secrets.yaml mine/build/x mine/build/forced mine/build/back \
         mine/sub/build mine/{a,b} mine/a mine/anchored mine/sub/anchored",
        &[
            (".gitignore", "*.log\n/mine/anchored\n"),
            (
                "mine/.gitignore",
                "\u{feff}!keep.log\r\n/top\r\nbuild/\r\n!build/back\r\n{a,b}\r\n[\r\n",
            ),
            ("mine/sub/.gitignore", "secrets.yaml\n!*.log"),
        ],
    );
    git(folder.path(), "init");
    fs_err::create_dir_all(folder.path().join(".git/info")).unwrap();
    fs_err::write(folder.path().join(".git/info/exclude"), "private").unwrap();
    git(folder.path(), "add --force mine/build/forced");
    let mine = folder.path().join("mine");
    let listed = git(&mine, "ls-files --cached --others --exclude-standard");
    let mut listed: Vec<_> = listed.lines().collect();
    listed.sort_unstable();
    assert!(listed.contains(&"build/forced") && !listed.contains(&"private"));
    assert_eq!(kept(&mine), listed.join(" "));

    git(folder.path(), "add .");
    git(folder.path(), "commit -m all");
    git(folder.path(), "worktree add other");
    fs_err::write(folder.path().join("other/mine/private"), "").unwrap();
    assert_eq!(kept(folder.path().join("other/mine")), listed.join(" "));
}

#[test]
fn a_repositorys_settings_run_no_program() {
    let folder = tree("agent.py", &[]);
    let ran = folder.path().join("ran");
    git(folder.path(), "init");
    git(folder.path(), "add .");
    let config = folder.path().join(".git/config");
    fs_err::write(config, format!("[core]\nfsmonitor = touch {}", ran.display())).unwrap();
    assert_eq!(kept(&folder), "agent.py");
    assert!(!ran.exists());
}

#[test]
fn outside_a_repository_only_the_folders_own_rules_count() {
    let folder = tree(
        "mine/agent.py mine/a mine/b",
        &[(".gitignore", "a"), ("mine/.gitignore", "# keys\rb\r")],
    );
    assert_eq!(kept(folder.path().join("mine")), ".gitignore a agent.py");
}

#[test]
fn a_repository_that_ignores_the_agent_has_no_say_in_its_files() {
    for outer in ["in/\ndata", "*", "in/**", "*\n!*/"] {
        let folder = tree(
            "in/a/agent.py in/a/data in/a/key .git/HEAD",
            &[(".gitignore", outer), ("in/a/.gitignore", "key")],
        );
        assert_eq!(kept(folder.path().join("in/a")), ".gitignore agent.py data", "{outer}");
    }
}

#[test]
fn an_organizers_repository_takes_nothing_from_a_submission() {
    let folder = tree(
        "in/a/agent.py in/a/data in/a/key .git/HEAD",
        &[(".gitignore", "data"), ("in/a/.gitignore", "key")],
    );
    let handed_in = Submission::load_handed_in(&folder.path().join("in/a"), &Rules::default());
    assert_eq!(staged(&handed_in.unwrap()), [".gitignore", "agent.py", "data"]);
}

#[test]
fn a_needed_file_that_is_left_out_is_named() {
    for (command, line) in [
        ("['./build/run']", "`!/build/`"),
        ("['node', '--expose-gc', 'build/run']", "`!/build/`"),
        ("['run']", "`!/run`"),
    ] {
        let manifest = format!("command = {command}");
        let folder =
            tree("build/run run", &[("agent.toml", &manifest), (".gitignore", "build\nrun")]);
        let Refusal { code, message } = refusal(load_path(&folder, &Rules::default()));
        assert_eq!(code, Code::MissingProgram);
        assert!(message.contains(line), "{message}");
    }
    let Refusal { code, message } = refusal(load_folder(&[AGENT, (".gitignore", "*.py")]));
    assert_eq!(code, Code::MissingEntrypoint);
    assert!(message.contains("git ignores agent.py"), "{message}");
    let utf_16 = load_folder(&[AGENT, (".gitignore", "k\0e\0y\0")]);
    assert_eq!(refusal(utf_16).code, Code::InvalidGitignore);
}

#[test]
fn an_ignored_manifest_does_not_earn_a_python_agent_a_programs_limits() {
    let folder = tree("agent.py agent.toml x", &[(".gitignore", "agent.toml")]);
    assert_eq!(
        refusal(load_path(&folder, &rules("python.max_files = 2"))).code,
        Code::TooManyFiles
    );
}

#[test]
fn a_zip_a_commit_and_a_copy_of_their_snapshot_keep_their_files() {
    let files = [
        AGENT,
        (".gitignore", "data"),
        ("data", ""),
        ("t/task.toml", ""),
        ("t/instruction.md", ""),
    ];
    let zipped = load_zip(&zip_of(&files)).unwrap();
    assert_eq!(staged(&zipped).len(), files.len());

    let repository = folder_of(&files);
    for step in ["init", "add --force .", "commit -m all"] {
        git(repository.path(), step);
    }
    let url = format!("file://{}", repository.path().display());
    assert_eq!(load_path(url, &Rules::default()).unwrap().hash, zipped.hash);

    let load_copy = |name: &str| {
        let place = format!("results/job/.agents/{name}");
        let project = folder_of(&files.map(|(path, content)| (format!("{place}/{path}"), content)));
        git(project.path(), "init");
        fs_err::write(project.path().join(".gitignore"), "/results/\n*.md").unwrap();
        load_path(project.path().join(place), &Rules::default()).unwrap()
    };
    assert_eq!(load_copy(&zipped.hash).hash, zipped.hash);
    assert_eq!(load_copy(&format!("{}/files", zipped.hash)).hash, zipped.hash);
    assert_eq!(staged(&load_copy(&"0".repeat(64))), [".gitignore", "agent.py"]);
}
