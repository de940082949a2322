//! Decides what an [`Exec`] runs: the executable, arguments, variables, folder and user.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::user::User;
use crate::{Error, ErrorKind, Exec, MAX_COMMAND_BYTES, Result, path_encoding};

/// Linux refuses a single argument over 128 KiB.
const MAX_ARGUMENT_BYTES: usize = 120 << 10;

/// The settings used by an operation that does not give its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Defaults {
    /// The working directory.
    pub workdir: String,
    /// The user to act as. `None` means this process's user.
    pub user: Option<String>,
    /// Environment variables, which add to or override this process's.
    pub env: BTreeMap<String, String>,
}

/// An [`Exec`] with the defaults applied, ready to start.
pub(super) struct Program {
    pub(super) path: PathBuf,
    pub(super) argv: Vec<OsString>,
    pub(super) env: BTreeMap<OsString, OsString>,
    pub(super) cwd: PathBuf,
    /// The user to switch to, or `None` to stay as this process's user.
    pub(super) user: Option<User>,
}

impl Program {
    pub(super) fn new(exec: &Exec, defaults: &Defaults) -> Result<Self> {
        let cwd = path_encoding::decode(exec.cwd.as_deref().unwrap_or(""));
        let cwd = Path::new(&defaults.workdir).join(cwd);
        let user = exec.user.as_deref().or(defaults.user.as_deref()).map(User::find).transpose()?;
        let (path, argv) = command_line(exec, defaults)?;
        let home = user.iter().map(|user| ("HOME".into(), (&user.home).into()));
        let overrides = defaults.env.iter().chain(&exec.env).map(|(k, v)| (k.into(), v.into()));
        let env = std::env::vars_os().chain(home).chain(overrides).collect();
        Ok(Self { path, argv, env, cwd, user: user.filter(|user| !user.is_current()) })
    }

    /// Explains a failure to start. The same `error` can mean a missing executable or folder.
    pub(super) fn start_error(&self, error: &io::Error) -> Error {
        if self.cwd.is_dir() {
            return Error::io(format_args!("cannot start {}", self.path.display()), error);
        }
        Error::io(format_args!("working directory {}", self.cwd.display()), error)
    }
}

/// The executable's path, and its `argv`, which starts with its own name.
fn command_line(exec: &Exec, defaults: &Defaults) -> Result<(PathBuf, Vec<OsString>)> {
    let invalid = |message: &str| Err(Error::new(ErrorKind::Invalid, message));
    if let Some(program) = exec.argv.first() {
        if !exec.command.is_empty() {
            return invalid("give either command or argv, not both");
        }
        return Ok((program.into(), exec.argv.iter().map(Into::into).collect()));
    }
    if exec.command.len() > MAX_COMMAND_BYTES {
        let message = "the command is over the limit of 1.5 MiB; write it to a file and run that";
        return invalid(message);
    }
    let (name, path) = find_shell(defaults);
    let mut argv = vec![name.into(), "-c".into()];
    if exec.command.len() <= MAX_ARGUMENT_BYTES {
        argv.push((&exec.command).into());
    } else {
        // The command is too long for one argument, so it is passed in pieces:
        //     bash -c 'eval "set --; ${1}${2}"' bash PIECE1 PIECE2
        // `set --` clears the arguments, so that the command does not see them.
        let pieces = exec.command.as_bytes().chunks(MAX_ARGUMENT_BYTES);
        let joined: String = (1..=pieces.len()).map(|n| format!("${{{n}}}")).collect();
        argv.extend([format!("eval \"set --; {joined}\"").into(), name.into()]);
        argv.extend(pieces.map(|piece| OsStr::from_bytes(piece).into()));
    }
    Ok((path, argv))
}

/// The name and path of bash, or of sh if there is no bash. It searches the default PATH rather
/// than the call's, so that a call may set any PATH.
fn find_shell(defaults: &Defaults) -> (&'static str, PathBuf) {
    let path = defaults.env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
    let path = path.unwrap_or_default();
    let mut candidates =
        std::env::split_paths(&path).chain(["/bin".into()]).map(|dir| dir.join("bash"));
    candidates.find(|bash| bash.is_file()).map_or(("sh", "/bin/sh".into()), |bash| ("bash", bash))
}
