//! Unpacks wheels with uv, which follows pip's settings here and not its own.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use drydock_core::host::{self, Command, Stderr};
use drydock_core::text;

use super::{TIME_LIMIT, WheelTarget};

/// The settings of pip that do not decide which files it takes.
const IRRELEVANT: [&str; 13] = [
    "break-system-packages",
    "cache-dir",
    "default-timeout",
    "disable-pip-version-check",
    "no-cache-dir",
    "no-color",
    "no-input",
    "progress-bar",
    "require-virtualenv",
    "retries",
    "root-user-action",
    "timeout",
    "user",
];

/// Unpacks what `requirements.txt` in the working folder of `command` needs.
pub fn install(
    command: &dyn Fn(&str) -> Command,
    target: &WheelTarget,
    dest: &Path,
    flags: &[&str],
) -> Result<()> {
    let mut pip = command("python3");
    pip.args(["-m", "pip", "config", "list"]);
    let listed = host::output_blocking(&mut pip, Stderr::Capture, TIME_LIMIT)?;
    let has_no_pip = listed.stderr.contains("No module named pip");
    ensure!(listed.status.success() || has_no_pip, "pip does not list its settings");

    let platform = match target.glibc {
        Some((major, minor)) => format!("{}-manylinux_{major}_{minor}", target.arch),
        None => format!("{}-unknown-linux-musl", target.arch),
    };
    let mut uv = command("uv");
    uv.envs(variables_for(&listed.stdout)?)
        .args(["pip", "install", "--quiet", "--no-config", "--no-python-downloads"])
        .args(["--only-binary=:all:", "--link-mode=copy", "--python-platform", &platform])
        .arg(format!("--python-version={}.{}", target.python.0, target.python.1))
        .args(flags)
        .args(["--requirement=requirements.txt", "--target"])
        .arg(dest);
    let finished = host::output_blocking(&mut uv, Stderr::Capture, TIME_LIMIT)?;
    let printed = text::last_lines(finished.stderr.as_bytes(), 5).unwrap_or_default();
    ensure!(finished.status.success(), "{printed}");
    Ok(())
}

/// uv's variables for the settings that `pip config list` has `listed`. It is an error if uv has
/// nothing that means the same, since it might then take a package from another index.
fn variables_for(listed: &str) -> Result<Vec<(&'static str, String)>> {
    let mut settings = Vec::new();
    for (key, value) in listed.lines().filter_map(|line| line.split_once('=')) {
        let (section, name) = key.rsplit_once('.').unwrap_or_default();
        // A later section overrides an earlier one.
        let rank = ["global", "install", ":env:"].iter().position(|it| *it == section);
        settings.extend(rank.map(|rank| (rank, name, value.trim_matches(['\'', '"']))));
    }
    settings.sort_unstable();
    let mut variables = Vec::new();
    for (_, name, value) in settings {
        let is_empty_folder = || {
            let is_one_path = value.starts_with('/') && !value.contains([' ', '\\']);
            is_one_path
                && !Path::new(value).is_file()
                && std::fs::read_dir(value).into_iter().flatten().next().is_none()
        };
        match name {
            "index-url" => variables.push(("UV_DEFAULT_INDEX", value.to_owned())),
            "cert" => variables.push(("SSL_CERT_FILE", value.to_owned())),
            "find-links" if is_empty_folder() => {}
            name if IRRELEVANT.contains(&name) => {}
            name => bail!("pip has the setting {name}, which uv would not follow"),
        }
    }
    Ok(variables)
}

#[cfg(test)]
mod tests {
    use super::variables_for;

    #[test]
    fn uv_gets_pip_s_index_or_is_not_used() {
        let listed =
            ":env:.index-url='https://b'\nglobal.index-url='https://a'\nglobal.timeout='9'";
        let variables = variables_for(listed).unwrap();
        assert_eq!(variables.last().unwrap(), &("UV_DEFAULT_INDEX", "https://b".to_owned()));
        for setting in ["extra-index-url", "constraint", "no-index", "find-links"] {
            assert!(variables_for(&format!("install.{setting}='x'")).is_err(), "{setting}");
        }
    }
}
