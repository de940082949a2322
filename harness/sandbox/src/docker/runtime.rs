//! The program that runs a container for the engine: runc, or a sandbox such as gVisor or Kata.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use bollard::models::SystemInfo;

use crate::engine::Features;

/// Docker runs a containerd shim of such a name without listing it.
const SHIM_PREFIX: &str = "io.containerd.";

/// The runtime of a connection's containers.
pub struct Runtime {
    /// The name that the user chose. Without one, the engine uses its default.
    pub chosen: Option<String>,
    /// Its name, whether or not the user chose it.
    pub name: String,
    kind: Kind,
    /// What a container writes is kept inside gVisor, where the engine cannot save or measure it.
    has_private_overlay: bool,
    /// gVisor is set to give its containers only loopback.
    has_no_network: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Containers share the machine's kernel, as with runc.
    HostKernel,
    GVisor,
    Kata,
}

impl Runtime {
    /// The runtime named `chosen`, or else the engine's default.
    pub fn find(chosen: Option<&str>, info: &SystemInfo, is_podman: bool) -> Result<Self> {
        let default = info.default_runtime.as_deref().unwrap_or("runc");
        let name = chosen.unwrap_or(default);
        let listed = info.runtimes.clone().unwrap_or_default();
        // Podman's API accepts a runtime, and may then ignore it.
        ensure!(
            name == default || !is_podman,
            "Podman runs every container in its own runtime, {default}; to use {name:?}, set that in containers.conf"
        );
        let mut names = Vec::from_iter(listed.keys().map(String::as_str));
        names.retain(|name| !name.starts_with(SHIM_PREFIX));
        names.sort_unstable();
        ensure!(
            name == default || listed.contains_key(name) || name.starts_with(SHIM_PREFIX),
            "Docker has no runtime named {name:?}; it has {}",
            names.join(", ")
        );

        let settings = listed.get(name).cloned().unwrap_or_default();
        let names = format!("{name} {}", settings.path.unwrap_or_default()).to_lowercase();
        let kind = if names.contains("runsc") || names.contains("gvisor") {
            Kind::GVisor
        } else if names.contains("kata") {
            Kind::Kata
        } else {
            Kind::HostKernel
        };
        let arguments = settings.runtime_args.unwrap_or_default().join("=");
        Ok(Self {
            chosen: chosen.filter(|_| !is_podman).map(str::to_owned),
            name: name.to_owned(),
            kind,
            has_private_overlay: kind == Kind::GVisor && !arguments.contains("overlay2=none"),
            has_no_network: kind == Kind::GVisor && arguments.contains("network=none"),
        })
    }

    /// What is left of the engine's `features` in this runtime.
    pub fn restrict(&self, features: Features, takes_annotations: bool) -> Features {
        let product = match self.kind {
            Kind::HostKernel => return features,
            Kind::GVisor => "gVisor",
            Kind::Kata => "Kata",
        };
        // A sandbox has a network stack of its own, which is set up once. Docker's name server for
        // Compose services listens outside it.
        let commit = takes_annotations || !self.has_private_overlay;
        let network = !self.has_no_network;
        Features {
            product,
            compose: false,
            switch_network: false,
            commit,
            network,
            own_kernel: true,
            ..features
        }
    }

    /// Whether the engine sees nothing that a container writes, unless it has [`Self::annotations`].
    pub fn hides_writes(&self) -> bool {
        self.has_private_overlay
    }

    pub fn is_gvisor(&self) -> bool {
        self.kind == Kind::GVisor
    }

    /// Has gVisor write a container's files straight to the engine's storage. gVisor takes these two
    /// for a root with no overlay, and does not use the source of one that is bound.
    pub fn annotations(&self) -> Option<HashMap<String, String>> {
        let hint = |key, value: &str| (format!("dev.gvisor.spec.rootfs.{key}"), value.to_owned());
        self.has_private_overlay.then(|| [hint("type", "bind"), hint("source", "/")].into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::docker::daemon::FEATURES;

    fn find(chosen: Option<&str>, is_podman: bool) -> Result<(&'static str, bool)> {
        let runtimes = json!({
            "runc": {"path": "runc"},
            "safe": {"path": "/opt/runsc", "runtimeArgs": ["--overlay2", "none"]},
            "runsc": {},
        });
        let info = from_value(json!({"DefaultRuntime": "runc", "Runtimes": runtimes})).unwrap();
        let features = Runtime::find(chosen, &info, is_podman)?.restrict(FEATURES, false);
        Ok((features.product, features.commit))
    }

    #[test]
    fn a_sandbox_is_known_by_its_name_or_its_program() {
        assert_eq!(find(None, false).unwrap(), ("Docker", true));
        assert_eq!(find(Some("runsc"), false).unwrap(), ("gVisor", false));
        assert_eq!(find(Some("safe"), false).unwrap(), ("gVisor", true));
        assert_eq!(find(Some("io.containerd.kata.v2"), false).unwrap(), ("Kata", true));
    }

    #[test]
    fn a_runtime_that_would_not_be_used_is_refused() {
        let error = find(Some("gvisor"), false).unwrap_err().to_string();
        assert_eq!(error, "Docker has no runtime named \"gvisor\"; it has runc, runsc, safe");
        assert!(find(Some("runsc"), true).unwrap_err().to_string().contains("containers.conf"));
    }
}
