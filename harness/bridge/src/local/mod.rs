//! [`Local`], the environment of the machine that this process runs on. For the guest, that is its
//! container.
//!
//! A command passes through three modules: `program` decides what to run, `launch` starts it, and
//! `process` supervises it. File operations are in `files` and `search`.

mod capture;
mod files;
mod launch;
mod lock;
mod out_of_memory;
mod process;
mod process_tree;
mod program;
mod reaper;
mod search;
mod user;
#[cfg(target_os = "linux")]
mod vfork;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use tokio::sync::RwLock;

use self::launch::IoMode;
use self::lock::lock;
use self::process::Process;
pub use self::program::Defaults;
use self::reaper::Reaper;
use self::user::User;
use crate::ops::*;
use crate::{Backend, Error, ErrorKind, Reply, Request, Result};

/// The most handles held at once.
const MAX_HANDLES: usize = 256;

/// Runs commands and file operations on this machine. It provides no isolation of its own.
#[derive(Clone)]
pub struct Local(Arc<Shared>);

struct Shared {
    defaults: Mutex<Defaults>,
    reaper: Reaper,
    next_handle: AtomicU64,
    processes: Mutex<HashMap<Handle, Arc<Process>>>,
    /// Each file operation holds a read lock, so taking the write lock waits for all of them.
    file_operations: Arc<RwLock<()>>,
}

impl Local {
    /// Must be called inside a tokio runtime. If this process is PID 1, it also reaps orphans.
    pub fn new(defaults: Defaults) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            defaults: Mutex::new(defaults),
            reaper: Reaper::start().map_err(|error| Error::io("watching children", &error))?,
            next_handle: AtomicU64::new(1),
            processes: Mutex::default(),
            file_operations: Arc::default(),
        })))
    }

    /// Changes the defaults of later operations.
    pub fn set_defaults(&self, defaults: Defaults) {
        *lock(&self.0.defaults) = defaults;
    }

    /// Kills every command in flight and every process whose handle is still held. Waits for them
    /// and for all file operations to end. Detached processes and the background children of
    /// finished commands keep running.
    pub async fn settle(&self) {
        let processes = std::mem::take(&mut *lock(&self.0.processes));
        join_all(processes.values().map(|process| process.kill(Duration::ZERO))).await;
        drop(self.0.file_operations.write().await);
    }

    /// Starts a process that has no handle, so that [`Self::settle`] leaves it running. The future
    /// gives its exit, with the start and the end of its output in `max_output_bytes`.
    pub fn start_unlisted(
        &self,
        exec: Exec,
        max_output_bytes: usize,
    ) -> Result<impl Future<Output = Output> + use<>> {
        let (handle, process) = self.start(exec, IoMode::Streamed)?;
        lock(&self.0.processes).remove(&handle);
        process.capture_output(max_output_bytes);
        Ok(async move {
            process.wait(true, None).await;
            process.take_output()
        })
    }

    fn start(&self, exec: Exec, mode: IoMode) -> Result<(Handle, Arc<Process>)> {
        if lock(&self.0.processes).len() >= MAX_HANDLES {
            let message = format!("{MAX_HANDLES} handles are held; read, kill or detach some");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let handle = self.0.next_handle.fetch_add(1, Ordering::Relaxed);
        let program = program::Program::new(&exec, &lock(&self.0.defaults))?;
        let output_file = exec.output_file.as_ref().map(|path| {
            let create = || files::create_output(&program.cwd, path);
            program.user.as_ref().map_or_else(create, |user| user.impersonate(create)?)
        });
        let child = launch::start(&program, &exec, mode, output_file.transpose()?, &self.0.reaper)
            .map_err(|error| program.start_error(&error))?;
        let process = Process::supervise(child, exec, mode);
        lock(&self.0.processes).insert(handle, process.clone());
        Ok((handle, process))
    }

    fn process(&self, handle: Handle) -> Result<Arc<Process>> {
        lock(&self.0.processes).get(&handle).cloned().ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format_args!("no process has the handle {handle}"))
        })
    }

    /// Takes a process's output, and releases its handle if it has exited.
    fn take_output(&self, handle: Handle, process: &Process) -> Output {
        let output = process.take_output();
        if output.exit_code.is_none() {
            return Output { handle: Some(handle), ..output };
        }
        lock(&self.0.processes).remove(&handle);
        output
    }

    async fn exec(&self, mut exec: Exec) -> Result<Output> {
        let background_after = exec.timeout_ms.take_if(|_| exec.background_on_timeout);
        let (handle, process) = self.start(exec, IoMode::Captured)?;
        process.wait(true, background_after.map(Duration::from_millis)).await;
        Ok(self.take_output(handle, &process))
    }

    async fn read(&self, read: Read) -> Result<Output> {
        let process = self.process(read.handle)?;
        process.wait(read.until_exit, read.timeout_ms.map(Duration::from_millis)).await;
        Ok(self.take_output(read.handle, &process))
    }

    async fn kill(&self, Kill { handle }: Kill) -> Result<Output> {
        let process = self.process(handle)?;
        process.kill(process_tree::TERM_GRACE).await;
        Ok(self.take_output(handle, &process))
    }

    fn detach(&self, Detach { handle }: Detach) -> Result<()> {
        self.process(handle)?.capture_output(0);
        lock(&self.0.processes).remove(&handle);
        Ok(())
    }

    /// Runs a file operation on a blocking thread, with `user`'s permissions.
    async fn run_blocking<P: Send + 'static, R: Send + 'static>(
        &self,
        user: Option<String>,
        params: P,
        operation: fn(&Path, P) -> Result<R>,
    ) -> Result<R> {
        let in_flight = self.0.file_operations.clone().read_owned().await;
        let user = user.or_else(|| lock(&self.0.defaults).user.clone());
        let workdir = PathBuf::from(&lock(&self.0.defaults).workdir);
        let work = tokio::task::spawn_blocking(move || {
            let _in_flight = in_flight;
            match user {
                Some(name) => User::find(&name)?.impersonate(|| operation(&workdir, params))?,
                None => operation(&workdir, params),
            }
        });
        work.await.map_err(|error| Error::new(ErrorKind::Io, error))?
    }
}

