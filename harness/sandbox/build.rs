//! Builds the guest as a static Linux program, for drydock to embed.
//!
//! `DRYDOCK_PREBUILT_GUEST` names a guest to embed instead, or a folder with `guest-x86_64` and
//! `guest-aarch64`.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=DRYDOCK_PREBUILT_GUEST");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let own = format!("guest-{}", env::var("CARGO_CFG_TARGET_ARCH")?);
    let prebuilt = env::var_os("DRYDOCK_PREBUILT_GUEST").map(PathBuf::from);
    if let Some(path) = &prebuilt {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    for name in ["guest-x86_64", "guest-aarch64"] {
        let bytes = match &prebuilt {
            Some(folder) if folder.is_dir() => fs::read(folder.join(name))?,
            _ if name != own => Vec::new(),
            Some(file) => fs::read(file)?,
            None => fs::read(build(&out)?)?,
        };
        fs::write(out.join(name), bytes)?;
    }
    Ok(())
}

fn build(out: &std::path::Path) -> Result<PathBuf, Box<dyn Error>> {
    for source in ["guest/src", "guest/Cargo.toml", "bridge/src", "bridge/Cargo.toml"] {
        println!("cargo::rerun-if-changed=../{source}");
    }
    let mut flags = "-C target-feature=+crt-static -C relocation-model=static".to_owned();
    let target = if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        env::var("TARGET")?
    } else {
        flags += " -C linker=rust-lld";
        format!("{}-unknown-linux-musl", env::var("CARGO_CFG_TARGET_ARCH")?)
    };
    // OUT_DIR is TARGET/PROFILE/build/CRATE/out. One folder above the profiles serves them all.
    let target_dir = out.ancestors().nth(4).unwrap_or(out).join("guest-build");
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--package", "drydock-guest", "--profile", "guest", "--target", &target])
        .arg("--target-dir")
        .arg(&target_dir)
        .env("RUSTFLAGS", flags)
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(format!("the guest did not build; try `rustup target add {target}`").into());
    }
    Ok(target_dir.join(target).join("guest/drydock-guest"))
}
