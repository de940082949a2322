//! Fetches the wheels for a submission's requirements with the host's pip and its settings.
//! Wheels are only unpacked, so nothing that the submission chose runs on the host.

mod tokenizers;

use std::env;
use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use drydock_core::host::{self, Command};
use drydock_core::text;

pub use self::tokenizers::fetch_tokenizers;
use super::scratch::Scratch;

const TIME_LIMIT: Duration = Duration::from_secs(900);

/// Starts pip, and reports whether a failure is the submission's fault or the host's.
const LAUNCHER: &str = include_str!("pip_launcher.py");

/// The launcher's exit code for a fault of the requirements.
const UNSATISFIABLE: i32 = 65;

/// The variables that find Python and configure pip. pip gets no others, so it sees no API key.
const SETTINGS: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "TMPDIR",
    "LANG",
    "NETRC",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "LD_LIBRARY_PATH",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
];
const SETTING_PREFIXES: &[&str] =
    &["PIP_", "PYTHON", "PYENV_", "ASDF_", "MISE_", "XDG_", "LC_", "SSL_CERT_"];

/// The older names of some platforms, each with its minor version of glibc.
const MANYLINUX_ALIASES: [(u32, &str); 3] =
    [(17, "manylinux2014"), (12, "manylinux2010"), (5, "manylinux1")];

/// The Python that the wheels are for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WheelTarget {
    /// CPython's major and minor version.
    pub python: (u32, u32),
    /// `x86_64` or `aarch64`.
    pub arch: String,
    /// The major and minor version of glibc, or `None` for musl.
    pub glibc: Option<(u32, u32)>,
}

/// Why there are no wheels.
#[derive(Debug, thiserror::Error)]
pub enum WheelError {
    /// The submission's fault: the index answered, and has no wheels that meet the requirements.
    #[error("{0}")]
    Unsatisfiable(String),
    /// The host's fault: no pip, or no answer from the index.
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

/// Downloads into `dest` the wheels for the `requirements` of a Python submission and for
/// everything that they depend on.
pub fn fetch_wheels(
    requirements: &str,
    target: &WheelTarget,
    dest: &Path,
) -> Result<(), WheelError> {
    fetch(requirements, target, dest, true)
}

fn fetch(
    requirements: &str,
    target: &WheelTarget,
    dest: &Path,
    with_dependencies: bool,
) -> Result<(), WheelError> {
    let settings = env::vars_os().filter(|(name, _)| is_setting(&name.to_string_lossy()));
    let mut python = Command::new("python3");
    python.env_clear().envs(settings).envs((!with_dependencies).then_some(("PIP_NO_DEPS", "1")));
    download(&mut python, requirements, target, dest)
}

fn is_setting(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    SETTINGS.contains(&name.as_str())
        || SETTING_PREFIXES.iter().any(|start| name.starts_with(start))
}

fn download(
    python: &mut Command,
    requirements: &str,
    target: &WheelTarget,
    dest: &Path,
) -> Result<(), WheelError> {
    let version = format!("{}.{}", target.python.0, target.python.1);
    let mut run = || {
        let scratch = Scratch::new()?;
        fs_err::write(scratch.path().join("requirements.txt"), requirements)?;
        python
            .current_dir(scratch.path())
            .env("PIP_REQUIRE_VIRTUALENV", "0")
            .args(["-c", LAUNCHER, &version, &target.arch])
            .args(["download", "--quiet", "--no-input", "--no-color"])
            .arg("--disable-pip-version-check")
            .args(["--only-binary=:all:", "--implementation=cp", "--python-version", &version])
            .args(target.platforms().iter().map(|platform| format!("--platform={platform}")))
            .args(["--requirement=requirements.txt", "--dest"])
            .arg(std::path::absolute(dest)?);
        host::output_blocking(python, host::Stderr::Capture, TIME_LIMIT)
    };
    let finished = run().map_err(|error| error.context("cannot fetch the agent's requirements"))?;
    let lines = finished.stderr.lines().map(|line| text::printable(&text::abridge(line, 300)));
    let lines: Vec<_> = lines.collect();
    let last = lines.last().cloned().unwrap_or_else(|| finished.status.to_string());
    match finished.status.code() {
        Some(0) => Ok(()),
        Some(UNSATISFIABLE) => {
            // When a package makes pip crash, the cause is at the end of a traceback.
            let mut errors = lines.iter().filter_map(|line| line.strip_prefix("ERROR: "));
            let error = errors.find(|error| !error.starts_with("Ignored"));
            Err(WheelError::Unsatisfiable(format!(
                "requirements.txt cannot be met with wheels for Python {version} on {}: {}",
                target.arch,
                error.filter(|error| *error != "Exception:").unwrap_or(&last)
            )))
        }
        _ => Err(anyhow!("cannot fetch the agent's requirements: {last}").into()),
    }
}

impl WheelTarget {
    /// The platform tags that run on the target, best first. pip does not derive the older tags
    /// from the newest.
    fn platforms(&self) -> Vec<String> {
        let arch = &self.arch;
        let Some((major, newest)) = self.glibc else {
            return vec![format!("musllinux_1_2_{arch}"), format!("musllinux_1_1_{arch}")];
        };
        let mut tags = Vec::new();
        for minor in (5..=newest.min(99)).rev() {
            tags.push(format!("manylinux_{major}_{minor}_{arch}"));
            let alias = MANYLINUX_ALIASES.iter().find(|(version, _)| *version == minor);
            tags.extend(alias.map(|(_, name)| format!("{name}_{arch}")));
        }
        tags
    }
}

#[cfg(test)]
mod tests;
