//! Starts a program as `vfork` does, without copying this process's page tables. That copy is an
//! eighth of the cost of a short command. `posix_spawn` avoids it too, but cannot run our setup
//! code in the child.

#![expect(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::process::{Pid, WaitOptions, waitpid};

use super::program::Program;

/// The child's stack. 16-byte alignment suits every architecture.
#[repr(align(16))]
struct Stack(#[expect(dead_code)] [u8; 32 << 10]);

/// Everything that the child needs. It is built in advance, since the child must neither allocate
/// nor take a lock.
struct ChildSetup<'a> {
    path: CString,
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
    cwd: CString,
    stdio: &'a [OwnedFd; 3],
    prepare: &'a dyn Fn() -> io::Result<()>,
    /// The parent's signal mask, which both processes restore.
    blocked_signals: libc::sigset_t,
    /// Set by the child if it could not start the program.
    errno: AtomicI32,
}

/// Starts `program`. Its path is used as it is, with no search of PATH.
///
/// # Safety
///
/// `prepare` runs in the child, on this process's memory. It may only make system calls, and none
/// that changes its user.
pub(super) unsafe fn spawn(
    program: &Program,
    stdio: &[OwnedFd; 3],
    prepare: &dyn Fn() -> io::Result<()>,
) -> io::Result<Pid> {
    let argv = program.argv.iter().map(|word| CString::new(word.as_bytes()));
    let argv: Vec<_> = argv.collect::<Result<_, _>>()?;
    let envp =
        program.env.iter().map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
    let envp: Vec<_> = envp.map(CString::new).collect::<Result<_, _>>()?;
    let pointers = |all: &[CString]| all.iter().map(|one| one.as_ptr()).chain([null()]).collect();
    let mut setup = ChildSetup {
        path: CString::new(program.path.as_os_str().as_bytes())?,
        argv: pointers(&argv),
        envp: pointers(&envp),
        cwd: CString::new(program.cwd.as_os_str().as_bytes())?,
        stdio,
        prepare,
        // SAFETY: all zeros is an empty set.
        blocked_signals: unsafe { zeroed() },
        errno: AtomicI32::new(0),
    };
    let mut stack = MaybeUninit::<Stack>::uninit();

    // SAFETY: this thread sleeps until the child has called `execve` or exited, so `stack` and
    // `setup` outlive its use of them. The child starts with every signal blocked, so it runs no
    // signal handler.
    let (pid, clone_error) = unsafe {
        let mut all = zeroed();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut setup.blocked_signals);
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        let top = stack.as_mut_ptr().add(1).cast();
        let pid = libc::clone(child_main, top, flags, (&raw mut setup).cast());
        let clone_error = io::Error::last_os_error();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const setup.blocked_signals, null_mut());
        (pid, clone_error)
    };
    let pid = Pid::from_raw(pid.max(0)).ok_or(clone_error)?;
    match setup.errno.load(Ordering::Acquire) {
        0 => Ok(pid),
        errno => {
            _ = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
            Err(io::Error::from_raw_os_error(errno))
        }
    }
}

extern "C" fn child_main(setup: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a pointer to its `ChildSetup`, and sleeps while the child uses it.
    let setup = unsafe { &*setup.cast::<ChildSetup>() };
    let Err(error) = setup.exec();
    setup.errno.store(error.raw_os_error().unwrap_or(libc::EINVAL), Ordering::Release);
    127
}

impl ChildSetup<'_> {
    fn exec(&self) -> io::Result<std::convert::Infallible> {
        let [stdin, stdout, stderr] = self.stdio;
        rustix::stdio::dup2_stdin(stdin)?;
        rustix::stdio::dup2_stdout(stdout)?;
        rustix::stdio::dup2_stderr(stderr)?;
        rustix::process::chdir(self.cwd.as_c_str())?;
        (self.prepare)()?;
        // SAFETY: the child's signal actions are its own, and both lists end with a null pointer.
        unsafe {
            for signal in 1..32 {
                // Reset each handler. An ignored signal stays ignored, except for SIGPIPE, which is
                // ignored only because the Rust runtime does so.
                if libc::signal(signal, libc::SIG_DFL) == libc::SIG_IGN && signal != libc::SIGPIPE {
                    libc::signal(signal, libc::SIG_IGN);
                }
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.blocked_signals, null_mut());
            libc::execve(self.path.as_ptr(), self.argv.as_ptr(), self.envp.as_ptr());
        }
        Err(io::Error::last_os_error())
    }
}
