//! The manifest of a pod. It holds nothing of the task or the agent but an image and limits.

use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::engine::{ContainerSpec, DEFAULT_STORAGE_MB, guest, owner};
use drydock_core::Placement;

/// The label that is `drydock` on every pod that any drydock makes.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// The label that tells one connection's pods from another's.
pub const RUN: &str = "drydock/run";
/// The annotation with the machine and process id of the drydock that made the pod.
pub const OWNER: &str = "drydock/owner";
/// The task's or the agent's container, with the guest as its PID 1.
pub const MAIN: &str = "main";
/// The container that delivers the guest, takes the pod off the network and carries the stream.
pub const LINK: &str = "link";
/// The path of the guest in the link's image.
pub const LINK_PROGRAM: &str = "/guest";
/// The label that gives a node's architecture.
pub const ARCHITECTURE: &str = "kubernetes.io/arch";
/// The resource that NVIDIA's device plugin offers, and the taint that its nodes often have.
const GPU: &str = "nvidia.com/gpu";
/// What is asked of a node for a container that declares no storage.
pub const STORAGE_REQUEST_MB: u64 = 256;

/// What one drydock's pods have in common.
pub struct Template<'a> {
    pub placement: &'a Placement,
    pub architecture: &'a str,
    pub run_id: &'a str,
    pub link_image: &'a str,
    pub lifetime: Duration,
}

impl Template<'_> {
    pub fn pod(&self, name: &str, spec: &ContainerSpec) -> Value {
        let Placement { node_selector, toleration, pull_secret, runtime, runtime_class, .. } =
            self.placement;
        let platform = [("kubernetes.io/os", "linux"), (ARCHITECTURE, self.architecture)];
        let chosen = node_selector.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let nodes: Map<_, _> =
            platform.into_iter().chain(chosen).map(|(key, it)| (key.into(), it.into())).collect();
        let tolerations = toleration.iter().map(|taint| {
            let operator = if taint.value.is_some() { "Equal" } else { "Exists" };
            json!({"key": taint.key, "operator": operator, "value": taint.value, "effect": taint.effect})
        });
        let on_gpu_nodes = json!({"key": GPU, "operator": "Exists", "effect": "NoSchedule"});
        let tolerations = tolerations.chain((spec.gpus > 0).then_some(on_gpu_nodes));
        let shm = spec.shm_mb.map(|mb| json!({"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": format!("{mb}Mi")}}));
        let volumes =
            Value::from_iter([json!({"name": "guest", "emptyDir": {}})].into_iter().chain(shm));
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": name,
                "labels": {
                    MANAGED_BY: "drydock",
                    RUN: self.run_id,
                    "sidecar.istio.io/inject": "false",
                },
                "annotations": {
                    OWNER: owner::this_process(),
                    "linkerd.io/inject": "disabled",
                    "karpenter.sh/do-not-disrupt": "true",
                },
            },
            "spec": {
                "containers": [self.link_container(spec.online), main_container(spec)],
                "volumes": volumes,
                "restartPolicy": "Never",
                "activeDeadlineSeconds": self.lifetime.as_secs().min(i32::MAX as u64),
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {"runAsUser": 0, "runAsGroup": 0, "seccompProfile": {"type": "RuntimeDefault"}},
                "nodeSelector": nodes,
                "tolerations": Vec::from_iter(tolerations),
                "imagePullSecrets": Vec::from_iter(pull_secret.iter().map(|name| json!({"name": name}))),
                "runtimeClassName": runtime_class.as_ref().or(runtime.as_ref()),
            },
        })
    }

    /// The link's hook installs the guest, and the kubelet starts `main` only after that. An init
    /// container would cost a third container, and a second of waiting for its end to be noticed.
    fn link_container(&self, online: bool) -> Value {
        let capabilities: &[&str] = if online { &[] } else { &["NET_ADMIN"] };
        json!({
            "name": LINK,
            "image": self.link_image,
            "command": [LINK_PROGRAM, "hold"],
            "lifecycle": {"postStart": {"exec": {"command": [LINK_PROGRAM, "install", guest::PROGRAM]}}},
            "volumeMounts": [{"name": "guest", "mountPath": guest::FOLDER}],
            "resources": {
                "requests": {"cpu": "10m", "memory": "16Mi", "ephemeral-storage": "16Mi"},
                "limits": {"cpu": "250m", "memory": "64Mi", "ephemeral-storage": "16Mi"},
            },
            "securityContext": {
                "capabilities": {"drop": ["ALL"], "add": capabilities},
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
            },
        })
    }
}

fn main_container(spec: &ContainerSpec) -> Value {
    let resources = |storage_mb: u64| {
        let mut resources = json!({
            "cpu": format!("{}m", (spec.limits.cpus * 1000.0).ceil()),
            "memory": format!("{}Mi", spec.limits.memory_mb),
            "ephemeral-storage": format!("{storage_mb}Mi"),
        });
        if spec.gpus > 0 {
            resources[GPU] = spec.gpus.to_string().into();
        }
        resources
    };
    let confined = json!({
        "capabilities": {"drop": ["ALL"], "add": guest::CAPABILITIES},
        "allowPrivilegeEscalation": false,
    });
    let guest = json!({"name": "guest", "mountPath": guest::FOLDER, "readOnly": true});
    let shm = spec.shm_mb.map(|_| json!({"name": "shm", "mountPath": "/dev/shm"}));
    json!({
        "name": MAIN,
        "image": spec.image,
        "command": [guest::PROGRAM, "linked"],
        "workingDir": "/",
        "volumeMounts": Value::from_iter([guest].into_iter().chain(shm)),
        "resources": {
            "requests": resources(spec.storage_mb.unwrap_or(STORAGE_REQUEST_MB)),
            "limits": resources(spec.storage_mb.unwrap_or(DEFAULT_STORAGE_MB)),
        },
        "securityContext": spec.configure.drop_capabilities.then_some(confined),
    })
}
