//! Tasks from registries, repositories and manifests.

mod server;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use self::server::Server;
use crate::support::{Project, Run, stdout_of, wait_until};

/// A project whose folder `tasks` is a repository, which a server offers with the project's files.
struct Hosted {
    project: Project,
    server: Server,
    /// The repository's address.
    url: String,
}

impl Hosted {
    fn with_tasks(paths: &[&str]) -> Self {
        let project = Project::new();
        paths.iter().for_each(|path| _ = project.task(path, ""));
        let server = Server::start(project.path(""));
        let hosted = Self { url: server.url("git", "tasks"), project, server };
        hosted.git("init --initial-branch=main");
        hosted.git("config uploadpack.allowFilter true");
        hosted
    }

    fn git(&self, arguments: &str) -> String {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=a", "-c", "user.email=a@example.org"]);
        git.envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")]);
        stdout_of(git.args(arguments.split(' ')).current_dir(self.project.path("tasks")))
    }

    fn commit(&self) -> String {
        ["add --all", "commit -m change", "rev-parse HEAD"].map(|it| self.git(it))[2].clone()
    }

    /// A dataset of these folders of the repository.
    fn dataset(&self, version: &str, commit: Option<&str>, paths: &[&str]) -> Value {
        let task = |path: &&str| json!({"name": path, "git_url": self.url, "git_commit_id": commit, "path": path});
        let tasks: Value = paths.iter().map(task).collect();
        json!({"name": "set", "version": version, "description": "", "tasks": tasks})
    }

    /// Writes a registry, and returns the flag that names it on the server.
    fn registry(&self, datasets: &[Value]) -> String {
        self.project.write("registry.json", json!(datasets).to_string());
        format!("--registry-url {}", self.server.url("http", "registry.json"))
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.project.command(arguments);
        command.env("XDG_CACHE_HOME", self.project.path("cache"));
        command
    }

    fn drydock(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments))
    }

    fn plan(&self, flags: &str) -> Run {
        self.drydock(&format!("run -a nop --dry-run --json {flags}"))
    }

    fn folder_of(&self, flags: &str) -> PathBuf {
        let shown = self.drydock(&format!("task show --json {flags}"));
        shown.exits(0).json()["path"].as_str().unwrap().into()
    }
}

/// The tasks of a dry run, with spaces between them.
#[track_caller]
fn names(run: &Run) -> String {
    let trials = run.exits(0).json()["trials"].take();
    let names = trials.as_array().unwrap().iter().map(|trial| trial["task"].as_str().unwrap());
    names.collect::<Vec<_>>().join(" ")
}

fn files_below(folder: &Path) -> impl Iterator<Item = walkdir::DirEntry> {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file())
}

#[test]
fn a_dataset_has_its_versions_tasks_at_their_commits() {
    let hosted = Hosted::with_tasks(&["x/c", "x/a", "b"]);
    let old = hosted.commit();
    hosted.project.write("tasks/x/a/instruction.md", "Changed.");
    hosted.commit();
    let by_url = hosted.registry(&[
        hosted.dataset("1.10", None, &["x/c", "./x/../x/a/", "b", "b"]),
        hosted.dataset("1.9", Some(&old), &["x/a"]),
        hosted.dataset("short", Some(&old[..8]), &["x/a"]),
    ]);
    for registry in [&by_url, "--registry-path registry.json", "--registry-path ."] {
        assert_eq!(names(&hosted.plan(&format!("-d set {registry}"))), "a b c");
    }
    for (flags, expected) in [("@1.9", "a"), (" -l 2", "a c"), (" -i [ab] -x a", "b")] {
        assert_eq!(names(&hosted.plan(&format!("-d set{flags} {by_url}"))), expected);
    }
    for (version, instruction) in [("1.9", "Make"), ("short", "Make"), ("1.10", "Changed.")] {
        hosted.drydock(&format!("task show -d set@{version} -i a {by_url}")).says(instruction);
    }
    hosted.drydock(&format!("task check --dry-run -d set {by_url}")).exits(0).says("3 of 3");
    hosted.plan(&format!("-d sett {by_url}")).exits(2).says("did you mean `set`?");
    hosted.plan(&format!("-d set@2 {by_url}")).exits(2).says("it has 1.10, 1.9, short");
}

