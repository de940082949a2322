//! The environment of the machine that this process runs on: a container, for the guest.

mod capture;
mod family;
mod files;
mod launch;
mod names;
mod process;
mod reaper;
mod search;
mod user;
#[cfg(target_os = "linux")]
mod vfork;

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::future::{BoxFuture, join_all};
use serde::{Deserialize, Serialize};
use tokio::sync::RwLock;

use self::{
    process::{Mode, Process},
    reaper::Reaper,
    user::User,
};
use crate::{Backend, Error, ErrorKind, Reply, Request, Result, ops::*};

/// The most handles held at once.
const MAX_HANDLES: usize = 256;

/// What an operation gets where it does not say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Defaults {
    /// The working directory.
    pub workdir: String,
    /// Who acts; without one, this process's user.
    pub user: Option<String>,
    /// Variables on top of this process's.
    pub env: BTreeMap<String, String>,
}

/// Runs commands and reaches files on this machine, with no sandbox of its own.
#[derive(Clone)]
pub struct Local(Arc<Shared>);

struct Shared {
    defaults: Mutex<Defaults>,
    reaper: Reaper,
    next_handle: AtomicU64,
    processes: Mutex<HashMap<Handle, Arc<Process>>>,
    /// Held for reading by each file operation, so that a writer waits for them all.
    file_work: Arc<RwLock<()>>,
}

impl Local {
    /// Must be called inside a tokio runtime. As PID 1 it also reaps orphans.
    pub fn new(defaults: Defaults) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            defaults: Mutex::new(defaults),
            reaper: Reaper::start().map_err(|error| Error::io("watching children", &error))?,
            next_handle: AtomicU64::new(1),
            processes: Mutex::default(),
            file_work: Arc::default(),
        })))
    }

    /// Changes what later operations get.
    pub fn set_defaults(&self, defaults: Defaults) {
        *lock(&self.0.defaults) = defaults;
    }

    /// Kills every command in flight and every handle still held, and waits for them and for all
    /// file operations to end. Detached processes and children of finished commands live on.
    pub async fn settle(&self) {
        let processes: Vec<_> = lock(&self.0.processes).drain().map(|(_, live)| live).collect();
        join_all(processes.iter().map(|process| process.end(Duration::ZERO))).await;
        drop(self.0.file_work.write().await);
    }

    fn start(&self, exec: Exec, mode: Mode) -> Result<(Handle, Arc<Process>)> {
        if lock(&self.0.processes).len() >= MAX_HANDLES {
            let message = format!("{MAX_HANDLES} handles are held; read, kill or detach some");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let handle = self.0.next_handle.fetch_add(1, Ordering::Relaxed);
        let child = launch::launch(&exec, mode, &lock(&self.0.defaults), &self.0.reaper)?;
        let process = Process::supervise(child, exec, mode);
        lock(&self.0.processes).insert(handle, process.clone());
        Ok((handle, process))
    }

    fn process(&self, handle: Handle) -> Result<Arc<Process>> {
        lock(&self.0.processes).get(&handle).cloned().ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format_args!("no process has the handle {handle}"))
        })
    }

    /// Takes a process's output, and spends its handle if it has exited.
    fn collect(&self, handle: Handle, process: &Process) -> Output {
        let output = process.take_output();
        if output.exit_code.is_none() {
            return Output { handle: Some(handle), ..output };
        }
        lock(&self.0.processes).remove(&handle);
        output
    }

    async fn exec(&self, mut exec: Exec) -> Result<Output> {
        let patience = exec.timeout_ms.take_if(|_| exec.background_on_timeout);
        let (handle, process) = self.start(exec, Mode::Captured)?;
        process.wait(true, patience.map(Duration::from_millis)).await;
        Ok(self.collect(handle, &process))
    }

    async fn read(&self, read: Read) -> Result<Output> {
        let process = self.process(read.handle)?;
        process.wait(read.until_exit, read.timeout_ms.map(Duration::from_millis)).await;
        Ok(self.collect(read.handle, &process))
    }

    async fn kill(&self, Kill { handle }: Kill) -> Result<Output> {
        let process = self.process(handle)?;
        process.end(family::GRACE).await;
        Ok(self.collect(handle, &process))
    }

    fn detach(&self, Detach { handle }: Detach) -> Result<()> {
        self.process(handle)?.discard_output();
        lock(&self.0.processes).remove(&handle);
        Ok(())
    }

    /// Runs a file operation off the runtime's thread, with a user's permissions.
    async fn on_files<P: Send + 'static, R: Send + 'static>(
        &self,
        user: Option<String>,
        params: P,
        operation: fn(&Path, P) -> Result<R>,
    ) -> Result<R> {
        let in_flight = self.0.file_work.clone().read_owned().await;
        let user = user.or_else(|| lock(&self.0.defaults).user.clone());
        let workdir = PathBuf::from(&lock(&self.0.defaults).workdir);
        let work = tokio::task::spawn_blocking(move || {
            let _in_flight = in_flight;
            match user {
                Some(name) => User::find(&name)?.on_this_thread(|| operation(&workdir, params))?,
                None => operation(&workdir, params),
            }
        });
        work.await.map_err(|error| Error::new(ErrorKind::Io, error))?
    }
}

