//! Which engine a job runs on, and where in a cluster.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// The engine that a job runs on unless it names another.
pub const DEFAULT_ENGINE: &str = "docker";

/// Which engine a job runs on, and where in a cluster.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// Where containers run [default: docker]
    pub env: Option<String>,
    /// Kubernetes: where to push images, such as registry.example/team
    pub registry: Option<String>,
    /// Kubernetes: the kubeconfig's context [default: the current one]
    pub kube_context: Option<String>,
    /// Kubernetes: the pods' namespace [default: the context's]
    pub namespace: Option<String>,
    /// Kubernetes: a label that nodes must have
    pub node_selector: Vec<(String, String)>,
    /// Kubernetes: a taint to tolerate
    pub toleration: Vec<Toleration>,
    /// Kubernetes: a secret for nodes to pull images with
    pub pull_secret: Vec<String>,
    /// Kubernetes: the pods' runtime class, such as gvisor or kata
    pub runtime_class: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Toleration {
    pub key: String,
    pub value: Option<String>,
    pub effect: Option<String>,
}

impl Placement {
    /// The name of the engine.
    pub fn engine(&self) -> &str {
        self.env.as_deref().unwrap_or(DEFAULT_ENGINE)
    }

    /// Takes from `earlier` whatever this leaves unsaid.
    pub fn or(self, earlier: Self) -> Self {
        fn either<T>(now: Vec<T>, earlier: Vec<T>) -> Vec<T> {
            if now.is_empty() { earlier } else { now }
        }
        Self {
            env: self.env.or(earlier.env),
            registry: self.registry.or(earlier.registry),
            kube_context: self.kube_context.or(earlier.kube_context),
            namespace: self.namespace.or(earlier.namespace),
            node_selector: either(self.node_selector, earlier.node_selector),
            toleration: either(self.toleration, earlier.toleration),
            pull_secret: either(self.pull_secret, earlier.pull_secret),
            runtime_class: self.runtime_class.or(earlier.runtime_class),
        }
    }

    /// Whoever asks for a cluster's sandbox must not get Docker's unawares.
    pub fn check(&self) -> Result<()> {
        let plain = Self { registry: self.registry.clone(), ..Self::default() };
        ensure!(
            self.env.is_some() || *self == plain,
            "the flags for Kubernetes need --env kubernetes"
        );
        Ok(())
    }
}

/// A taint as `kubectl taint` spells it.
pub fn toleration(text: &str) -> Result<Toleration, &'static str> {
    let split = |text: &str, at| match text.split_once(at) {
        Some((before, after)) => (before.to_owned(), Some(after.to_owned())),
        None => (text.to_owned(), None),
    };
    let (taint, effect) = split(text, ':');
    let (key, value) = split(&taint, '=');
    match effect.as_deref() {
        _ if key.is_empty() => Err("expected a taint's key"),
        None | Some("NoSchedule" | "PreferNoSchedule" | "NoExecute") => {
            Ok(Toleration { key, value, effect })
        }
        Some(_) => Err("the effect is NoSchedule, PreferNoSchedule or NoExecute"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taint_needs_only_its_key() {
        let parts = |text| toleration(text).map(|it| (it.key, it.value, it.effect));
        let some = |text: &str| Some(text.to_owned());
        assert_eq!(parts("a/b"), Ok(("a/b".into(), None, None)));
        assert_eq!(parts("a:NoExecute"), Ok(("a".into(), None, some("NoExecute"))));
        assert_eq!(parts("a=b:NoSchedule"), Ok(("a".into(), some("b"), some("NoSchedule"))));
        assert!(["", "=b", "a:noschedule"].iter().all(|text| toleration(text).is_err()));
    }
}
