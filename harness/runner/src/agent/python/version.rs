//! The base image with another version of Python, or with a compiler. They come from conda-forge and
//! Debian, so they need no container registry.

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
const INSTALL_COMPILER: &str = "apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends g++ make python3-dev";

/// Installs something by running `program -c script argument`.
struct Command<'a> {
    program: &'a str,
    script: &'a str,
    argument: &'a str,
}

/// The image whose `python3` is 3.`minor`, and its name for a Dockerfile.
pub async fn image(images: &Images, minor: u32, label: &str) -> Result<(Image, String)> {
    let base = images.get(&ImageSource::named(BASE), label).await?;
    let version = format!("3.{minor}");
    let command = Command { program: "python3", script: SCRIPT, argument: &version };
    let installation = command.installation(format!("Python {version}"), &base, label);
    let image = images.with_installation(&installation).await?;
    let name = images.name_for_builds(&installation, &image).await?;
    Ok((image, name))
}

/// The base image or an [`image`], with Debian's compilers for C and C++. No trial runs in it.
pub async fn with_compiler(images: &Images, parent: &Image, label: &str) -> Result<Image> {
    let command = Command { program: "sh", script: INSTALL_COMPILER, argument: "sh" };
    images.with_installation(&command.installation("a C compiler".into(), parent, label)).await
}

impl Command<'_> {
    fn installation<'a>(
        &'a self,
        name: String,
        parent: &'a Image,
        label: &'a str,
    ) -> Installation<'a> {
        Installation {
            identity: format!("{name}\n{}", self.script),
            record_key: name.clone(),
            name,
            label,
            parent,
            access: VerifierAccess {
                package_hosts: true,
                named_hosts: vec![],
                reach: Reach::NamedHosts,
            },
            env: Default::default(),
            installer: self,
        }
    }
}

#[async_trait]
impl Installer for Command<'_> {
    async fn install(&self, sandbox: &Sandbox) -> Result<Result<(), String>, Failure> {
        let argv = [self.program, "-c", self.script, self.argument].map(String::from).into();
        let timeout_ms = Some(TIMEOUT.as_millis() as u64);
        let exec = Exec { argv, merge_stderr: true, timeout_ms, ..Exec::default() };
        Ok(match sandbox.try_call(exec, TIMEOUT).await? {
            Ok(output) if output.exit_code == Some(0) => Ok(()),
            Ok(output) => Err(text::last_lines(&output.stdout, 3).unwrap_or_default()),
            Err(refusal) => Err(refusal.message),
        })
    }
}
