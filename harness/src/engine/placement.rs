//! Which engine a job runs on, and where in a cluster.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const HEADING: &str = "Engine";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Docker or Podman
    Docker,
    /// The cluster of your kubeconfig
    Kubernetes,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct Placement {
    /// Where containers run [default: docker]
    #[arg(short, long, env = "DRYDOCK_ENV", value_name = "ENGINE", help_heading = HEADING)]
    pub env: Option<Kind>,
    /// Kubernetes: where to push images, such as registry.example/team
    #[arg(long, env = "DRYDOCK_REGISTRY", value_name = "NAME", help_heading = HEADING)]
    pub registry: Option<String>,
    /// Kubernetes: the kubeconfig's context [default: the current one]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pub kube_context: Option<String>,
    /// Kubernetes: the pods' namespace [default: the context's]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pub namespace: Option<String>,
    /// Kubernetes: a label that nodes must have
    #[arg(long, value_name = "KEY=VALUE", value_parser = label, help_heading = HEADING)]
    pub node_selector: Vec<(String, String)>,
    /// Kubernetes: a taint to tolerate
    #[arg(long, value_name = "KEY[=VALUE][:EFFECT]", value_parser = toleration, help_heading = HEADING)]
    pub toleration: Vec<Toleration>,
    /// Kubernetes: a secret for nodes to pull images with
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pub pull_secret: Vec<String>,
    /// Kubernetes: the pods' runtime class, such as gvisor or kata
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pub runtime_class: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Toleration {
    pub key: String,
    pub value: Option<String>,
    pub effect: Option<String>,
}

impl Placement {
    pub fn is_cluster(&self) -> bool {
        self.env == Some(Kind::Kubernetes)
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

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

/// A taint as `kubectl taint` spells it.
fn toleration(text: &str) -> Result<Toleration, &'static str> {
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
