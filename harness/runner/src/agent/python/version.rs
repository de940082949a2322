//! The base image with another version of Python. That comes from conda-forge, so it needs no
//! container registry.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use drydock_bridge::Exec;
use drydock_core::{Failure, ImageSource, Reach, VerifierAccess, text};
use drydock_sandbox::images::{BASE, Images, Installation, Installer};
use drydock_sandbox::{Image, Sandbox};

/// The folder of its programs, and of those that pip installs for it.
pub const PROGRAMS: &str = "/opt/python/bin";
const SCRIPT: &str = include_str!("install.py");
const TIMEOUT: Duration = Duration::from_secs(1800);

struct Python(String);

/// The image whose `python3` is 3.`minor`, and its name for a Dockerfile.
pub async fn image(images: &Images, minor: u32, label: &str) -> Result<(Image, String)> {
    let base = images.get(&ImageSource::named(BASE), label).await?;
    let python = Python(format!("3.{minor}"));
    let name = format!("Python {}", python.0);
    let installation = Installation {
        identity: format!("{name}\n{SCRIPT}"),
        record_key: name.clone(),
        name,
        label,
        parent: &base,
        access: VerifierAccess {
            package_hosts: true,
            named_hosts: vec![],
            reach: Reach::NamedHosts,
        },
        env: Default::default(),
        installer: &python,
    };
    let image = images.with_installation(&installation).await?;
    let name = images.name_for_builds(&installation, &image).await?;
    Ok((image, name))
}

#[async_trait]
impl Installer for Python {
    async fn install(&self, sandbox: &Sandbox) -> Result<Result<(), String>, Failure> {
        let argv = ["python3", "-c", SCRIPT, &self.0].map(String::from).into();
        let timeout_ms = Some(TIMEOUT.as_millis() as u64);
        let exec = Exec { argv, merge_stderr: true, timeout_ms, ..Exec::default() };
        Ok(match sandbox.try_call(exec, TIMEOUT).await? {
            Ok(output) if output.exit_code == Some(0) => Ok(()),
            Ok(output) => Err(text::last_lines(&output.stdout, 3).unwrap_or_default()),
            Err(refusal) => Err(refusal.message),
        })
    }
}
