//! Arranges unpacked wheels as an image's Python would have installed them, so that a build only has
//! to copy them. Nothing of theirs runs in the build.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use drydock_bridge::Exec;
use drydock_core::Settings;
use drydock_inputs::submission::WheelTarget;
use drydock_sandbox::images::Images;
use drydock_sandbox::{Image, Sandbox, SandboxSpec};

const PROBE: &str = "import json, os, platform, sys, sysconfig\n\
    name, version = platform.libc_ver()\n\
    glibc = [int(n) for n in version.split('.')[:2]] if name == 'glibc' else None\n\
    folders = [os.path.realpath(sysconfig.get_path(it)) for it in ('purelib', 'scripts', 'data')]\n\
    print(json.dumps([sys.version_info[:2], platform.machine(), glibc, sys.executable, folders]))";
/// The folders of a wheel's data, which belong beside `lib` and not among the packages.
const DATA_FOLDERS: [&str; 2] = ["etc", "share"];

/// The Python of an image.
#[derive(Clone)]
pub struct Layout {
    /// Which wheels it can use.
    pub target: WheelTarget,
    executable: String,
    /// Its `site-packages`.
    pub packages: PathBuf,
    scripts: PathBuf,
    data: PathBuf,
}

impl Layout {
    /// Asks the image's `python3`.
    pub async fn of(images: &Images, image: &Image) -> Result<Self> {
        let limits = Settings::AGENT_LIMITS;
        let spec = SandboxSpec { confined: true, ..SandboxSpec::offline(image, limits) };
        let sandbox = Sandbox::start(&*images.engine, spec).await?;
        let argv = ["python3", "-c", PROBE].map(String::from).into();
        let output = sandbox.call(Exec { argv, ..Exec::default() }).await?;
        let (python, arch, glibc, executable, (packages, scripts, data)) =
            serde_json::from_slice(&output.stdout)?;
        Ok(Self {
            target: WheelTarget { python, arch, glibc },
            executable,
            packages,
            scripts,
            data,
        })
    }

    /// That of a virtualenv in `folder`.
    pub fn of_virtualenv(folder: &Path, target: &WheelTarget) -> Self {
        let (major, minor) = target.python;
        Self {
            target: target.clone(),
            executable: folder.join("bin/python").display().to_string(),
            packages: folder.join(format!("lib/python{major}.{minor}/site-packages")),
            scripts: folder.join("bin"),
            data: folder.to_owned(),
        }
    }

    /// Moves the `unpacked` wheels to their places below `root`, which stands for the image's `/`.
    pub fn arrange(&self, unpacked: &Path, root: &Path) -> Result<()> {
        let place = |from: &Path, to: &Path| {
            let to = root.join(to.strip_prefix("/")?);
            fs_err::create_dir_all(to.parent().context("Python's folders are at the root")?)?;
            anyhow::Ok(fs_err::rename(from, to)?)
        };
        let is_plain_folder = |path: &Path| path.is_dir() && !path.join("__init__.py").exists();
        let scripts = unpacked.join("bin");
        if is_plain_folder(&scripts) {
            for script in fs_err::read_dir(&scripts)? {
                let script = script?;
                if replaces_python(&script.file_name().to_string_lossy()) {
                    fs_err::remove_file(script.path())?;
                } else {
                    self.point_at_python(&script.path())?;
                }
            }
            place(&scripts, &self.scripts)?;
        }
        for name in DATA_FOLDERS.iter().filter(|name| is_plain_folder(&unpacked.join(name))) {
            place(&unpacked.join(name), &self.data.join(name))?;
        }
        place(unpacked, &self.packages)
    }

    /// Makes a script that names this machine's Python name the image's.
    fn point_at_python(&self, script: &Path) -> Result<()> {
        // What is not text is a compiled program.
        let Ok(text) = fs_err::read_to_string(script) else { return Ok(()) };
        let Some((first, rest)) = text.split_once('\n') else { return Ok(()) };
        // A long path is started through `sh`, by lines that Python reads as a string.
        let starts_python = first.contains("python") || rest.starts_with("'''exec'");
        if first.starts_with("#!") && starts_python {
            fs_err::write(script, format!("#!{}\n{rest}", self.executable))?;
        }
        Ok(())
    }
}

/// Whether a script of this name would stand in for Python, or change where it finds its library.
fn replaces_python(name: &str) -> bool {
    let is_interpreter = |rest: &str| rest.chars().all(|c| c.is_ascii_digit() || c == '.');
    name.strip_prefix("python").is_some_and(is_interpreter)
        || name.ends_with("._pth")
        || ["pyvenv.cfg", "pybuilddir.txt", "Modules"].contains(&name)
}

/// Lets every user read what is in `root`, and only its owner write, whatever the umask was.
pub fn set_plain_modes(root: &Path) -> Result<()> {
    for entry in walkdir::WalkDir::new(root) {
        let entry = entry?;
        let mode = entry.metadata()?.permissions().mode() & 0o7777;
        let plain = if mode & 0o100 == 0 { 0o644 } else { 0o755 };
        if mode != plain && !entry.path_is_symlink() {
            fs_err::set_permissions(entry.path(), Permissions::from_mode(plain))?;
        }
    }
    Ok(())
}
