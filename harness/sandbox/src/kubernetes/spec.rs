//! A container as a pod. Nothing of the task or the agent is in it but an image and limits.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::{sweep, watch};
use crate::engine::{ContainerSpec, DEFAULT_STORAGE_MB, guest, owner};
use drydock_core::placement::Placement;

/// The task's or the agent's container, with the guest as its PID 1.
pub(super) const MAIN: &str = "main";
/// Delivers the guest, takes the pod off the network and carries the stream.
pub(super) const LINK: &str = "link";
/// The guest, in the link's image.
pub(super) const LINK_PROGRAM: &str = "/guest";
pub(super) const ARCHITECTURE: &str = "kubernetes.io/arch";
/// What is asked of a node for a container that declares no storage.
pub(super) const STORAGE_REQUEST_MB: u64 = 256;

/// What one drydock's pods have in common.
pub(super) struct Template<'a> {
    pub(super) placement: &'a Placement,
    pub(super) architecture: &'a str,
    pub(super) run: &'a str,
    pub(super) link_image: &'a str,
    pub(super) lifetime: Duration,
}

impl Template<'_> {
    pub(super) fn pod(&self, name: &str, spec: &ContainerSpec) -> Value {
        let Placement { node_selector, toleration, pull_secret, runtime_class, .. } =
            self.placement;
        let platform = [("kubernetes.io/os", "linux"), (ARCHITECTURE, self.architecture)];
        let chosen = node_selector.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let nodes: Map<_, _> =
            platform.into_iter().chain(chosen).map(|(key, it)| (key.into(), it.into())).collect();
        let tolerations = toleration.iter().map(|taint| {
            let operator = if taint.value.is_some() { "Equal" } else { "Exists" };
            json!({"key": taint.key, "operator": operator, "value": taint.value, "effect": taint.effect})
        });
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": name,
                "labels": {
                    sweep::MANAGED_BY: "drydock",
                    watch::RUN: self.run,
                    "sidecar.istio.io/inject": "false",
                },
                "annotations": {
                    sweep::OWNER: owner::own(),
                    "linkerd.io/inject": "disabled",
                    "karpenter.sh/do-not-disrupt": "true",
                },
            },
            "spec": {
                "containers": [self.link(spec.online), main(spec)],
                "volumes": [{"name": "guest", "emptyDir": {}}],
                "restartPolicy": "Never",
                "activeDeadlineSeconds": self.lifetime.as_secs().min(i32::MAX as u64),
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {"runAsUser": 0, "runAsGroup": 0, "seccompProfile": {"type": "RuntimeDefault"}},
                "nodeSelector": nodes,
                "tolerations": Vec::from_iter(tolerations),
                "imagePullSecrets": Vec::from_iter(pull_secret.iter().map(|name| json!({"name": name}))),
                "runtimeClassName": runtime_class,
            },
        })
    }

    /// The kubelet starts the next container once this one's hook is done. An init container
    /// would cost a third container, and a second of waiting for its end to be noticed.
    fn link(&self, online: bool) -> Value {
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

fn main(spec: &ContainerSpec) -> Value {
    let resources = |storage_mb: u64| {
        json!({
            "cpu": format!("{}m", (spec.limits.cpus * 1000.0).ceil()),
            "memory": format!("{}Mi", spec.limits.memory_mb),
            "ephemeral-storage": format!("{storage_mb}Mi"),
        })
    };
    let confined = json!({
        "capabilities": {"drop": ["ALL"], "add": guest::CAPABILITIES},
        "allowPrivilegeEscalation": false,
    });
    json!({
        "name": MAIN,
        "image": spec.image,
        "command": [guest::PROGRAM, "linked"],
        "workingDir": "/",
        "volumeMounts": [{"name": "guest", "mountPath": guest::FOLDER, "readOnly": true}],
        "resources": {
            "requests": resources(spec.storage_mb.unwrap_or(STORAGE_REQUEST_MB)),
            "limits": resources(spec.storage_mb.unwrap_or(DEFAULT_STORAGE_MB)),
        },
        "securityContext": spec.configure.drop_capabilities.then_some(confined),
    })
}