#[test]
fn offline_runs_use_what_was_cached_and_ask_no_server() {
    let hosted = Hosted::with_tasks(&["tasks/a", "tasks/b"]);
    let first = hosted.commit();
    hosted.git("tag -m message v1");
    let registry = hosted.registry(&[
        hosted.dataset("head", None, &["tasks/a", "tasks/b"]),
        hosted.dataset("1", Some(&first), &["tasks/a", "tasks/b"]),
    ]);
    let url = &hosted.url;
    let sources = [format!("-d set {registry}"), format!("--repo {url}@v1"), format!("{url}@main")];
    for source in &sources {
        hosted.plan(&format!("{source} --offline")).exits(2).says("is not in the cache");
    }
    assert_eq!(hosted.server.take_log(), [""; 0]);
    sources.iter().for_each(|source| assert_eq!(names(&hosted.plan(source)), "a b"));

    hosted.server.take_log();
    assert_eq!(names(&hosted.plan(&format!("-d set@1 {registry}"))), "a b");
    assert_eq!(hosted.server.take_log(), ["304"]);

    hosted.project.task("tasks/c", "");
    hosted.commit();
    hosted.project.write("registry.json", "<html>Please log in</html>");
    hosted.plan(&sources[0]).exits(2).says("is not a JSON list of datasets");
    hosted.server.take_log();
    for source in &sources {
        assert_eq!(names(&hosted.plan(&format!("{source} --offline"))), "a b");
    }
    assert_eq!(hosted.server.take_log(), [""; 0]);
    assert_eq!(names(&hosted.plan(&sources[2])), "a b c");
    fs::remove_file(hosted.project.path("registry.json")).unwrap();
    hosted.plan(&sources[0]).exits(2).says("404").says("with --offline, the cached copy is used");
}

#[test]
fn a_repository_gives_its_folder_of_tasks_or_its_own_registry() {
    let hosted = Hosted::with_tasks(&["tasks/a", "tasks/deep/b", "more/c", "more/d", "e"]);
    let own = json!([{"name": "set", "version": "1", "tasks": [{"name": "c", "path": "more/c"}]}]);
    hosted.project.write("tasks/registry.json", own.to_string());
    hosted.project.write("tasks/lists/registry.json", own.to_string().replace("/c", "/d"));
    let first = hosted.commit();
    hosted.project.task("tasks/f", "");
    hosted.commit();
    let url = &hosted.url;
    for (flags, expected) in [
        (format!("--repo {url}"), "a f"),
        (format!("--repo {url}@{first}"), "a"),
        (format!("--repo {url} -p more"), "c d"),
        (format!("--repo {url} -p ."), "e"),
        (format!("--repo {url} -d set"), "c"),
        (format!("--repo {url} -d set -p more"), "c d"),
        (format!("--repo {url} -d set@1 --registry-path lists"), "d"),
        (format!("--task-git-url {url} -p tasks/deep/b"), "b"),
        (format!("--task-git-url tasks --task-git-commit {first} -p more/c"), "c"),
    ] {
        assert_eq!(names(&hosted.plan(&flags)), expected, "{flags}");
    }
    for (flags, message) in [
        (format!("--repo {url}@v9"), "it has no branch or tag v9"),
        (format!("--repo {url} -p lists"), "there is no task in lists"),
        (format!("--repo {url} -p ../out"), "stay inside the repository"),
        (format!("--repo {url} -d set --registry-path no.json"), "has no file no.json"),
        (format!("--task-git-url {url}"), "needs -p"),
        (format!("--task-git-url {url} --task-git-commit {first} -p tasks/f"), "no task in"),
        ("--repo ./tasks".to_owned(), "is a local path"),
        (String::new(), "name the tasks"),
    ] {
        hosted.plan(&flags).exits(2).says(message);
    }
}

#[test]
fn a_repository_may_be_one_task() {
    let hosted = Hosted::with_tasks(&["."]);
    hosted.commit();
    assert_eq!(names(&hosted.plan(&format!("--task-git-url {} -p .", hosted.url))), "tasks");
}