impl Backend for Local {
    fn request(&self, request: Request) -> BoxFuture<'_, Result<Reply>> {
        macro_rules! on_files {
            ($params:ident, $operation:path) => {
                self.on_files($params.user.clone(), $params, $operation).await?
            };
        }
        Box::pin(async move {
            Ok(match request {
                Request::Exec(exec) => Reply::Exec(self.exec(exec).await?),
                Request::Spawn(Spawn(exec)) => Reply::Spawn(self.start(exec, Mode::Streamed)?.0),
                Request::Read(read) => Reply::Read(self.read(read).await?),
                Request::Write(Write { handle, data, close }) => {
                    Reply::Write(self.process(handle)?.write(&data, close).await?)
                }
                Request::Kill(kill) => Reply::Kill(self.kill(kill).await?),
                Request::Detach(detach) => Reply::Detach(self.detach(detach)?),
                Request::Stat(p) => Reply::Stat(on_files!(p, files::stat)),
                Request::ReadFile(p) => Reply::ReadFile(on_files!(p, files::read)),
                Request::WriteFile(p) => Reply::WriteFile(on_files!(p, files::write)),
                Request::MakeDir(p) => Reply::MakeDir(on_files!(p, files::make_dir)),
                Request::Symlink(p) => Reply::Symlink(on_files!(p, files::symlink)),
                Request::Rename(p) => Reply::Rename(on_files!(p, files::rename)),
                Request::Remove(p) => Reply::Remove(on_files!(p, files::remove)),
                Request::Walk(p) => Reply::Walk(on_files!(p, files::walk)),
                Request::Grep(p) => Reply::Grep(on_files!(p, search::grep)),
                Request::Find(p) => Reply::Find(on_files!(p, search::find)),
                Request::FindLine(p) => Reply::FindLine(on_files!(p, search::find_line)),
            })
        })
    }
}

/// Nothing here panics while it holds a lock, so poison carries no meaning.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) use names::{decode as decode_path, encode as encode_path};

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::select_all};

    use super::*;
    use crate::Environment;

    fn here() -> Environment {
        let defaults = Defaults { workdir: "/".into(), ..Defaults::default() };
        Environment::new(Local::new(defaults).unwrap())
    }

    #[tokio::test]
    async fn waiting_reads_get_output_in_the_order_that_they_came() {
        let here = here();
        let handle = here.call(Spawn(Exec::new("cat"))).await.unwrap();
        let read = || Box::pin(here.call(Read { handle, ..Read::default() }));
        let mut reads: Vec<_> = std::iter::repeat_with(read).take(20).collect();
        reads.iter_mut().for_each(|read| assert!(read.now_or_never().is_none()));
        while !reads.is_empty() {
            here.call(Write { handle, data: "x".into(), close: false }).await.unwrap();
            let (output, from_the_end, _) = select_all(reads.iter_mut().rev()).await;
            assert_eq!((&*output.unwrap().stdout.text(), from_the_end), ("x", reads.len() - 1));
            drop(reads.remove(0));
        }
    }

    #[tokio::test]
    async fn a_shell_starts_as_any_other_program_does() {
        let (here, script) = (here(), "yes | head -n 1; echo ${PIPESTATUS[0]} $0; pwd; echo $A");
        let given = Exec { env: [("A".into(), "b".into())].into(), ..Exec::default() };
        let shell = Exec { command: script.into(), ..given.clone() };
        let program = Exec { argv: ["bash", "-c", script].map(Into::into).into(), ..given };
        for exec in [shell, program] {
            assert_eq!(here.call(exec.clone()).await.unwrap().stdout.text(), "y\n141 bash\n/\nb\n");
            let lost = Exec { cwd: Some("/no/such/folder".into()), ..exec.clone() };
            assert_eq!(here.call(lost).await.unwrap_err().kind, ErrorKind::NotFound);
            let nul = Exec { env: [("A".into(), "\0".into())].into(), ..exec };
            assert_eq!(here.call(nul).await.unwrap_err().kind, ErrorKind::Invalid);
        }
    }
}
