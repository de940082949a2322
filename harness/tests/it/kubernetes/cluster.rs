//! An administrator's view of the cluster.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::wait_until;

/// A task whose verifier gets a pod of its own.
pub const SEPARATE: &str =
    "artifacts = [\"/app/done\"]\n[verifier]\nenvironment_mode = \"separate\"\n";

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("no {name}: run `scripts/test kubernetes`"))
}

/// Runs kubectl with arguments split at spaces. Returns its output, or its error message.
pub fn kubectl(arguments: &str, input: &str) -> Result<String, String> {
    let mut command = Command::new("kubectl");
    command.env("KUBECONFIG", variable("CLUSTER_ADMIN_KUBECONFIG")).args(arguments.split(' '));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// A test's own namespace, in which drydock's service account has the shipped role.
pub struct Namespace(pub &'static str);

impl Namespace {
    pub fn new(name: &'static str) -> Self {
        let namespace = Self(name);
        namespace.kubectl(&format!("create namespace {name}"));
        let mut role: Value =
            serde_json::from_str(&kubectl("get role drydock -o json", "").unwrap()).unwrap();
        role["metadata"] = json!({"name": "drydock", "namespace": name});
        kubectl("create -f -", &role.to_string()).unwrap();
        namespace
            .kubectl("create rolebinding drydock --role=drydock --serviceaccount=drydock:drydock");
        wait_until("it takes pods", || {
            kubectl(&format!("-n {name} get serviceaccount default"), "").is_ok()
        });
        namespace
    }

    pub fn flag(&self) -> String {
        format!("--namespace {}", self.0)
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        kubectl(&format!("-n {} {arguments}", self.0), "").unwrap()
    }

    pub fn pods(&self) -> Vec<Value> {
        let mut listed: Value = serde_json::from_str(&self.kubectl("get pods -o json")).unwrap();
        serde_json::from_value(listed["items"].take()).unwrap()
    }

    /// The names of the pods that run and are not being deleted.
    pub fn running(&self) -> Vec<String> {
        let runs = |pod: &Value| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let name = |pod: Value| pod["metadata"]["name"].as_str().unwrap().to_owned();
        self.pods().into_iter().filter(runs).map(name).collect()
    }

    /// Waits until a pod that is not in `except` runs `WAITS`, and returns its name.
    pub fn wait_for_agent(&self, except: &[&str]) -> String {
        let waits = |pod: &String| {
            let test = format!("-n {} exec {pod} -c main -- test -e /tmp/waiting", self.0);
            !except.contains(&pod.as_str()) && kubectl(&test, "").is_ok()
        };
        let mut found = None;
        wait_until("a command waits", || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            found = self.running().into_iter().find(waits);
            found.is_some()
        });
        found.unwrap()
    }

    /// Lets the `WAITS` command in this pod go on.
    pub fn release(&self, pod: &str) {
        // The pod may be gone before kubectl hears how its command ended.
        drop(kubectl(&format!("-n {} exec {pod} -c main -- touch /tmp/go", self.0), ""));
    }

    pub fn wait_until_empty(&self) {
        let is_deleted = |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null();
        let pods = self.pods();
        assert!(pods.iter().all(is_deleted), "{pods:#?}");
        wait_until("no pod is left", || self.pods().is_empty());
    }
}
