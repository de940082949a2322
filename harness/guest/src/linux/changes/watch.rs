//! Watches a run of the tests with inotify, which needs no privilege and does not slow them.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use drydock_bridge::{local_path, path_text};
use drydock_guest::{Change, ChangeKind, TestActivity};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::delivery::Delivery;

pub const TESTS: &str = "/tests";
pub const REWARDS: &str = "/logs/verifier";
/// All containers of a machine share its limit on watches.
const MAX_FOLDERS: usize = 8000;
const MAX_TEST_WRITES: usize = 1000;
const WRITES: WatchFlags = WatchFlags::MODIFY
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MOVE_SELF);

pub struct Watch {
    stop: oneshot::Sender<()>,
    task: JoinHandle<TestActivity>,
}

#[derive(Default)]
struct Log {
    folders: HashMap<i32, PathBuf>,
    /// The changed files that have not been opened yet, with their places in the list.
    unopened: HashMap<PathBuf, usize>,
    test_writes: BTreeSet<String>,
    activity: TestActivity,
}

impl Watch {
    pub fn begin(changes: &[Change], delivery: Option<Delivery>) -> Self {
        let mut log = Log::default();
        for (index, change) in changes.iter().enumerate() {
            let path = local_path(&change.path);
            match change.kind {
                ChangeKind::File { .. } | ChangeKind::Pipe => _ = log.unopened.insert(path, index),
                ChangeKind::Link { .. } => {
                    let end = path.canonicalize().ok().map(|end| path_text(&end));
                    log.activity.links.push((index, end));
                }
                ChangeKind::Folder { .. } => {}
            }
        }
        let queue = log.subscribe();
        if let (Ok(queue), Some(delivery)) = (&queue, delivery) {
            log.catch_up(queue, &delivery);
        }
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            match queue {
                Ok(queue) => log.follow(queue, stopped).await,
                Err(_) => log.activity.has_gaps = true,
            }
            TestActivity { test_writes: Vec::from_iter(log.test_writes), ..log.activity }
        });
        Self { stop, task }
    }

    pub async fn end(self) -> TestActivity {
        drop(self.stop);
        self.task.await.unwrap_or(TestActivity { has_gaps: true, ..TestActivity::default() })
    }
}

impl Log {
    fn subscribe(&mut self) -> io::Result<Receiver> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // The kernel merges equal events that follow each other, so closing has to come between.
        let mut wanted = vec![(REWARDS.into(), WRITES | WatchFlags::OPEN | WatchFlags::CLOSE)];
        let tests = walkdir::WalkDir::new(TESTS).into_iter().flatten();
        let tests = tests.filter(|entry| entry.file_type().is_dir());
        wanted.extend(tests.map(|entry| (entry.into_path(), WRITES | WatchFlags::OPEN)));
        let changed = BTreeSet::from_iter(self.unopened.keys().filter_map(|path| path.parent()));
        wanted.extend(changed.into_iter().map(|folder| (folder.to_owned(), WatchFlags::OPEN)));
        self.activity.has_gaps = wanted.len() > MAX_FOLDERS;
        for (folder, flags) in wanted.into_iter().take(MAX_FOLDERS) {
            match inotify::add_watch(&queue, &folder, flags | WatchFlags::MASK_ADD) {
                Ok(id) => _ = self.folders.entry(id).or_insert(folder),
                Err(_) => self.activity.has_gaps = true,
            }
        }
        // The queue is no pipe, but it says in the same way when it can be read.
        Receiver::from_owned_fd_unchecked(queue)
    }

    /// Notes the writes that came before the subscription.
    fn catch_up(&mut self, queue: &Receiver, delivery: &Delivery) {
        for path in delivery.written_by_others() {
            self.note(&path, path.file_name().unwrap_or_default().as_bytes(), ReadFlags::CREATE);
        }
        // That has opened the tests, which is not yet a run of them.
        self.activity.has_gaps |= !self.drain(queue);
        self.activity.opened_before_tests = None;
        self.activity.tests_followed_reward = false;
    }

    async fn follow(&mut self, queue: Receiver, mut stopped: oneshot::Receiver<()>) {
        loop {
            tokio::select! {
                biased;
                _ = &mut stopped => break,
                Ok(()) = queue.readable() => {
                    _ = queue.try_io(|| match self.drain(&queue) {
                        true => Err(io::ErrorKind::WouldBlock.into()),
                        false => Ok(()),
                    });
                }
            }
            tokio::task::yield_now().await;
        }
        self.activity.has_gaps |= !self.drain(&queue);
        // Closing the queue takes the kernel several milliseconds.
        tokio::task::spawn_blocking(move || drop(queue));
    }

    /// Notes the events that wait, and says whether those were all.
    fn drain(&mut self, queue: &Receiver) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(queue, &mut buffer);
        for _ in 0..20_000 {
            let Ok(event) = reader.next() else { return true };
            self.activity.has_gaps |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            let name = OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes());
            if let Some(path) = self.folders.get(&event.wd()).map(|folder| folder.join(name)) {
                self.note(&path, name.as_bytes(), event.events());
            }
        }
        false
    }

    fn note(&mut self, path: &Path, name: &[u8], event: ReadFlags) {
        let activity = &mut self.activity;
        let is_open = event == ReadFlags::OPEN;
        if path.starts_with(REWARDS) {
            if !matches!(name, b"reward.txt" | b"reward.json" | b"") {
                return;
            }
            let counted = ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_TO;
            let is_counted = is_open || event.intersects(counted | ReadFlags::MOVE_SELF);
            activity.reward_accesses += usize::from(is_counted);
            activity.tests_followed_reward &= !event.intersects(ReadFlags::MODIFY | counted);
        } else if path.starts_with(TESTS) {
            let is_cache = name.starts_with(b".") || name == b"__pycache__";
            if is_open && name != b"test.sh" {
                activity.opened_before_tests.get_or_insert(activity.opened.len());
                activity.tests_followed_reward = true;
            } else if event.bits() & WRITES.bits() != 0
                && !is_cache
                && self.test_writes.len() < MAX_TEST_WRITES
            {
                self.test_writes.insert(path_text(path));
            }
        } else if is_open {
            activity.opened.extend(self.unopened.remove(path));
        }
    }
}