impl Backend for Local {
    fn request(&self, request: Request) -> BoxFuture<'_, Result<Reply>> {
        macro_rules! blocking {
            ($params:ident, $operation:path) => {
                self.run_blocking($params.user.clone(), $params, $operation).await?
            };
        }
        Box::pin(async move {
            Ok(match request {
                Request::Exec(exec) => Reply::Exec(self.exec(exec).await?),
                Request::Spawn(Spawn(exec)) => Reply::Spawn(self.start(exec, IoMode::Streamed)?.0),
                Request::Read(read) => Reply::Read(self.read(read).await?),
                Request::Write(Write { handle, data, close }) => {
                    Reply::Write(self.process(handle)?.write(&data, close).await?)
                }
                Request::Kill(kill) => Reply::Kill(self.kill(kill).await?),
                Request::Detach(detach) => Reply::Detach(self.detach(detach)?),
                Request::Stat(p) => Reply::Stat(blocking!(p, files::stat)),
                Request::ReadFile(p) => Reply::ReadFile(blocking!(p, files::read)),
                Request::ReadFiles(p) => Reply::ReadFiles(blocking!(p, files::read_several)),
                Request::WriteFile(p) => Reply::WriteFile(blocking!(p, files::write)),
                Request::MakeDir(p) => Reply::MakeDir(blocking!(p, files::make_dir)),
                Request::Symlink(p) => Reply::Symlink(blocking!(p, files::symlink)),
                Request::SetAttributes(p) => {
                    Reply::SetAttributes(blocking!(p, files::set_attributes))
                }
                Request::Rename(p) => Reply::Rename(blocking!(p, files::rename)),
                Request::Remove(p) => Reply::Remove(blocking!(p, files::remove)),
                Request::Walk(p) => Reply::Walk(blocking!(p, files::walk)),
                Request::WalkFrom(p) => Reply::WalkFrom(
                    self.run_blocking(p.walk.user.clone(), p, files::walk_from).await?,
                ),
                Request::Grep(p) => Reply::Grep(blocking!(p, search::grep)),
                Request::Find(p) => Reply::Find(blocking!(p, search::find)),
                Request::FindLine(p) => Reply::FindLine(blocking!(p, search::find_line)),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::select_all;

    use super::*;
    use crate::Environment;

    fn local() -> Environment {
        let defaults = Defaults { workdir: "/".into(), ..Defaults::default() };
        Environment::new(Local::new(defaults).unwrap())
    }

    #[tokio::test]
    async fn waiting_reads_get_output_in_the_order_that_they_came() {
        let local = local();
        let handle = local.call(Spawn(Exec::new("cat"))).await.unwrap();
        let read = || Box::pin(local.call(Read { handle, ..Read::default() }));
        let mut reads: Vec<_> = std::iter::repeat_with(read).take(20).collect();
        reads.iter_mut().for_each(|read| assert!(read.now_or_never().is_none()));
        while !reads.is_empty() {
            local.call(Write { handle, data: "x".into(), close: false }).await.unwrap();
            let (output, from_the_end, _) = select_all(reads.iter_mut().rev()).await;
            assert_eq!((&*output.unwrap().stdout.text(), from_the_end), ("x", reads.len() - 1));
            drop(reads.remove(0));
        }
    }

    #[tokio::test]
    async fn a_shell_starts_as_any_other_program_does() {
        let local = local();
        let script = "yes | head -n 1; echo ${PIPESTATUS[0]} $0; pwd; echo $A";
        let base = Exec { env: [("A".into(), "b".into())].into(), ..Exec::default() };
        let shell = Exec { command: script.into(), ..base.clone() };
        let program = Exec { argv: ["bash", "-c", script].map(Into::into).into(), ..base };
        for exec in [shell, program] {
            assert_eq!(
                local.call(exec.clone()).await.unwrap().stdout.text(),
                "y\n141 bash\n/\nb\n"
            );
            let bad_cwd = Exec { cwd: Some("/no/such/folder".into()), ..exec.clone() };
            assert_eq!(local.call(bad_cwd).await.unwrap_err().kind, ErrorKind::NotFound);
            let nul = Exec { env: [("A".into(), "\0".into())].into(), ..exec };
            assert_eq!(local.call(nul).await.unwrap_err().kind, ErrorKind::Invalid);
        }
    }
}
