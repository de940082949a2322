//! apt works with a record that has grown old.

use std::collections::BTreeMap;
use std::fs;

use drydock_core::digest;

use super::server::Request;
use super::*;
use crate::support::{engine, stdout_of};

/// Answers for a repository whose lists have expired. Its `tool` needs exactly this version of
/// `library`, as curl does of libcurl. That package is also left in the project, as `library.deb`.
fn repository(project: &Project, version: u32) -> impl Fn(&Request) -> Reply + use<> {
    let mut files = BTreeMap::new();
    let mut list = String::new();
    let needs_library = format!("Depends: library (= {version})\n");
    for (name, depends) in [("library", ""), ("tool", &needs_library)] {
        let control = format!(
            "Package: {name}\nVersion: {version}\nArchitecture: all\n{depends}\
             Maintainer: none\nDescription: a package\n"
        );
        project.write(&format!("{name}/DEBIAN/control"), &control);
        project.write(&format!("{name}/opt/{name}"), format!("{name} {version}\n"));
        stdout_of(Command::new("dpkg-deb").args(["--build", name]).current_dir(project.path("")));
        let package = fs::read(project.path(&format!("{name}.deb"))).unwrap();
        let file = format!("{name}_{version}.deb");
        let hash = digest::of_bytes(&package);
        list += &format!("{control}Filename: {file}\nSize: {}\nSHA256: {hash}\n\n", package.len());
        files.insert(file, package);
    }
    let release = format!(
        "Date: Wed, 01 Jan 2020 00:00:00 UTC\nValid-Until: Wed, 08 Jan 2020 00:00:00 UTC\n\
         SHA256:\n {} {} Packages\n",
        digest::of_bytes(&list),
        list.len()
    );
    files.extend([("Release".to_owned(), release.into()), ("Packages".to_owned(), list.into())]);
    move |request| {
        let file = files.get(request.path.rsplit('/').next().unwrap());
        file.cloned().map_or(Reply::status(404), Reply::ok)
    }
}

fn uses_only(url: &str) -> String {
    format!(
        "rm -f /etc/apt/sources.list.d/*
         echo 'deb [trusted=yes] {url}/ ./' > /etc/apt/sources.list"
    )
}

const INSTALLS_TOOL: &str = "apt-get update\napt-get install -y tool\ncat /opt/tool";

/// Writes a task whose tests install `tool` from the returned server, which has version 1.
fn task_that_installs_tool(project: &Project) -> Server {
    let server = Server::https(project, repository(project, 1));
    task(project, "", &format!("{}\n{INSTALLS_TOOL}", uses_only(&server.url)));
    server
}

/// The version of `tool` that the first trial's tests installed.
fn installed(project: &Project) -> String {
    let printed = project.read("results/job/t__1/verifier/test-stdout.txt");
    printed.lines().last().unwrap().to_owned()
}

#[test]
#[ignore = "needs a container engine"]
fn apt_installs_from_a_record_whose_lists_have_expired() {
    let project = Project::new();
    let server = Server::https(&project, repository(&project, 1));
    let commands = format!(
        "{}
         (apt-get update -o Acquire::Check-Valid-Until=true 2>&1 || true) | grep 'is expired'
         {INSTALLS_TOOL}",
        uses_only(&server.url)
    );
    task(&project, "", &commands);
    fetch(&project, &held_to(&server)).exits(0);
    server.take_requests();
    run(&project, "-a oracle --offline").exits(0).ends(PASSED);
    run(&project, "-a nop --offline").exits(0).ends(FAILED);
    assert_eq!(server.take_requests(), [""; 0]);
}

