//! Builds a participant's own Rust agent into a static program. Only packing does this: loading
//! a submission never builds anything.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drydock_core::host::{self, Command, Stderr};
use serde::Deserialize;

use super::scratch::Scratch;
use super::{dockerfile, program};

/// The settings of a copy of baseagent, which are packed along with the program.
pub const SETTINGS: &str = "baseagent.toml";

/// If `folder` is a cargo project whose `agent.toml` starts a program that does not exist yet,
/// builds that program. Returns a folder with the files to submit. cargo's progress goes to
/// standard error.
pub fn build(folder: &Path, target: Option<&str>) -> Result<Option<Scratch>> {
    let has = |path: &str| folder.join(path).exists();
    let is_source = has("Cargo.toml") && !has(dockerfile::FILE);
    let Some(program) = program::unbuilt(folder).filter(|_| is_source) else {
        ensure!(target.is_none(), "--target is for a Rust agent, and there is none to build here");
        return Ok(None);
    };
    let target = target.map_or_else(|| default_target(folder), |target| Ok(target.to_owned()))?;
    ensure!(target.contains("-linux-"), "agents run on Linux, and {target} is not a Linux target");
    let binary = compile(folder, program.rsplit('/').next().unwrap_or(&program), &target)?;

    let built = Scratch::new()?;
    let path = built.path().join(&program);
    fs_err::create_dir_all(path.parent().unwrap_or(built.path()))?;
    fs_err::copy(binary, path)?;
    for file in [program::MANIFEST, SETTINGS].into_iter().filter(|file| has(file)) {
        fs_err::copy(folder.join(file), built.path().join(file))?;
    }
    Ok(Some(built))
}

/// The toolchain's own target on Linux, which needs nothing installed, and musl elsewhere.
fn default_target(folder: &Path) -> Result<String> {
    let host = output(Command::new("rustc").args(["--print", "host-tuple"]).current_dir(folder))?;
    let musl = format!("{}-unknown-linux-musl", env::consts::ARCH);
    Ok(if host.contains("-linux-") { host.trim().to_owned() } else { musl })
}

fn compile(folder: &Path, name: &str, target: &str) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        executable: PathBuf,
    }

    // With an explicit `--target`, these flags do not apply to build scripts and macros, which
    // cannot be static.
    let flags = env::var("RUSTFLAGS").unwrap_or_default() + " -C target-feature=+crt-static";
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--release", "--message-format=json-render-diagnostics"]);
    cargo.args([format!("--bin={name}"), format!("--target={target}")]).current_dir(folder);
    cargo.env("RUSTFLAGS", flags).env_remove("CARGO_ENCODED_RUSTFLAGS");
    let messages =
        output(&mut cargo).with_context(|| format!("cannot build {name} for {target}"))?;
    let artifact = messages.lines().rev().find_map(|line| serde_json::from_str(line).ok());
    let Artifact { executable } = artifact.context("cargo did not say what it built")?;
    Ok(executable)
}

fn output(command: &mut Command) -> Result<String> {
    let finished = host::output_blocking(command, Stderr::Inherit, std::time::Duration::MAX)?;
    ensure!(finished.status.success(), "{} failed", command.as_std().get_program().display());
    Ok(finished.stdout)
}
