//! The fields of a pod that drydock reads, and what they say about the pod's start and end.

use std::collections::BTreeMap;

use anyhow::anyhow;
use jiff::Timestamp;
use serde::Deserialize;

use super::manifest::{LINK, MAIN, STORAGE_REQUEST_MB};
use crate::engine::ExitCause;

/// The errors by which an image keeps the guest from starting. Any other may be the node's fault.
const IMAGE_FAULTS: [&str; 6] = [
    "not a directory",
    "is a directory",
    "symbolic link",
    "argument list too long",
    "/etc/passwd",
    "/etc/group",
];
/// If a container declared no storage and holds this much, it is blamed for its node's full disk.
const DISK_FILLING_KIB: u64 = 4 << 20;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct PodInfo {
    pub metadata: Metadata,
    status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub annotations: BTreeMap<String, String>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    reason: String,
    message: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    state: BTreeMap<String, State>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct State {
    reason: String,
    message: String,
    exit_code: i32,
    finished_at: Option<Timestamp>,
}

/// How far a new pod has come.
#[derive(Debug, PartialEq)]
pub enum Progress {
    /// It has no node yet, and this is the scheduler's reason if it has given one.
    Unscheduled(Option<String>),
    Starting,
    /// A pull failed, and the node will try again.
    PullFailing(String),
    Running,
    /// The container cannot be made from this image.
    BadImage(String),
    Failed(String),
}

impl PodInfo {
    pub fn progress(&self) -> Progress {
        if let Some(cause) = self.disruption() {
            return Progress::Failed(cause);
        }
        for name in [LINK, MAIN] {
            let Some(State { reason, message, .. }) =
                self.state(name, "waiting").or(self.state(name, "terminated"))
            else {
                continue;
            };
            let cause = format!("{reason}: {message}");
            let mentions = |words: &[&str]| words.iter().any(|it| cause.contains(it));
            let is_final = mentions(&["not found", "denied", "nauthorized"]);
            return match reason.as_str() {
                "ContainerCreating" | "PodInitializing" => continue,
                "ErrImagePull" | "ImagePullBackOff" if !is_final => Progress::PullFailing(cause),
                "CreateContainerError" | "RunContainerError" | "StartError"
                    if name == MAIN && mentions(&IMAGE_FAULTS) =>
                {
                    Progress::BadImage(cause)
                }
                _ => Progress::Failed(format!("the pod's {name} container did not start: {cause}")),
            };
        }
        match self.condition("PodScheduled") {
            _ if self.is_running() => Progress::Running,
            Some(scheduled) if scheduled.status == "True" => Progress::Starting,
            other => Progress::Unscheduled(other.map(|it| it.message.clone())),
        }
    }

    /// What the cluster, or somebody with access to it, has done to the pod.
    pub fn disruption(&self) -> Option<String> {
        let Status { reason, message, .. } = &self.status;
        let target = self.condition("DisruptionTarget").filter(|it| it.status == "True");
        let ready = self.condition("Ready");
        if !reason.is_empty() {
            Some(format!("the cluster ended the pod: {reason}: {}", message.trim_end()))
        } else if self.metadata.deletion_timestamp.is_some() {
            Some(match target {
                Some(target) => format!("the pod was evicted: {}", target.message),
                None => DELETED.to_owned(),
            })
        } else if self.is_running()
            && ready.is_some_and(|it| it.status != "True" && it.reason.is_empty())
        {
            // The kubelet gives a reason. The controller that finds a node silent gives none.
            Some("the pod's node was lost".to_owned())
        } else {
            None
        }
    }

    /// Whose fault it is that the pod stopped serving, once its status tells.
    pub fn exit_cause(&self) -> Option<ExitCause> {
        let Status { reason, message, .. } = &self.status;
        if reason == "Evicted"
            && message.contains("ephemeral")
            && (message.contains("limit") || filled_the_disk(message))
        {
            return Some(ExitCause::OutOfStorage(message.trim_end().to_owned()));
        }
        if let Some(cause) = self.disruption() {
            return Some(ExitCause::Infrastructure(anyhow!(cause)));
        }
        // An eviction's reason comes with the last phase, later than the container's end.
        self.cause_from_containers().filter(|_| self.has_ended())
    }

    /// Like [`Self::exit_cause`], for when an eviction would have ended every container by now. A
    /// sidecar that the cluster added and that still runs keeps the pod from its last phase.
    pub fn final_exit_cause(&self) -> Option<ExitCause> {
        let is_running_sidecar = |it: &ContainerStatus| {
            ![LINK, MAIN].contains(&it.name.as_str()) && it.state.contains_key("running")
        };
        let has_sidecar = self.status.container_statuses.iter().any(is_running_sidecar);
        self.exit_cause().or_else(|| self.cause_from_containers().filter(|_| has_sidecar))
    }

    /// The cause that the exit codes of drydock's two containers point to.
    fn cause_from_containers(&self) -> Option<ExitCause> {
        let end = self.state(MAIN, "terminated")?;
        let link_failed = self.state(LINK, "terminated").is_some_and(|link| link.exit_code != 0);
        Some(match (end.exit_code, end.reason.as_str()) {
            (0 | 255, _) | (_, "Unknown" | "ContainerStatusUnknown") => stream_dropped(),
            (_, "OOMKilled") => ExitCause::OutOfMemory,
            // Nothing inside can reach the link, which exits with 0 whenever the guest ends first.
            _ if link_failed => {
                ExitCause::Infrastructure(anyhow!("the pod was stopped from outside"))
            }
            _ => ExitCause::Broken,
        })
    }

    /// When the pod ended, if it has.
    pub fn ended_at(&self) -> Option<Timestamp> {
        let end = self.state(MAIN, "terminated").and_then(|end| end.finished_at);
        end.or(self.metadata.creation_timestamp).filter(|_| self.has_ended())
    }

    pub fn is_running(&self) -> bool {
        [LINK, MAIN].iter().all(|name| self.state(name, "running").is_some())
    }

    fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind)
    }

    fn state(&self, container: &str, kind: &str) -> Option<&State> {
        self.status.container_statuses.iter().find(|it| it.name == container)?.state.get(kind)
    }
}

