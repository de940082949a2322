//! Starts the process for an [`Exec`], with its pipes.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use super::Local;
use super::process_tree::{Marker, ProcessTree};
use super::program::Program;
use super::reaper::Reaper;
use super::user::User;
use crate::Exec;

/// How a command's input and output are handled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IoMode {
    /// For `exec`: output is always read, and truncated to its limit. Input is given once.
    Captured,
    /// For `spawn`: output waits for its reader and is never truncated. Input stays open.
    Streamed,
}

/// A command that has just started.
pub(super) struct Child {
    pub(super) tree: ProcessTree,
    pub(super) exit: oneshot::Receiver<i32>,
    pub(super) stdin: Option<pipe::Sender>,
    /// Standard output, and standard error unless it is merged into standard output.
    pub(super) outputs: [Option<pipe::Receiver>; 2],
    /// The file that takes the place of both, for [`Exec::output_file`].
    pub(super) output_file: Option<File>,
    /// The value of [`Local::out_of_memory_kills`] when the command started.
    pub(super) oom_kills_before: u64,
}

/// Makes the command's pipes, and starts it.
pub fn start(
    program: &Program,
    exec: &Exec,
    mode: IoMode,
    output_file: Option<File>,
    reaper: &Reaper,
) -> io::Result<Child> {
    let (stdin, child_stdin) = if mode == IoMode::Streamed || !exec.stdin.is_empty() {
        io::pipe().map(|(reader, writer)| (Some(writer), reader.into()))?
    } else {
        (None, File::open("/dev/null")?.into())
    };
    let new_output = || match &output_file {
        Some(file) => file.try_clone().map(|file| (None, OwnedFd::from(file))),
        None => io::pipe().map(|(reader, writer)| (Some(reader), writer.into())),
    };
    let (stdout, child_stdout) = new_output()?;
    let (stderr, child_stderr) =
        if exec.merge_stderr { (None, child_stdout.try_clone()?) } else { new_output()? };
    // Only the user who made a pipe may reopen it. `> /dev/stdout` reopens it as the command's
    // user, so the pipes are opened up to everyone. gVisor only lets them be given away.
    for pipe in [&child_stdout, &child_stderr] {
        if rustix::fs::fchmod(pipe, Mode::from_raw_mode(0o666)).is_err() {
            _ = fchown(pipe, program.user.as_ref().map(|user| user.uid), None);
        }
    }
    let receiver = |reader: io::PipeReader| pipe::Receiver::from_owned_fd(reader.into());
    let outputs = [stdout.map(receiver).transpose()?, stderr.map(receiver).transpose()?];
    let stdin = stdin.map(|writer| pipe::Sender::from_owned_fd(writer.into())).transpose()?;

    let stdio = [child_stdin, child_stdout, child_stderr];
    let marker = Marker::new();
    let oom_kills_before = Local::out_of_memory_kills();
    let (leader, exit) = reaper.track(|| spawn(program, exec.argv.is_empty(), stdio, marker))?;
    Ok(Child {
        tree: ProcessTree { leader, marker },
        exit,
        stdin,
        outputs,
        output_file,
        oom_kills_before,
    })
}

#[expect(unsafe_code)]
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn spawn(program: &Program, shell: bool, stdio: [OwnedFd; 3], marker: Marker) -> io::Result<Pid> {
    let user = program.user.clone();
    let in_container = std::process::id() == 1;
    let prepare = move || {
        rustix::process::setsid()?;
        marker.apply();
        if in_container {
            raise_oom_score();
        }
        user.as_ref().map_or(Ok(()), User::switch_to)
    };
    // The faster `vfork` path does not search PATH, so it is used only for the shell, whose path is
    // known. Its child briefly shares this process's memory, which another user's process must
    // never do.
    #[cfg(target_os = "linux")]
    if shell && program.user.is_none() {
        // SAFETY: `prepare` makes system calls only, and has no user to switch to.
        return unsafe { super::vfork::spawn(program, &stdio, &prepare) };
    }
    let [stdin, stdout, stderr] = stdio;
    let mut command = Command::new(&program.path);
    command.arg0(&program.argv[0]).args(&program.argv[1..]).env_clear().envs(&program.env);
    command.current_dir(&program.cwd).stdin(stdin).stdout(stdout).stderr(stderr);
    // SAFETY: `prepare` makes system calls only; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
    command.spawn().map(|child| Pid::from_child(&child))
}

/// Makes the kernel pick a command's processes, not PID 1, when the container's memory runs out.
fn raise_oom_score() {
    if let Ok(file) = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty()) {
        _ = rustix::io::write(file, b"1000");
    }
}
