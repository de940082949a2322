//! `drydock-base`: Debian with bash, Python, pip, pytest and git. It is made here, never pulled,
//! since anybody could publish that name.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use tokio::process::Command;

use super::may_pull;
use crate::engine::{Build, Builder};
use drydock_core::host;

pub const BASE: &str = "drydock-base:latest";
const DEBIAN: &str = "debian:bookworm-slim";
const PACKAGES: &str =
    "bash ca-certificates git procps python-is-python3 python3 python3-pip python3-pytest";
/// Every command starts a shell, which otherwise opens a file for each part of the locale.
const PACK_LOCALE: &str = "localedef --add-to-archive /usr/lib/locale/C.utf8";
const TIMEOUT: Duration = Duration::from_secs(3600);

/// An image's name, with its tag if it is the base image's.
pub(super) fn in_full(name: &str) -> &str {
    if BASE.strip_suffix(":latest") == Some(name) { BASE } else { name }
}

/// Whether this machine can make the image with no registry.
pub fn can_bootstrap() -> bool {
    host::has("mmdebstrap")
}

pub(super) async fn make(engine: &dyn Builder) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let Err(cause) = from_registry(engine, scratch.path()).await else {
        return Ok(());
    };
    anyhow::ensure!(
        can_bootstrap(),
        "{cause:#}\nWith no registry it is bootstrapped from apt, which needs `sudo apt-get install mmdebstrap`."
    );
    bootstrap(engine, scratch.path()).await.context("bootstrapping it from apt failed")
}

async fn from_registry(engine: &dyn Builder, context: &Path) -> Result<()> {
    if engine.image(DEBIAN).await?.is_none() {
        may_pull(DEBIAN)?;
        engine.pull(DEBIAN).await?;
    }
    let dockerfile = format!(
        "FROM {DEBIAN}\n\
         RUN apt-get update && apt-get install -y --no-install-recommends {PACKAGES} \
         && rm -rf /var/lib/apt/lists/* && {PACK_LOCALE}\n\
         ENV LANG=C.UTF-8\n"
    );
    fs_err::write(context.join("Dockerfile"), dockerfile)?;
    engine
        .build(&Build {
            context,
            tag: BASE,
            timeout: TIMEOUT,
            offline: false,
            fresh: false,
            flags: &[],
        })
        .await
}

async fn bootstrap(engine: &dyn Builder, scratch: &Path) -> Result<()> {
    let archive = scratch.join("root.tar");
    let mut command = Command::new("mmdebstrap");
    command.arg("--variant=minbase").arg(format!("--include={PACKAGES}"));
    command.args(
        ["doc", "info", "locale", "man"]
            .map(|part| format!("--dpkgopt=path-exclude=/usr/share/{part}/*")),
    );
    command.arg(format!("--customize-hook=chroot \"$1\" {PACK_LOCALE}"));
    command.arg("bookworm").arg(&archive).args(debian_mirror().await);
    host::run(&mut command, TIMEOUT).await?;
    let path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    engine.import(&archive, BASE, &[path, "ENV LANG=C.UTF-8", r#"CMD ["bash"]"#]).await
}

/// Where this machine's apt gets Debian from. Without one, mmdebstrap uses its default.
async fn debian_mirror() -> Option<String> {
    let mut apt = Command::new("apt-get");
    apt.args(["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]);
    let listed = String::from_utf8(apt.output().await.ok()?.stdout).ok()?;
    listed.lines().find(|uri| uri.starts_with("http")).map(str::to_owned)
}
