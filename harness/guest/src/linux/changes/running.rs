//! Finds the processes and the listening sockets that are new, whoever started them.

use std::collections::BTreeSet;
use std::fs;

use drydock_guest::Running;
use rustix::process::Pid;

use super::super::leftovers::{MAX_DESCRIBED, command_line};
use super::super::pause::search_completely;

/// For each table of sockets: the column and the value that mean listening, and the inode's column.
const SOCKET_TABLES: [(&str, usize, &str, usize); 5] = [
    ("/proc/net/tcp", 3, "0A", 9),
    ("/proc/net/tcp6", 3, "0A", 9),
    ("/proc/net/udp", 3, "07", 9),
    ("/proc/net/udp6", 3, "07", 9),
    ("/proc/net/unix", 3, "00010000", 6),
];

/// What is running at one moment.
pub struct Activity {
    /// The id and the start time of each process.
    processes: BTreeSet<(i32, String)>,
    sockets: BTreeSet<String>,
}

impl Activity {
    pub fn now() -> Self {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let processes: BTreeSet<_> = entries.filter_map(|entry| process(&entry)).collect();
        // Reading the tables takes milliseconds, and the guest's own sockets do not count.
        let sockets = if processes.len() > 1 { listening_sockets() } else { BTreeSet::new() };
        Self { processes, sockets }
    }

    pub fn started_since(&self) -> Running {
        search_completely(|| {
            let now = Self::now();
            let new = now.processes.difference(&self.processes).take(MAX_DESCRIBED);
            let processes: Vec<_> =
                new.filter_map(|(id, _)| Pid::from_raw(*id)).map(command_line).collect();
            let has_service = !processes.is_empty() && !now.sockets.is_subset(&self.sockets);
            Running { processes, has_service }
        })
    }
}

fn process(entry: &fs::DirEntry) -> Option<(i32, String)> {
    let id = entry.file_name().to_str()?.parse().ok()?;
    let stat = fs::read(entry.path().join("stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let fields = Vec::from_iter(after_name.split_whitespace());
    let (state, threads, started) = (*fields.first()?, *fields.get(17)?, *fields.get(19)?);
    // A process whose first thread has exited looks dead while its others run.
    (state != "Z" || threads != "1").then(|| (id, started.to_owned()))
}

fn listening_sockets() -> BTreeSet<String> {
    let mut inodes = BTreeSet::new();
    for (table, column, listening, inode) in SOCKET_TABLES {
        for line in String::from_utf8_lossy(&fs::read(table).unwrap_or_default()).lines() {
            let fields = Vec::from_iter(line.split_whitespace());
            if fields.get(column) == Some(&listening) {
                inodes.extend(fields.get(inode).map(|inode| (*inode).to_owned()));
            }
        }
    }
    inodes
}
