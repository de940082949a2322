//! Faults that need namespaces of their own: a real engine's restart, and a disk that fills.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use super::proxy::Proxy;
use super::{Job, SOLVED, WAITS, assert_tidy, waiting_project};
use crate::support::{Flavor, Project, Run, wait_until};

/// A shell script that runs in new namespaces until its standard input is closed.
struct Unshared(Child);

impl Unshared {
    /// Returns once the script has printed a line.
    fn start(flags: &str, script: &str, folder: PathBuf) -> Self {
        let mut unshare = Command::new("unshare");
        unshare.args(flags.split(' ')).args(["sh", "-ec", script]).current_dir(folder);
        let mut child = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let ready = BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
        let unshared = Self(child);
        assert!(ready.is_some(), "`unshare {flags}` failed");
        unshared
    }
}

impl Drop for Unshared {
    fn drop(&mut self) {
        drop(self.0.wait());
    }
}

/// Runs a dockerd that shares nothing with the machine's, and restarts it for each line of input.
const DOCKERD: &str = r#"
    mount -t tmpfs none /run; mkdir data; mount -t tmpfs none data; echo '{}' > daemon.json; echo
    while :; do
        dockerd --config-file daemon.json --data-root "$PWD/data" --host "unix://$PWD/socket" \
            --storage-driver vfs --bridge none --iptables=false >> log 2>&1 &
        read -r _ || ending=1
        kill $!; wait $! || :
        [ -z "$ending" ] || exit 0
    done
"#;

#[test]
#[ignore = "needs root and dockerd [root]"]
fn a_real_restart_of_the_engine_is_retried() {
    assert!(rustix::process::geteuid().is_root(), "this test starts a dockerd, which needs root");
    let (project, home) = (waiting_project(), tempfile::tempdir().unwrap());
    Flavor::BusyBox.write(&project.path("tasks/t/environment"));
    let flags = "--mount --net --pid --fork --mount-proc";
    let mut dockerd = Unshared::start(flags, DOCKERD, home.path().into());
    let proxy = Proxy::to(home.path().join("socket"));
    wait_until("dockerd is up", || {
        let log = fs::read_to_string(home.path().join("log")).unwrap_or_default();
        assert!(!log.contains("failed to start daemon") && !log.contains("dockerd: not"), "{log}");
        log.contains("API listen on")
    });

    let mut job = Job::start(&project, &mut proxy.job(&project, "-a oracle"));
    job.host = Some(proxy.host());
    job.wait_for_agent();
    writeln!(dockerd.0.stdin.as_mut().unwrap()).unwrap();
    job.recovers_from("the engine restarted");
}

#[test]
#[ignore = "needs a container engine and user namespaces"]
fn a_full_results_disk_keeps_finished_trials_and_resume_runs_the_rest() {
    let project = Project::new();
    project.task("a", "").task("b", "").write("tasks/b/solution/solve.sh", WAITS);
    fs::create_dir(project.path("results")).unwrap();
    let script = "mount -t tmpfs -o size=4m none results; echo; read -r _ || :";
    let disk = Unshared::start("--map-root-user --mount", script, project.path(""));
    let pid = disk.0.id().to_string();
    let in_namespace = |program: &str, arguments: &str| {
        let mut command = Command::new("nsenter");
        command.args(["--target", &pid, "--user", "--mount", "--preserve-credentials", "--wd"]);
        command.arg(program).args(arguments.split(' '));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    };
    let drydock = |arguments| in_namespace(env!("CARGO_BIN_EXE_drydock"), arguments);
    let results = PathBuf::from(format!("/proc/{pid}/cwd/results"));
    let fill = || fs::write(results.join("filler"), vec![0; 5 << 20]).unwrap_err();
    let make_room = || fs::remove_file(results.join("filler")).unwrap();
    let (run, resume) =
        ("run tasks -a oracle --json --job-name job -n 2", "resume results/job --json");
    let full = "No space left on device";

    // A job that could not begin leaves its name free.
    fill();
    Run::of(&mut drydock(run)).exits(3).says(full);
    make_room();

    let job = Job::start(&project, &mut drydock(run));
    wait_until("one has finished", || results.join("job/a__1").exists());
    let finished = fs::read_to_string(results.join("job/a__1/result.json")).unwrap();
    fill();
    job.release()
        .exits(3)
        .ends(&[SOLVED, "cancelled null null"])
        .says("the job stopped")
        .says(full);
    Run::of(&mut drydock(resume)).exits(3).says(full);

    make_room();
    Job::start(&project, &mut drydock(resume)).release().exits(0).ends(&[SOLVED; 2]);
    Run::of(&mut in_namespace("cp", "-r results/job kept")).exits(0);
    fs::rename(project.path("kept"), project.path("results/job")).unwrap();
    assert_eq!(project.read("results/job/a__1/result.json"), finished);
    assert_tidy(&project, &["a__1", "b__1"]);
}
