//! Each test causes a fault in a proxy, engine, server or disk that it has set up. No fault may lose
//! a trial, count one twice, become a score or leave anything behind.

mod agents;
mod engine;
mod images;
#[cfg(target_os = "linux")]
mod machine;
mod process;
mod providers;
pub mod proxy;
mod registries;
mod time;

use std::fs::File;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::Duration;

use crate::support::{Project, Run, WAITS, wait_until};

const SOLVED: &str = "graded finished 1.0";

/// A project whose one task, `t`, waits when `oracle` or the agent `a` works on it.
fn waiting_project() -> Project {
    let project = Project::new();
    project.task("t", "").write("tasks/t/solution/solve.sh", WAITS);
    project.agent("a", &format!("await environment.exec({WAITS:?})"));
    project
}

/// A job in progress.
struct Job<'a> {
    project: &'a Project,
    /// `None` once the process has been waited for.
    child: Option<Child>,
    pid: u32,
    /// The `DOCKER_HOST` of the job's engine, if that is not the machine's own.
    host: Option<String>,
}

impl<'a> Job<'a> {
    fn start(project: &'a Project, command: &mut Command) -> Self {
        let child = command.stderr(File::create(project.path("stderr")).unwrap()).spawn().unwrap();
        Self { project, pid: child.id(), child: Some(child), host: None }
    }

    /// What the `docker` command printed, if it succeeded.
    fn docker(&self, arguments: &[&str]) -> Option<String> {
        let mut docker = Command::new("docker");
        docker.envs(self.host.iter().map(|host| ("DOCKER_HOST", host)));
        let output = docker.args(arguments).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    }

    /// Runs a `docker` command that lists containers or networks, and returns the ids of this job's.
    fn listed(&self, list: &[&str]) -> Vec<String> {
        let format = ["--format", "{{.Label \"drydock.owner\"}} {{.ID}}"];
        let listed = self.docker(&[list, &format].concat()).unwrap();
        let own = |line: &str| Some(line.split_once(&format!("/{} ", self.pid))?.1.to_owned());
        listed.lines().filter_map(own).collect()
    }

    fn running(&self) -> Vec<String> {
        self.listed(&["ps"])
    }

    /// Checks that its containers are gone. Any that another job is just removing count as gone.
    #[track_caller]
    fn assert_swept(&self) {
        let states = ["created", "running", "paused", "exited"];
        let filters = states.map(|state| format!("--filter=status={state}"));
        let list = [&["ps", "--all"], &filters.each_ref().map(String::as_str)[..]].concat();
        assert_eq!(self.listed(&list), [""; 0]);
    }

    fn has_ended(&mut self) -> bool {
        self.child.as_mut().is_none_or(|child| child.try_wait().unwrap().is_some())
    }

    /// Waits until one of its containers has the file `path`, and gives that container.
    fn container_with(&mut self, path: &str) -> String {
        let mut found = None;
        wait_until(&format!("a container has {path}"), || {
            assert!(!self.has_ended(), "{}", self.project.read("stderr"));
            sleep(Duration::from_millis(200));
            let has = |id: &String| self.docker(&["exec", id, "test", "-e", path]).is_some();
            found = self.running().into_iter().find(has);
            found.is_some()
        });
        found.unwrap()
    }

    /// Waits until the agent is at work, and gives the task container.
    fn wait_for_agent(&mut self) -> String {
        self.container_with("/tmp/waiting")
    }

    /// Waits until the job retries a trial, or has ended.
    fn wait_for_retry(&mut self) {
        wait_until("the fault is noticed", || {
            self.has_ended() || self.project.read("stderr").contains("trying again")
        });
    }

    /// Lets every agent go on until the job ends.
    fn release(mut self) -> Run {
        wait_until("the job ends", || {
            for id in self.running() {
                self.docker(&["exec", &id, "touch", "/tmp/go"]);
            }
            sleep(Duration::from_millis(200));
            self.has_ended()
        });
        let run = Run::finish(self.child.take().unwrap());
        assert_eq!(self.listed(&["ps", "--all"]), [""; 0]);
        Run { stderr: self.project.read("stderr"), ..run }
    }

    /// Checks that the job names `cause`, retries once and then solves the task.
    #[track_caller]
    fn recovers_from(mut self, cause: &str) {
        let project = self.project;
        self.wait_for_retry();
        self.release().exits(0).ends(&[SOLVED]).says(cause);
        assert_eq!(project.record("t__1")["retries"], 1);
        assert_tidy(project, &["t__1"]);
    }
}

impl Drop for Job<'_> {
    /// Kills the job. If a test fails, a waiting agent would otherwise run forever.
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            drop((child.kill(), child.wait()));
        }
    }
}

/// Checks that `results/job` holds these trials and no other, and nothing half written.
#[track_caller]
fn assert_tidy(project: &Project, trials: &[&str]) {
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(project.path("results/job")).sort_by_file_name() {
        let entry = entry.unwrap();
        let name = entry.file_name().to_str().unwrap();
        assert!(name != ".running" && !name.ends_with(".partial"), "{entry:?}");
        if entry.depth() == 1 && entry.path().join("result.json").exists() {
            found.push(name.to_owned());
        }
    }
    assert_eq!(found, trials);
}