#[test]
#[ignore = "needs a container engine"]
fn an_agent_that_installs_newer_packages_than_the_record_knows_is_still_graded() {
    let project = Project::new();
    let upstream = Server::http(repository(&project, 1));
    let commands = format!("{}\n{INSTALLS_TOOL}", uses_only("http://deb.debian.org"));
    task(&project, "[environment]\nallow_internet = true", &commands);
    through(&upstream, project.command("fetch tasks")).exits(0);

    upstream.answer_with(repository(&project, 2));
    project.agent(
        "upgrader",
        "await environment.upload_file(os.path.dirname(__file__) + '/library.deb', '/tmp/library.deb')
await environment.exec('dpkg -i /tmp/library.deb && touch /app/done')",
    );
    fs::copy(project.path("library.deb"), project.path("upgrader/library.deb")).unwrap();
    through(&upstream, project.job("-a upgrader")).exits(0).ends(PASSED).retries_nothing();
    assert_eq!(installed(&project), "tool 2");

    // Lists that are gone from their server still come from the record.
    upstream.answer_with(|_| Reply::status(404));
    project.agent("toucher", "await environment.exec('touch /var/lib/dpkg/status /app/done')");
    through(&upstream, project.job("-a toucher")).exits(0).ends(PASSED);

    // That opens no way out for tests that are held to the record, and changes nothing for others.
    upstream.take_requests();
    through(&upstream, project.job("-a upgrader --verifier-network recorded"))
        .exits(3)
        .says("newer packages were installed than the record's apt lists know")
        .retries_nothing();
    project.agent("wrong", "await environment.exec('touch /var/lib/dpkg/status')");
    through(&upstream, project.job("-a wrong --verifier-network recorded")).exits(0).ends(FAILED);
    solver(&project);
    through(&upstream, project.job("-a solver")).exits(0).ends(PASSED);
    assert_eq!(installed(&project), "tool 1");
    assert_eq!(upstream.take_requests(), [""; 0]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_solution_that_installs_newer_packages_passes_too() {
    let project = Project::new();
    let upstream = Server::http(repository(&project, 1));
    let newer = repository(&project, 2);
    let commands = format!("{}\n{INSTALLS_TOOL}", uses_only("http://deb.debian.org"));
    task(&project, "[environment]\nallow_internet = true", &commands)
        .write("tasks/t/solution/library.deb", fs::read(project.path("library.deb")).unwrap())
        .write("tasks/t/solution/solve.sh", "dpkg -i /solution/library.deb && touch /app/done");
    through(&upstream, project.job("-a nop")).exits(0).ends(FAILED);
    upstream.answer_with(newer);
    through(&upstream, project.job("-a oracle")).exits(0).ends(PASSED);
}

/// The image that the task `t` starts from. It has the project's `library.deb` installed.
struct Parent<'a> {
    project: &'a Project,
    tag: String,
}

impl<'a> Parent<'a> {
    fn of_task(project: &'a Project, name: &str) -> Self {
        let tag = format!("drydock-test-{name}:{}", std::process::id());
        project.write("tasks/t/environment/Dockerfile", format!("FROM {tag}\n"));
        Self { project, tag }
    }

    /// Builds it anew. Each `label` gives another image.
    fn build(&self, label: &str) {
        let Self { project, tag } = self;
        let recipe = "FROM drydock-base\nCOPY library.deb /\nRUN dpkg -i /library.deb";
        project.write("parent/Dockerfile", format!("{recipe}\nLABEL build={label}\n"));
        fs::copy(project.path("library.deb"), project.path("parent/library.deb")).unwrap();
        engine(&["build", "--tag", tag, project.path("parent").to_str().unwrap()]);
    }
}

impl Drop for Parent<'_> {
    fn drop(&mut self) {
        _ = crate::support::engine_command().args(["rmi", "--force", &self.tag]).output();
    }
}

#[test]
#[ignore = "needs a container engine"]
fn a_rebuilt_image_keeps_the_record_only_while_the_solution_passes_with_it() {
    let project = Project::new();
    let server = task_that_installs_tool(&project);
    solver(&project);
    let solves = |flags: &str| {
        let job = run(&project, &format!("-a solver {flags} {}", held_to(&server)));
        job.exits(0).ends(PASSED).retries_nothing();
        installed(&project)
    };
    let parent = Parent::of_task(&project, "rebuilt");
    parent.build("first");
    assert_eq!(solves(""), "tool 1");

    parent.build("same-packages");
    server.answer_with(repository(&project, 2));
    server.take_requests();
    assert_eq!(solves(""), "tool 1");
    assert_eq!(server.take_requests(), [""; 0]);

    parent.build("newer-packages");
    run(&project, "-a solver --offline").exits(3).says("recorded with another image");
    assert_eq!(solves(""), "tool 2");
    server.take_requests();
    assert_eq!(solves("--offline"), "tool 2");
    run(&project, &format!("-a nop {}", held_to(&server))).exits(0).ends(FAILED);
    assert_eq!(server.take_requests(), [""; 0]);
}