/// Whether an eviction's message says that `main` used [`DISK_FILLING_KIB`] or more.
fn filled_the_disk(eviction: &str) -> bool {
    let used =
        eviction.split_once(&format!("Container {MAIN} was using ")).and_then(|(_, rest)| {
            let amount = rest.split_once(&format!("i, request is {STORAGE_REQUEST_MB}Mi"))?.0;
            let (number, unit) = amount.split_at_checked(amount.len().checked_sub(1)?)?;
            Some(number.parse::<u64>().ok()? << (10 * "KMG".find(unit)?))
        });
    used.is_some_and(|kib| kib >= DISK_FILLING_KIB)
}

pub const DELETED: &str = "the pod was deleted from outside";

pub fn stream_dropped() -> ExitCause {
    ExitCause::Infrastructure(anyhow!("the cluster dropped the pod's stream"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(mut status: Value, link: Value, main: Value) -> PodInfo {
        status["containerStatuses"] =
            json!([{"name": LINK, "state": link}, {"name": MAIN, "state": main}]);
        serde_json::from_value(json!({"status": status})).unwrap()
    }

    fn ended(code: i32, reason: &str) -> Value {
        json!({"terminated": {"exitCode": code, "reason": reason}})
    }

    #[test]
    fn only_what_nothing_inside_could_cause_is_the_infrastructure_s_fault() {
        let (failed, well, killed) =
            (json!({"phase": "Failed"}), ended(0, "Completed"), ended(137, "Error"));
        let evicted =
            |message: String| json!({"phase": "Failed", "reason": "Evicted", "message": message});
        let own_limit = "Container main exceeded its local ephemeral storage limit \"1Mi\". ";
        let pressure = |used| {
            evicted(format!(
                "The node was low on resource: ephemeral-storage. Container main was using {used}, request is 256Mi."
            ))
        };
        let silent = json!({"conditions": [{"type": "Ready", "status": "False"}]});
        let running = json!({"running": {}});
        for (status, link, main, expected) in [
            (&evicted(own_limit.into()), &killed, &killed, "storage"),
            (&pressure("900000Ki"), &killed, &killed, "infrastructure"),
            (&pressure("9000Mi"), &killed, &killed, "storage"),
            (&silent, &running, &running, "infrastructure"),
            (&failed, &killed, &killed, "infrastructure"),
            (&failed, &killed, &well, "infrastructure"),
            (&failed, &well, &ended(0, "OOMKilled"), "infrastructure"),
            (&failed, &well, &ended(137, "ContainerStatusUnknown"), "infrastructure"),
            (&failed, &well, &ended(137, "OOMKilled"), "memory"),
            (&failed, &well, &killed, "broken"),
            (&json!({"phase": "Running"}), &running, &killed, "not yet known"),
        ] {
            let found = match pod(status.clone(), link.clone(), main.clone()).exit_cause() {
                Some(ExitCause::Infrastructure(_)) => "infrastructure",
                Some(ExitCause::OutOfMemory) => "memory",
                Some(ExitCause::OutOfStorage(_)) => "storage",
                Some(ExitCause::Broken) => "broken",
                None => "not yet known",
            };
            assert_eq!(found, expected, "{status} {link} {main}");
        }
    }

    #[test]
    fn an_image_is_not_blamed_for_its_node() {
        let failing = |message| {
            let main = json!({"terminated": {"reason": "StartError", "message": message}});
            matches!(pod(json!({}), json!({"running": {}}), main).progress(), Progress::BadImage(_))
        };
        assert!(failing("error mounting to rootfs at /.drydock: not a directory"));
        for message in [
            "stat /.drydock/guest: no such file",
            "context deadline exceeded",
            "fork/exec /usr/bin/runc: resource temporarily unavailable",
            "words that nobody has seen before",
        ] {
            assert!(!failing(message), "{message}");
        }
    }

    #[test]
    fn a_sidecar_that_runs_on_earns_no_retry() {
        let mut pod = pod(json!({"phase": "Running"}), ended(0, ""), ended(137, "OOMKilled"));
        assert!(pod.final_exit_cause().is_none());
        let sidecar = json!({"name": "logs", "state": {"running": {}}});
        pod.status.container_statuses.push(serde_json::from_value(sidecar).unwrap());
        assert!(
            pod.exit_cause().is_none()
                && matches!(pod.final_exit_cause(), Some(ExitCause::OutOfMemory))
        );
    }

    #[test]
    fn a_pull_is_waited_for_unless_the_registry_said_no() {
        let pulling = |message| {
            let main = json!({"waiting": {"reason": "ErrImagePull", "message": message}});
            pod(json!({}), json!({"running": {}}), main).progress()
        };
        assert!(matches!(pulling("pull QPS exceeded"), Progress::PullFailing(_)));
        assert!(matches!(pulling("a@sha256:0: not found"), Progress::Failed(_)));
    }
}
