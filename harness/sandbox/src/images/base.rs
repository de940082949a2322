//! `drydock-base`: Debian with bash, Python, pip, pytest and git. It is made here, never pulled,
//! since anybody could publish that name.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use drydock_core::OrLog;
use drydock_core::host::{self, Command, Stderr};

use super::pull::check_may_pull;
use crate::engine::{Build, Builder};

/// The name of drydock's own base image.
pub const BASE: &str = "drydock-base:latest";
const DEBIAN: &str = "debian:bookworm-slim";
const PACKAGES: &str =
    "bash ca-certificates git procps python-is-python3 python3 python3-pip python3-pytest";
/// Every command starts a shell, which otherwise opens a file for each part of the locale.
const PACK_LOCALE: &str = "localedef --add-to-archive /usr/lib/locale/C.utf8";
const TIMEOUT: Duration = Duration::from_secs(3600);

/// Adds the tag to `drydock-base`, and leaves any other name as it is.
pub(super) fn full_name(name: &str) -> &str {
    if BASE.strip_suffix(":latest") == Some(name) { BASE } else { name }
}

/// Whether this machine can make the image with no registry.
fn can_bootstrap() -> bool {
    host::has("mmdebstrap")
}

/// Makes the image under the name `tag`.
pub(super) async fn make(builder: &dyn Builder, tag: &str, architecture: &str) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let Err(cause) = from_registry(builder, scratch.path(), tag, architecture).await else {
        return Ok(());
    };
    tracing::debug!("{BASE} could not be built on {DEBIAN}: {cause:#}");
    anyhow::ensure!(
        can_bootstrap(),
        "{cause:#}\nWith no registry it is bootstrapped from apt, which needs `sudo apt-get install mmdebstrap`."
    );
    bootstrap(builder, scratch.path(), tag).await.context("bootstrapping it from apt failed")
}

async fn from_registry(
    builder: &dyn Builder,
    context: &Path,
    tag: &str,
    architecture: &str,
) -> Result<()> {
    if builder.image(DEBIAN).await?.is_none_or(|image| image.architecture != architecture) {
        check_may_pull(DEBIAN)?;
        builder.pull(DEBIAN, architecture).await?;
    }
    let text = format!(
        "FROM {DEBIAN}\n\
         RUN apt-get update && apt-get install -y --no-install-recommends {PACKAGES} \
         && rm -rf /var/lib/apt/lists/* && {PACK_LOCALE}\n\
         ENV LANG=C.UTF-8\n"
    );
    let dockerfile = &context.join("Dockerfile");
    fs_err::write(dockerfile, text)?;
    let build = Build {
        context,
        dockerfile,
        architecture,
        tag,
        timeout: TIMEOUT,
        offline: false,
        fresh: false,
        flags: &[],
    };
    builder.build(&build).await
}

async fn bootstrap(builder: &dyn Builder, scratch: &Path, tag: &str) -> Result<()> {
    let archive = scratch.join("root.tar");
    let mut command = Command::new("mmdebstrap");
    command.arg("--variant=minbase").arg(format!("--include={PACKAGES}"));
    for folder in ["doc", "info", "locale", "man"] {
        command.arg(format!("--dpkgopt=path-exclude=/usr/share/{folder}/*"));
    }
    // As in Debian's own image, dpkg does not wait for the disk after each file.
    command.arg("--dpkgopt=force-unsafe-io");
    command.arg(format!("--customize-hook=chroot \"$1\" {PACK_LOCALE}"));
    command.arg("bookworm").arg(&archive).args(debian_mirror().await);
    host::run(&mut command, TIMEOUT).await?;
    let path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    builder.import(&archive, tag, &[path, "ENV LANG=C.UTF-8", r#"CMD ["bash"]"#]).await
}

/// Where this machine's apt gets Debian from. Without one, mmdebstrap uses its default.
async fn debian_mirror() -> Option<String> {
    let mut apt = Command::new("apt-get");
    apt.args(["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]);
    let listed = host::output(&mut apt, Stderr::Capture, TIMEOUT).await.or_log("asking apt")?;
    listed.stdout.lines().find(|uri| uri.starts_with("http")).map(str::to_owned)
}