#[test]
#[ignore = "needs a container engine"]
fn with_no_solution_a_rebuilt_image_keeps_the_record_only_while_the_tests_get_all_of_it() {
    let project = Project::new();
    let server = task_that_installs_tool(&project);
    fs::remove_dir_all(project.path("tasks/t/solution")).unwrap();
    solver(&project);
    let parent = Parent::of_task(&project, "unsolved");
    parent.build("first");
    fetch(&project, &held_to(&server)).exits(0);

    parent.build("same-packages");
    for flags in ["-a solver --offline", "-a solver"] {
        run(&project, flags).exits(0).ends(PASSED);
    }
    server.answer_with(repository(&project, 2));
    parent.build("newer-packages");
    run(&project, "-a solver --offline").exits(3).says("recorded with another image");
    fetch(&project, &held_to(&server)).exits(0);
    run(&project, "-a solver --offline").exits(0).ends(PASSED);
    project.drydock("cache list").exits(0).says("for the rebuilt image");
}

#[test]
#[ignore = "needs a container engine"]
fn an_image_that_is_newer_than_its_package_source_is_no_score() {
    let project = Project::new();
    let server = task_that_installs_tool(&project);
    solver(&project);
    let flags = held_to(&server);
    let parent = Parent::of_task(&project, "ahead");
    parent.build("first");
    fetch(&project, &flags).exits(0);

    let caught_up = repository(&project, 2);
    parent.build("newer-packages");
    run(&project, &format!("-a solver {flags}")).exits(3).says("fetch --refresh");
    server.answer_with(caught_up);
    run(&project, "-a solver --offline").exits(3).says("fetch --refresh");
    fetch(&project, &format!("--refresh {flags}")).exits(0);
    run(&project, "-a solver --offline").exits(0).ends(PASSED);
}

#[test]
#[ignore = "needs a container engine"]
fn a_challenge_whose_record_does_not_suit_a_rebuilt_image_scores_nobody_until_it_is_refreshed() {
    let project = Project::new();
    let server = task_that_installs_tool(&project);
    challenge(&project, &server);
    let parent = Parent::of_task(&project, "challenge");
    parent.build("first");
    project.agent("entries/team", "await environment.exec('touch /app/done')");
    drydock(&project, "batch challenge.toml --json").exits(0).ends(PASSED);

    server.answer_with(repository(&project, 2));
    parent.build("newer-packages");
    for command in ["batch", "batch --offline", "fetch"] {
        drydock(&project, &format!("{command} challenge.toml"))
            .exits(3)
            .says("drydock fetch --refresh");
    }
    drydock(&project, "fetch challenge.toml --refresh").exits(0);
    drydock(&project, "batch challenge.toml --json").exits(0).ends(PASSED);
}

/// Writes a task whose tests download a file that is named after its image's version of `library`.
fn task_that_follows_its_image(project: &Project) -> Server {
    let server = Server::https(project, |request| Reply::ok(request.path.clone()));
    task(project, "", &format!("get {}/$(tr ' ' - < /opt/library) | grep library", server.url));
    server
}

#[test]
#[ignore = "needs a container engine"]
fn trying_a_record_with_a_rebuilt_image_leaves_it_as_it_was() {
    let project = Project::new();
    let server = task_that_follows_its_image(&project);
    fs::remove_dir_all(project.path("tasks/t/solution")).unwrap();
    solver(&project);
    let parent = Parent::of_task(&project, "tried");
    for version in [1, 2] {
        _ = repository(&project, version);
        parent.build("first");
        fetch(&project, &held_to(&server)).exits(0);
    }
    _ = repository(&project, 1);
    parent.build("same-packages");
    run(&project, "-a solver --offline").exits(0).ends(PASSED);
}

#[test]
#[ignore = "needs a container engine"]
fn a_challenge_is_graded_again_if_a_rebuilt_image_downloads_other_files() {
    let project = Project::new();
    let server = task_that_follows_its_image(&project);
    challenge(&project, &server);
    project.agent("entries/team", "await environment.exec('touch /app/done')");
    let parent = Parent::of_task(&project, "late");
    let batch_with = |version, label| {
        _ = repository(&project, version);
        parent.build(label);
        drydock(&project, "batch challenge.toml --job-name job")
    };
    batch_with(1, "first").exits(0);
    assert!(!batch_with(1, "same-packages").exits(0).stderr.contains("graded again"));
    let rebuilt = batch_with(2, "newer-packages");
    rebuilt.exits(0).says("download other bytes").says("1 will be graded again");
}
