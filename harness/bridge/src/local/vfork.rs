//! Starts a program without copying this process's page tables, which is an eighth of the cost of
//! a short command. `posix_spawn` does the same, but runs no code of ours in the child.

#![expect(unsafe_code)]

use std::{
    ffi::{CString, OsStr, c_char, c_int, c_void},
    io,
    mem::{MaybeUninit, zeroed},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    ptr::{null, null_mut},
    sync::atomic::{AtomicI32, Ordering},
};

use rustix::process::{Pid, WaitOptions, waitpid};

use super::launch::Program;

/// Aligned as every architecture wants it.
#[repr(align(16))]
struct Stack(#[expect(dead_code)] [u8; 32 << 10]);

/// All that the child needs, made beforehand, since it may neither allocate nor take a lock.
struct Orders<'a> {
    path: CString,
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
    cwd: CString,
    stdio: &'a [OwnedFd; 3],
    prepare: &'a dyn Fn() -> io::Result<()>,
    blocked_signals: libc::sigset_t,
    errno: AtomicI32,
}

/// Starts `program`, whose path is not looked up.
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
    let variable = |(name, value): (&OsStr, &OsStr)| {
        CString::new([name, value].map(OsStr::as_bytes).join(&b'='))
    };
    let argv = program.argv.iter().map(|word| CString::new(word.as_bytes()));
    let envp = program.env.iter().map(|(name, value)| variable((name, value)));
    let (argv, envp): (Vec<_>, Vec<_>) =
        (argv.collect::<Result<_, _>>()?, envp.collect::<Result<_, _>>()?);
    let pointers = |all: &[CString]| all.iter().map(|one| one.as_ptr()).chain([null()]).collect();
    let mut orders = Orders {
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
    // `orders` outlive its use of them. It starts with every signal blocked, and so runs no handler.
    let (pid, refusal) = unsafe {
        let mut all = zeroed();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut orders.blocked_signals);
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        let top = stack.as_mut_ptr().add(1).cast();
        let pid = libc::clone(child, top, flags, (&raw mut orders).cast());
        let refusal = io::Error::last_os_error();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const orders.blocked_signals, null_mut());
        (pid, refusal)
    };
    let pid = Pid::from_raw(pid.max(0)).ok_or(refusal)?;
    match orders.errno.load(Ordering::Acquire) {
        0 => Ok(pid),
        errno => {
            _ = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
            Err(io::Error::from_raw_os_error(errno))
        }
    }
}

extern "C" fn child(orders: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Orders`, and sleeps.
    let orders = unsafe { &*orders.cast::<Orders>() };
    let Err(error) = orders.carry_out();
    orders.errno.store(error.raw_os_error().unwrap_or(libc::EINVAL), Ordering::Release);
    127
}

impl Orders<'_> {
    fn carry_out(&self) -> io::Result<std::convert::Infallible> {
        let [stdin, stdout, stderr] = self.stdio;
        rustix::stdio::dup2_stdin(stdin)?;
        rustix::stdio::dup2_stdout(stdout)?;
        rustix::stdio::dup2_stderr(stderr)?;
        rustix::process::chdir(self.cwd.as_c_str())?;
        (self.prepare)()?;
        // SAFETY: the child's signal actions are its own, and both lists end with a null pointer.
        unsafe {
            for signal in 1..32 {
                // What is ignored stays so, but for SIGPIPE, which every Rust program ignores.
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
