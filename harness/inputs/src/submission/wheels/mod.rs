//! Unpacks the wheels of a submission's requirements in a folder, with the host's pip or uv.
//! Wheels are only unpacked, so nothing that the submission chose runs on the host.

mod sdist;
mod tokenizers;
mod uv;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use drydock_core::host::{self, Command};
use drydock_core::{OrLog, text};

pub use self::sdist::{BuildSettings, Sdist};
pub use self::tokenizers::fetch_tokenizers;
use super::scratch::Scratch;

const TIME_LIMIT: Duration = Duration::from_secs(900);

/// Starts pip, and reports whether a failure is the submission's fault or the host's.
const LAUNCHER: &str = include_str!("pip_launcher.py");

/// The launcher's exit code for a fault of the requirements.
const UNSATISFIABLE: i32 = 65;
/// Its exit code once it has downloaded the source of a package that has no wheel.
const NEEDS_BUILD: i32 = 66;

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
    "UV_CACHE_DIR",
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

/// The packages to fetch.
#[derive(Clone, Default)]
pub struct Wanted {
    /// Checked requirements, one a line.
    pub requirements: String,
    /// They come from a lock. So they have hashes, and what they depend on is among them.
    pub is_locked: bool,
    /// A folder of the wheels that have been built for them.
    pub built: Option<PathBuf>,
}

/// Why there are no wheels.
#[derive(Debug, thiserror::Error)]
pub enum WheelError {
    /// The submission's fault: the index answered, and has no wheels that meet the requirements.
    #[error("{0}")]
    Unsatisfiable(String),
    /// A package has no wheel, and this is its source.
    #[error("{} has no wheel", .0.label)]
    NeedsBuild(Sdist),
    /// The host's fault: no pip, or no answer from the index.
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

/// Unpacks in `dest` the wheels for the `wanted` packages and for everything that they depend on.
/// Their scripts are then in `dest/bin`.
pub fn fetch_wheels(wanted: &Wanted, target: &WheelTarget, dest: &Path) -> Result<(), WheelError> {
    let flags: &[_] = if wanted.is_locked { &["--no-deps", "--require-hashes"] } else { &[] };
    fetch(wanted, target, dest, flags, &|program| host_command(program))
}

/// `flags` are ones that pip and uv share. `command` starts a program of the host.
fn fetch(
    wanted: &Wanted,
    target: &WheelTarget,
    dest: &Path,
    flags: &[&str],
    command: &dyn Fn(&str) -> Command,
) -> Result<(), WheelError> {
    let scratch = Scratch::new().map_err(anyhow::Error::from)?;
    let requirements = match &wanted.built {
        Some(built) => sdist::allow_built(&wanted.requirements, built)?,
        None => wanted.requirements.clone(),
    };
    let prepare = || {
        if dest.exists() {
            fs_err::remove_dir_all(dest)?;
        }
        fs_err::create_dir_all(dest)?;
        fs_err::write(scratch.path().join("requirements.txt"), &requirements)?;
        anyhow::Ok(std::path::absolute(dest)?)
    };
    let in_scratch = |program: &str| {
        let mut command = command(program);
        command.current_dir(scratch.path());
        command
    };
    // uv is several times as fast. If it fails, pip finds out whose fault that is.
    if wanted.built.is_none() && host::has("uv") {
        let installed = uv::install(&in_scratch, target, &prepare()?, flags);
        if installed.or_log("installing requirements with uv").is_some() {
            return Ok(());
        }
    }
    let mut flags = Vec::from_iter(flags.iter().map(OsString::from));
    if let Some(built) = &wanted.built {
        // A wheel with compiled code has this plain tag, since it was built for the one image.
        flags.push(format!("--platform=linux_{}", target.arch).into());
        flags.extend(["--find-links".into(), built.into()]);
    }
    let dest = prepare()?;
    let mut python = in_scratch("python3");
    install_with_pip(&mut python, scratch, target, &dest, &flags)
}

fn host_command(program: &str) -> Command {
    let settings = env::vars_os().filter(|(name, _)| is_setting(&name.to_string_lossy()));
    let mut command = Command::new(program);
    command.env_clear().envs(settings);
    command
}

fn is_setting(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    SETTINGS.contains(&name.as_str())
        || SETTING_PREFIXES.iter().any(|start| name.starts_with(start))
}

/// `scratch` is the working folder of `python`.
fn install_with_pip(
    python: &mut Command,
    scratch: Scratch,
    target: &WheelTarget,
    dest: &Path,
    flags: &[OsString],
) -> Result<(), WheelError> {
    let version = format!("{}.{}", target.python.0, target.python.1);
    python
        .envs([
            ("PIP_REQUIRE_VIRTUALENV", "0"),
            ("PIP_USER", "0"),
            ("PIP_ROOT_USER_ACTION", "ignore"),
        ])
        .args(["-c", LAUNCHER, &version, &target.arch])
        .args(["install", "--quiet", "--no-input", "--no-color", "--no-compile"])
        .args(["--disable-pip-version-check", "--no-warn-conflicts"])
        .args(["--only-binary=:all:", "--implementation=cp", "--python-version", &version])
        .args(target.platforms().iter().map(|platform| format!("--platform={platform}")))
        .args(flags)
        .args(["--requirement=requirements.txt", "--target"])
        .arg(dest);
    let finished = host::output_blocking(python, host::Stderr::Capture, TIME_LIMIT)
        .map_err(|error| error.context("cannot fetch the agent's requirements"))?;
    let lines = finished.stderr.lines().map(|line| text::printable(&text::abridge(line, 300)));
    let lines: Vec<_> = lines.collect();
    let last = lines.last().cloned().unwrap_or_else(|| finished.status.to_string());
    match finished.status.code() {
        Some(0) => Ok(()),
        Some(NEEDS_BUILD) => {
            Err(WheelError::NeedsBuild(Sdist { label: text::shorten(&last, 100), folder: scratch }))
        }
        Some(UNSATISFIABLE) => Err(WheelError::Unsatisfiable(format!(
            "the requirements cannot be met for Python {version} on {}: {}",
            target.arch,
            pip_s_reason(&lines).unwrap_or(last)
        ))),
        _ => Err(anyhow!("cannot fetch the agent's requirements: {last}").into()),
    }
}

/// The error among the `lines` that pip printed. There is none if a package made pip crash, and the
/// cause is then the last line.
fn pip_s_reason(lines: &[String]) -> Option<String> {
    if let Some(of_launcher) = lines.last()?.strip_prefix("REFUSED: ") {
        return Some(of_launcher.to_owned());
    }
    let is_error =
        |line: &String| line.starts_with("ERROR: ") && !line.starts_with("ERROR: Ignored");
    let at = lines.iter().position(is_error)?;
    let error = &lines[at]["ERROR: ".len()..];
    if error.contains("DO NOT MATCH THE HASHES") {
        let package = lines.get(at + 1)?.split_whitespace().next()?.trim_end_matches([':', ';']);
        return Some(format!(
            "the index's file for {package} has none of the hashes that are listed"
        ));
    }
    (error != "Exception:").then(|| error.to_owned())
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