#[test]
fn only_the_chosen_tasks_files_are_downloaded() {
    let hosted = Hosted::with_tasks(&["tasks/small", "tasks/large"]);
    let noise = (0..32_768).map(|number: u32| drydock_core::digest::of_bytes(number.to_le_bytes()));
    hosted.project.write("tasks/tasks/large/environment/data", noise.collect::<String>());
    hosted.project.write("tasks/.gitattributes", "*.txt eol=crlf");
    hosted.project.write("tasks/tasks/small/environment/dos.txt", "line\n");
    hosted.commit();
    let cache = hosted.project.path("cache");
    let size = || files_below(&cache).map(|file| file.metadata().unwrap().len()).sum::<u64>();

    let small = format!("--repo {} -i small", hosted.url);
    assert_eq!(
        fs::read(hosted.folder_of(&small).join("environment/dos.txt")).unwrap(),
        b"line\r\n"
    );
    assert!(size() < 100_000, "{}", size());
    assert_eq!(names(&hosted.plan(&format!("--repo {}", hosted.url))), "large small");
    assert!(size() > 2_000_000);

    // One server has no filters. The other has them, but in git's old protocol sends no single file.
    for (allows_filter, protocol) in [(false, "2"), (true, "0")] {
        fs::remove_dir_all(&cache).unwrap();
        hosted.git(&format!("config uploadpack.allowFilter {allows_filter}"));
        let mut plan = hosted.command(&format!("run -a nop --dry-run --json {small}"));
        plan.envs([("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "protocol.version")]);
        assert_eq!(names(&Run::of(plan.env("GIT_CONFIG_VALUE_0", protocol))), "small");
    }
}

#[test]
fn a_registrys_paths_and_links_cannot_lead_out_of_the_task() {
    let hosted = Hosted::with_tasks(&["good", "out", "ring", "*"]);
    let link = |target: &Path, path| symlink(target, hosted.project.path(path)).unwrap();
    link(Path::new("../solution/solve.sh"), "tasks/good/tests/copy");
    link(&hosted.project.path("registry.json"), "tasks/out/tests/host");
    link(Path::new(".."), "tasks/ring/tests/up");
    link(&hosted.project.path("tasks/good"), "tasks/alias");
    hosted.commit();
    let listed = ["good", "out", "ring", "alias", "gone", "*"];
    let registry = hosted.registry(&[hosted.dataset("1", None, &listed)]);
    let flags = format!("-d set {registry}");
    hosted
        .plan(&flags)
        .exits(2)
        .says("out: tests/host is a link to something that is not in the task's folder")
        .says("ring: its links form a loop")
        .says("has no folder gone")
        .says("To run the 2 other tasks, add: -x alias -x gone -x out -x ring\n");
    let copy = hosted.folder_of(&format!("{flags} -i good")).join("tests/copy");
    assert!(copy.is_file() && !copy.is_symlink());

    for (key, value, message) in [
        ("path", "../out", "stay inside the repository"),
        ("path", "/good", "must be relative"),
        ("git_url", "ext::touch ran", "is not a git URL"),
        ("git_url", "--upload-pack=touch ran", "is not a git URL"),
        ("git_commit_id", "--upload-pack=touch ran", "is not the name of a branch"),
    ] {
        let mut dataset = hosted.dataset("1", None, &["good"]);
        dataset["tasks"][0][key] = json!(value);
        hosted.registry(&[dataset]);
        hosted.plan(&flags).exits(2).says(message);
    }
    assert!(!hosted.project.path("ran").exists());
}

#[test]
fn a_registry_may_list_local_folders_and_namesakes() {
    let hosted = Hosted::with_tasks(&["one/t", "two/t"]);
    let tasks = json!([{"name": "first", "path": "tasks/one/t"}, {"name": "a/b", "path": "../tasks/two/t"}]);
    let metrics = json!([{"type": "mean"}, {"type": "max"}]);
    let registry = json!([{"name": "set", "version": "1", "tasks": tasks, "metrics": metrics}]);
    hosted
        .project
        .write("lists/registry.json", format!("\u{feff}{registry:#}").replace('\n', "\r\n"));
    let run = hosted.plan("-d set --registry-path lists");
    assert_eq!(names(run.says("metrics that are not computed: max;")), "a-b first");

    let misspelt = registry.to_string().replace(r#""name":"first""#, r#""git_commit":"v1""#);
    hosted.project.write("lists/registry.json", misspelt);
    hosted.plan("-d set --registry-path lists").exits(0).says(r#"no effect: "git_commit";"#);

    hosted.project.write("lists/registry.json", "[\n{\"name\": \"set\", \"version\": 1}]");
    let run = hosted.plan("-d set --registry-path lists");
    run.exits(2).says("lists/registry.json: invalid type: integer `1`").says("line 2");
}

#[test]
fn a_file_in_git_lfs_is_never_replaced_by_its_pointer() {
    let hosted = Hosted::with_tasks(&["tasks/a", "tasks/b"]);
    let content = "the large file";
    let hash = drydock_core::digest::of_bytes(content);
    let header = "version https://git-lfs.github.com/spec/v1";
    let pointer = format!("{header}\noid sha256:{hash}\nsize {}\n", content.len());
    hosted.project.write("tasks/tasks/a/environment/data.bin", pointer);
    hosted.project.write("tasks/.gitattributes", "*.bin filter=lfs -text");
    let object = format!("tasks/.git/lfs/objects/{}/{}/{hash}", &hash[..2], &hash[2..4]);
    hosted.project.write(&object, content);
    hosted.commit();

    hosted.plan("tasks").exits(0).says("data.bin: a Git LFS pointer stands in for the file");
    let flags = "--task-git-url tasks -p tasks";
    if drydock_core::host::has("git-lfs") {
        let file = hosted.folder_of(&format!("{flags} -i a")).join("environment/data.bin");
        assert_eq!(fs::read_to_string(file).unwrap(), content);
    } else {
        hosted.plan(flags).exits(2).says("install git-lfs").says("add: -x a\n");
    }
}

#[test]
fn the_cache_survives_a_kill_and_is_filled_once_by_many() {
    let hosted = Hosted::with_tasks(&["a", "b"]);
    let commit = hosted.commit();
    hosted.registry(&[hosted.dataset("1", Some(&commit), &["a", "b"])]);
    let start =
        || hosted.command("run -a nop --dry-run --json -d set --registry-path .").spawn().unwrap();
    // It is killed with the commit in its store, while it waits for the files.
    hosted.server.stall_from(Some(1));
    let mut killed = start();
    wait_until("the fetch stalls", || hosted.server.has_stalled());
    killed.kill().unwrap();
    killed.wait().unwrap();
    hosted.server.stall_from(None);
    hosted.server.take_log();

    for run in [(); 4].map(|()| start()) {
        assert_eq!(names(&Run::finish(run)), "a b");
    }
    assert_eq!(hosted.server.take_log(), ["git"; 2]);
    let cache = hosted.project.path("cache");
    assert!(files_below(&cache).all(|file| !file.path().to_string_lossy().contains("/work-")));
    hosted.server.hang_up();
}

#[test]
#[ignore = "needs a container engine"]
fn a_job_records_its_commits_and_resumes_from_them() {
    let hosted = Hosted::with_tasks(&["a"]);
    let commit = hosted.commit();
    let registry = hosted.registry(&[hosted.dataset("1", None, &["a"])]);
    let url = &hosted.url;
    let run = hosted.drydock(&format!("run -d set {registry} -a oracle --json --job-name job"));
    run.exits(0).ends(&["graded finished 1.0"]);
    let config: Value =
        serde_json::from_str(&hosted.project.read("results/job/config.json")).unwrap();
    let origin = json!({"git_url": url, "git_commit_id": commit, "path": "a", "dataset": "set@1"});
    assert_eq!(config["drydock"]["tasks"][0]["origin"], origin);

    hosted.project.write("tasks/a/solution/solve.sh", "exit 1");
    hosted.commit();
    fs::remove_dir_all(hosted.project.path("results/job/a__1")).unwrap();
    fs::remove_dir_all(hosted.project.path("cache")).unwrap();
    hosted.drydock("resume results/job --offline").exits(2).says("is not in the cache");
    hosted.drydock("resume results/job --json").exits(0).ends(&["graded finished 1.0"]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_job_from_a_git_url_resumes_with_its_links_after_the_cache_is_deleted() {
    let hosted = Hosted::with_tasks(&["a"]);
    fs::rename(hosted.project.path("tasks/a/tests"), hosted.project.path("tasks/shared")).unwrap();
    symlink("../shared", hosted.project.path("tasks/a/tests")).unwrap();
    // Only `oracle` needs this variable, in `resume` as in `run`.
    hosted.project.write("tasks/a/task.toml", "solution.env.A = '${NOT_SET}'");
    hosted.commit();
    hosted.drydock(&format!("run {}@main -a nop --job-name job", hosted.url)).exits(0);
    for folder in ["cache", "results/job/a__1"] {
        fs::remove_dir_all(hosted.project.path(folder)).unwrap();
    }
    hosted.drydock("resume results/job --json").exits(0).ends(&["graded finished 0.0"]);
}

#[test]
fn a_challenge_may_name_datasets() {
    let hosted = Hosted::with_tasks(&["a", "more/b", "more/c"]);
    hosted.commit();
    let registry = json!([hosted.dataset("1", None, &["a"])]).to_string();
    hosted.project.write("cup/registry.json", registry).agent("cup/entries/one", "pass");
    let plan = |tasks: &str, flags: &str| {
        let challenge = format!("name = 'c'\nsubmissions = 'entries'\ntasks = [{tasks}]");
        hosted.project.write("cup/c.toml", challenge);
        hosted.drydock(&format!("batch cup/c.toml --dry-run --json {flags}"))
    };
    let of_repo = format!("{{ repo = '{}', path = 'more/b' }}", hosted.url);
    let tasks = format!("{{ dataset = 'set', registry_path = '.' }}, {of_repo}, '../tasks/more/c'");
    plan(&tasks, "--offline").exits(2).says("is not in the cache");
    assert_eq!(names(&plan(&tasks, "")), "a b c");
    plan("{ datset = 'set' }", "").exits(2).says("c.toml:3: unknown key `datset`; did you mean");
    plan("{ dataset = 'set', path = 'a' }", "").exits(2).says("c.toml:3: name a dataset or a path");
}

#[test]
fn a_registrys_token_is_neither_shown_nor_stored() {
    let hosted = Hosted::with_tasks(&["a"]);
    hosted.commit();
    let token = "hunter2hunter2hunter2";
    let registry = hosted.registry(&[hosted.dataset("1", None, &["a"])]);
    let registry = registry.replace("://", &format!("://me:{token}@"));
    for (flags, code) in [(format!("-d set {registry}"), 0), (format!("-d set {registry}.gone"), 2)]
    {
        assert!(!hosted.plan(&format!("-v {flags}")).exits(code).stderr.contains(token));
    }
    for file in files_below(&hosted.project.path("cache")) {
        assert!(!String::from_utf8_lossy(&fs::read(file.path()).unwrap()).contains(token));
    }
}

#[test]
fn a_package_on_the_hub_gets_the_commands_that_run_it() {
    let project = Project::new();
    // `--offline` keeps a mistake here from reaching Harbor's registry.
    for flag in ["-d", "-t"] {
        let run = project.drydock(&format!("run -a nop --offline {flag} org/set@3"));
        let commands = "\n  harbor download org/set@3 -o datasets\n  drydock run datasets/set -a";
        run.exits(2).says(commands);
    }
    project.drydock("run -a nop --offline -t name").exits(2).says("use -i");
}

#[test]
fn a_manifest_picks_its_tasks_and_checks_their_digests() {
    /// What Harbor 0.26 computes for the task `one` below.
    const DIGEST: &str = "sha256:862d64ade9c22ff4c7fd84b5dc39bbc625630d9198cc03d90169e5c3fadc01cd";
    let project = Project::new();
    project.task("one", "[task]\nname = \"org/first\"\n").task("two", "").task("unlisted", "");
    project.write("tasks/one/README.md", "Read.").write("tasks/one/notes.txt", "Not a part.");
    project.write("tasks/one/tests/.harborignore", "*.log").write("tasks/one/tests/a.log", "");
    project.write("tasks/one/tests/__pycache__/a", "").write("tasks/one/tests-data", "");
    let write = |folder: &str, names: &[&str]| {
        let task = |name| format!("[[tasks]]\nname = 'org/{name}'\ndigest = '{DIGEST}'\n");
        let tasks: String = names.iter().map(task).collect();
        project.write(
            &format!("{folder}/dataset.toml"),
            format!("[dataset]\nname = 'org/set'\n{tasks}"),
        );
    };
    let plan = |flags: &str| project.drydock(&format!("run -a nop --dry-run --json {flags}"));

    write("tasks", &["two", "first"]);
    let run = plan("tasks/dataset.toml");
    assert_eq!(names(run.says("the dataset's digests pin: two\n")), "one two");
    assert_eq!(names(&plan("tasks/dataset.toml -l 1")), "two");
    let run = plan("tasks/dataset.toml -i org/first");
    assert_eq!((&*names(&run), &*run.stderr), ("one", ""));
    assert_eq!(names(plan("tasks").says("does not list the same tasks")), "one two unlisted");

    write("tasks", &["first", "absent"]);
    let download = format!("harbor download org/absent@{DIGEST} -o tasks\n");
    plan("tasks/dataset.toml").exits(2).says(&download).says("add: -x absent");
    write("alone", &["first"]);
    for path in ["alone", "alone/dataset.toml"] {
        plan(path).exits(2).says("harbor download org/set -o datasets");
    }
    project
        .write("tasks/dataset.toml", project.read("tasks/dataset.toml").replace("sha256", "md5"));
    plan("tasks/dataset.toml").exits(2).says("dataset.toml: the digest of org/first is not");
}
