//! Turns an [`Exec`] into a running child.

use std::{
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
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

pub(super) fn launch(
    exec: &Exec,
    mode: Mode,
    defaults: &Defaults,
    reaper: &Reaper,
) -> Result<Child> {
    let cwd = Path::new(&defaults.workdir).join(names::decode(exec.cwd.as_deref().unwrap_or("")));
    let user = exec.user.as_ref().or(defaults.user.as_ref()).map(|name| User::find(name));
    let user = user.transpose()?;

    let mut command = program(exec, defaults)?;
    if let Some(user) = &user {
        command.env("HOME", &user.home);
    }
    command.current_dir(&cwd).envs(&defaults.env).envs(&exec.env);
    let has_input = mode == Mode::Streamed || !exec.stdin.is_empty();
    command.stdin(if has_input { Stdio::piped() } else { Stdio::null() });

    let subject = command.get_program().to_string_lossy().into_owned();
    start(command, exec.merge_stderr, user, reaper).map_err(|error| match cwd.is_dir() {
        true => Error::io(format_args!("cannot start {subject}"), &error),
        false => Error::io(format_args!("working directory {}", cwd.display()), &error),
    })
}

#[expect(unsafe_code)]
fn start(
    mut command: Command,
    merge: bool,
    user: Option<User>,
    reaper: &Reaper,
) -> io::Result<Child> {
    let (stdout, stdout_end) = io::pipe()?;
    let (stderr, stderr_end) = match merge {
        true => (None, stdout_end.try_clone()?),
        false => io::pipe().map(|(reader, writer)| (Some(reader), writer))?,
    };
    // A pipe is its maker's alone, and `> /dev/stdout` opens it again as the command's user.
    for end in [&stdout_end, &stderr_end] {
        _ = rustix::fs::fchmod(end, rustix::fs::Mode::from_raw_mode(0o666));
    }
    command.stdout(stdout_end).stderr(stderr_end);

    let (mark, in_container) = (Mark::new(), std::process::id() == 1);
    let prepare = move || {
        rustix::process::setsid()?;
        mark.wear();
        if in_container {
            volunteer_for_the_oom_killer();
        }
        user.as_ref().map_or(Ok(()), User::assume)
    };
    // SAFETY: `prepare` makes system calls only; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };

    let oom_kills_before = oom_kills();
    let (mut child, exit) = reaper.spawn(&mut command)?;
    let receiver = |reader: io::PipeReader| pipe::Receiver::from_owned_fd(reader.into());
    Ok(Child {
        family: Family { leader: Pid::from_child(&child), mark },
        exit,
        stdin: child
            .stdin
            .take()
            .map(OwnedFd::from)
            .map(pipe::Sender::from_owned_fd)
            .transpose()?,
        outputs: [Some(receiver(stdout)?), stderr.map(receiver).transpose()?],
        oom_kills_before,
    })
}

fn program(exec: &Exec, defaults: &Defaults) -> Result<Command> {
    let invalid = |message: &str| Err(Error::new(ErrorKind::Invalid, message));
    if let [program, arguments @ ..] = exec.argv.as_slice() {
        if !exec.command.is_empty() {
            return invalid("give either command or argv, not both");
        }
        let mut command = Command::new(program);
        command.args(arguments);
        return Ok(command);
    }
    if exec.command.len() > MAX_COMMAND_BYTES {
        return invalid(
            "the command is over the limit of 1.5 MiB; write it to a file and run that",
        );
    }
    let (name, path) = shell(defaults);
    let mut command = Command::new(path);
    command.arg0(name).arg("-c");
    if exec.command.len() <= MAX_ARGUMENT_BYTES {
        command.arg(&exec.command);
    } else {
        // The shell joins the pieces again, and forgets them before it runs the whole.
        let pieces = exec.command.as_bytes().chunks(MAX_ARGUMENT_BYTES);
        let joined: String = (1..=pieces.len()).map(|n| format!("${{{n}}}")).collect();
        command.arg(format!("eval \"set --; {joined}\"")).arg(name);
        command.args(pieces.map(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes));
    }
    Ok(command)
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
    ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"]
        .into_iter()
        .find_map(|path| std::fs::read_to_string(path).ok())
        .and_then(|text| text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()))
        .unwrap_or(0)
}
