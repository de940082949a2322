//! Which engine a job runs on, and where in a cluster.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// The engine that a job runs on unless it names another.
pub const DEFAULT_ENGINE: &str = "docker";

/// Which engine a job runs on, and where in a cluster. Each field is the flag of the same name, and
/// all but `env` and `runtime` are for Kubernetes.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// The name of the engine, if it is not [`DEFAULT_ENGINE`].
    pub env: Option<String>,
    /// What containers run in, such as `runsc` for gVisor. On Kubernetes it is the default for
    /// `runtime_class`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
    /// Where to push images, such as `registry.example/team`.
    pub registry: Option<String>,
    /// The kubeconfig's context, if it is not the current one.
    pub kube_context: Option<String>,
    /// The pods' namespace, if it is not the context's.
    pub namespace: Option<String>,
    /// Labels that nodes must have.
    pub node_selector: Vec<(String, String)>,
    /// Taints that pods tolerate.
    pub toleration: Vec<Toleration>,
    /// Secrets with which nodes pull images.
    pub pull_secret: Vec<String>,
    /// The pods' runtime class, such as `gvisor` or `kata`.
    pub runtime_class: Option<String>,
}

/// A taint of a Kubernetes node that pods tolerate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Toleration {
    /// The taint's key.
    pub key: String,
    /// Its value, or `None` for any value.
    pub value: Option<String>,
    /// Its effect, such as `NoSchedule`, or `None` for any effect.
    pub effect: Option<String>,
}

impl Placement {
    /// The name of the engine.
    pub fn engine(&self) -> &str {
        self.env.as_deref().unwrap_or(DEFAULT_ENGINE)
    }

    /// Whether a job must remember it, so that `resume` runs trials in the same way.
    pub fn is_worth_storing(&self) -> bool {
        self.engine() != DEFAULT_ENGINE || self.runtime.is_some()
    }

    /// Fills each field that is unset from `earlier`.
    pub fn or(self, earlier: Self) -> Self {
        fn either<T>(now: Vec<T>, earlier: Vec<T>) -> Vec<T> {
            if now.is_empty() { earlier } else { now }
        }
        Self {
            env: self.env.or(earlier.env),
            runtime: self.runtime.or(earlier.runtime),
            registry: self.registry.or(earlier.registry),
            kube_context: self.kube_context.or(earlier.kube_context),
            namespace: self.namespace.or(earlier.namespace),
            node_selector: either(self.node_selector, earlier.node_selector),
            toleration: either(self.toleration, earlier.toleration),
            pull_secret: either(self.pull_secret, earlier.pull_secret),
            runtime_class: self.runtime_class.or(earlier.runtime_class),
        }
    }

    /// Refuses flags for Kubernetes unless the engine is named. A user who asks for gVisor, for
    /// example, must not silently get a plain Docker container.
    pub fn check(&self) -> Result<()> {
        let Self { registry, runtime, .. } = self.clone();
        let without_cluster_flags = Self { registry, runtime, ..Self::default() };
        let is_consistent = self.env.is_some() || *self == without_cluster_flags;
        ensure!(is_consistent, "the flags for Kubernetes need --env kubernetes");
        Ok(())
    }
}

/// Parses a taint as `kubectl taint` writes it: `KEY[=VALUE][:EFFECT]`.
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
