//! Turns an [`Exec`] into a running child.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::FileExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use rustix::process::Pid;
use tokio::{net::unix::pipe, sync::oneshot};

use super::{
    Defaults,
    family::{Family, Mark},
    names,
    process::Mode,
    reaper::Reaper,
    user::User,
};
use crate::{Error, ErrorKind, Exec, MAX_COMMAND_BYTES, Result};

/// Linux refuses a single argument over 128 KiB.
const MAX_ARGUMENT_BYTES: usize = 120 << 10;

pub(super) struct Child {
    pub(super) family: Family,
    pub(super) exit: oneshot::Receiver<i32>,
    pub(super) stdin: Option<pipe::Sender>,
    pub(super) outputs: [Option<pipe::Receiver>; 2],
    pub(super) oom_kills_before: u64,
}

/// What to start, and in what surroundings.
pub(super) struct Program {
    pub(super) path: PathBuf,
    pub(super) argv: Vec<OsString>,
    pub(super) env: BTreeMap<OsString, OsString>,
    pub(super) cwd: PathBuf,
    /// Who to become, if that is somebody else.
    user: Option<User>,
}

pub(super) fn launch(
    exec: &Exec,
    mode: Mode,
    defaults: &Defaults,
    reaper: &Reaper,
) -> Result<Child> {
    let cwd = Path::new(&defaults.workdir).join(names::decode(exec.cwd.as_deref().unwrap_or("")));
    let user = exec.user.as_ref().or(defaults.user.as_ref()).map(|name| User::find(name));
    let user = user.transpose()?;

    let (path, argv) = command_line(exec, defaults)?;
    let home = user.iter().map(|user| ("HOME".into(), (&user.home).into()));
    let given =
        defaults.env.iter().chain(&exec.env).map(|(name, value)| (name.into(), value.into()));
    let env = std::env::vars_os().chain(home).chain(given).collect();
    let program = Program { path, argv, env, cwd, user: user.filter(|user| !user.is_current()) };

    start(&program, exec, mode, reaper).map_err(|error| match program.cwd.is_dir() {
        true => Error::io(format_args!("cannot start {}", program.path.display()), &error),
        false => Error::io(format_args!("working directory {}", program.cwd.display()), &error),
    })
}

fn start(program: &Program, exec: &Exec, mode: Mode, reaper: &Reaper) -> io::Result<Child> {
    let (stdin, stdin_end) = match mode == Mode::Streamed || !exec.stdin.is_empty() {
        true => io::pipe().map(|(reader, writer)| (Some(writer), reader.into()))?,
        false => (None, File::open("/dev/null")?.into()),
    };
    let (stdout, stdout_end) = io::pipe()?;
    let (stderr, stderr_end) = match exec.merge_stderr {
        true => (None, stdout_end.try_clone()?),
        false => io::pipe().map(|(reader, writer)| (Some(reader), writer))?,
    };
    // A pipe is its maker's alone, and `> /dev/stdout` opens it again as the command's user.
    for end in [&stdout_end, &stderr_end] {
        _ = rustix::fs::fchmod(end, rustix::fs::Mode::from_raw_mode(0o666));
    }
    let receiver = |reader: io::PipeReader| pipe::Receiver::from_owned_fd(reader.into());
    let outputs = [Some(receiver(stdout)?), stderr.map(receiver).transpose()?];
    let stdin = stdin.map(|writer| pipe::Sender::from_owned_fd(writer.into())).transpose()?;

    let stdio = [stdin_end, stdout_end.into(), stderr_end.into()];
    let (mark, oom_kills_before) = (Mark::new(), oom_kills());
    let (leader, exit) = reaper.adopt(|| spawn(program, exec.argv.is_empty(), stdio, mark))?;
    Ok(Child { family: Family { leader, mark }, exit, stdin, outputs, oom_kills_before })
}

#[expect(unsafe_code)]
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn spawn(program: &Program, is_shell: bool, stdio: [OwnedFd; 3], mark: Mark) -> io::Result<Pid> {
    let (user, in_container) = (program.user.clone(), std::process::id() == 1);
    let prepare = move || {
        rustix::process::setsid()?;
        mark.wear();
        if in_container {
            volunteer_for_the_oom_killer();
        }
        user.as_ref().map_or(Ok(()), User::assume)
    };
    // Another user's process must never share this one's memory, however briefly.
    #[cfg(target_os = "linux")]
    if is_shell && program.user.is_none() {
        // SAFETY: `prepare` makes system calls only, and has no user to assume.
        return unsafe { super::vfork::spawn(program, &stdio, &prepare) };
    }
    let ([stdin, stdout, stderr], mut command) = (stdio, Command::new(&program.path));
    command.arg0(&program.argv[0]).args(&program.argv[1..]).env_clear().envs(&program.env);
    command.current_dir(&program.cwd).stdin(stdin).stdout(stdout).stderr(stderr);
    // SAFETY: `prepare` makes system calls only; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
    command.spawn().map(|child| Pid::from_child(&child))
}

/// The program's path, and its arguments from its own name on.
fn command_line(exec: &Exec, defaults: &Defaults) -> Result<(PathBuf, Vec<OsString>)> {
    let invalid = |message: &str| Err(Error::new(ErrorKind::Invalid, message));
    if let Some(program) = exec.argv.first() {
        if !exec.command.is_empty() {
            return invalid("give either command or argv, not both");
        }
        return Ok((program.into(), exec.argv.iter().map(Into::into).collect()));
    }
    if exec.command.len() > MAX_COMMAND_BYTES {
        return invalid(
            "the command is over the limit of 1.5 MiB; write it to a file and run that",
        );
    }
    let (name, path) = shell(defaults);
    let mut argv = vec![name.into(), "-c".into()];
    if exec.command.len() <= MAX_ARGUMENT_BYTES {
        argv.push((&exec.command).into());
    } else {
        // The shell joins the pieces again, and forgets them before it runs the whole.
        let pieces = exec.command.as_bytes().chunks(MAX_ARGUMENT_BYTES);
        let joined: String = (1..=pieces.len()).map(|n| format!("${{{n}}}")).collect();
        argv.extend([format!("eval \"set --; {joined}\"").into(), name.into()]);
        argv.extend(pieces.map(|piece| OsStr::from_bytes(piece).into()));
    }
    Ok((path, argv))
}

/// Looks on the environment's own PATH, so that a call may set any PATH it likes.
fn shell(defaults: &Defaults) -> (&'static str, PathBuf) {
    let path = defaults.env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
    let path = path.unwrap_or_default();
    let mut candidates =
        std::env::split_paths(&path).chain(["/bin".into()]).map(|dir| dir.join("bash"));
    candidates.find(|bash| bash.is_file()).map_or(("sh", "/bin/sh".into()), |bash| ("bash", bash))
}

/// Makes the kernel pick a command's processes, not PID 1, when the container's memory runs out.
fn volunteer_for_the_oom_killer() {
    use rustix::fs::{Mode, OFlags, open};
    if let Ok(file) = open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty()) {
        _ = rustix::io::write(file, b"1000");
    }
}

/// How many processes of this cgroup (v2, else v1) were killed for want of memory.
pub(super) fn oom_kills() -> u64 {
    static EVENTS: LazyLock<Option<File>> = LazyLock::new(|| {
        let paths = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
        paths.into_iter().find_map(|path| File::open(path).ok())
    });
    let mut text = [0; 512];
    let length = EVENTS.as_ref().and_then(|file| file.read_at(&mut text, 0).ok()).unwrap_or(0);
    let text = String::from_utf8_lossy(&text[..length]);
    text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}
