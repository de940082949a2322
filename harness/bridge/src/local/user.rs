//! Users as a container engine names them. `/etc/passwd` is read directly, since a static program
//! has no name service.

use std::{
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use super::{files, lock};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct User {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    pub(super) home: String,
}

impl User {
    /// Looks up `name`, `uid`, `name:group` or `uid:gid`.
    pub(super) fn find(spec: &str) -> Result<Self> {
        static PASSWD: Table = Table::new();
        static GROUP: Table = Table::new();
        let (passwd, group, now) =
            (Path::new("/etc/passwd"), Path::new("/etc/group"), SystemTime::now());
        Self::find_in(spec, &PASSWD.read(passwd, now), &GROUP.read(group, now))
    }

    fn find_in(spec: &str, passwd: &str, group: &str) -> Result<Self> {
        let unknown = |what, name| {
            Error::new(ErrorKind::NotFound, format_args!("there is no {what} named {name:?}"))
        };
        let (name, group_name) = spec.split_once(':').map_or((spec, None), |(u, g)| (u, Some(g)));
        let number = if name == "root" { Some(0) } else { name.parse().ok() };
        let account = rows(passwd, 6).find(|row| match number {
            Some(uid) => row[2].parse() == Ok(uid),
            None => row[0] == name,
        });
        let field = |index: usize| account.as_ref().map(|row| row[index]);
        let uid = number.or_else(|| field(2)?.parse().ok()).ok_or_else(|| unknown("user", name))?;
        let gid = match group_name {
            None => field(3).and_then(|gid| gid.parse().ok()).unwrap_or(0),
            Some(name) => (name.parse().ok())
                .or_else(|| rows(group, 4).find(|row| row[0] == name)?[2].parse().ok())
                .ok_or_else(|| unknown("group", name))?,
        };
        let joined = rows(group, 4)
            .filter(|row| group_name.is_none() && row[3].split(',').any(|m| Some(m) == field(0)))
            .filter_map(|row| row[2].parse().ok());
        let groups = std::iter::once(gid).chain(joined).collect();
        Ok(Self { uid, gid, groups, home: field(5).unwrap_or("/").to_owned() })
    }

    pub(super) fn is_current(&self) -> bool {
        use rustix::process::{getegid, geteuid};
        (self.uid, self.gid) == (geteuid().as_raw(), getegid().as_raw())
    }

    /// Becomes this user for good. Safe between fork and exec.
    #[expect(unsafe_code)]
    pub(super) fn assume(&self) -> io::Result<()> {
        // SAFETY: the pointer and length describe `groups`; the other calls take plain numbers.
        let done = unsafe {
            libc::setgroups(self.groups.len() as _, self.groups.as_ptr()) == 0
                && libc::setgid(self.gid) == 0
                && libc::setuid(self.uid) == 0
        };
        if done { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// Runs `work` with this user's file permissions, leaving other threads as they are.
    pub(super) fn on_this_thread<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        if self.is_current() {
            return Ok(work());
        }
        self.borrow_ids(work).map_err(|error| Error::io("changing user", &error))
    }

    #[cfg(target_os = "linux")]
    #[expect(unsafe_code)]
    fn borrow_ids<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        use rustix::{process, thread::set_thread_groups};
        let set_ids = |uid, gid| {
            // SAFETY: both calls take plain numbers and affect the calling thread alone.
            unsafe { (libc::setfsgid(gid), libc::setfsuid(uid)) };
            // A change of ids resets this flag to the machine's default.
            process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)
        };
        let own_groups = process::getgroups()?;
        let groups: Vec<_> =
            self.groups.iter().map(|gid| process::Gid::from_raw_unchecked(*gid)).collect();
        set_thread_groups(&groups)?;
        set_ids(self.uid, self.gid)?;
        let outcome = work();
        set_ids(process::geteuid().as_raw(), process::getegid().as_raw())?;
        set_thread_groups(&own_groups)?;
        Ok(outcome)
    }

    #[cfg(not(target_os = "linux"))]
    fn borrow_ids<T>(&self, _work: impl FnOnce() -> T) -> io::Result<T> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// A file that changed more recently could change again and keep its times, which are coarse.
const SETTLED: Duration = Duration::from_secs(2);

/// The text of a file, kept until the file changes, since opening one is slow on some of the
/// engines' filesystems and every operation needs two.
struct Table(Mutex<Option<(Stamp, Arc<str>)>>);

/// A file's inode, length, and times of modification and change.
type Stamp = (u64, u64, i64, Duration);

impl Table {
    const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// A table that is missing, huge or not a regular file has no more rows than can be read safely.
    fn read(&self, path: &Path, now: SystemTime) -> Arc<str> {
        let stamp = path.metadata().ok().and_then(|file| {
            let changed = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
            let age = now.duration_since(UNIX_EPOCH).ok()?.checked_sub(changed)?;
            (age > SETTLED).then_some((file.ino(), file.len(), file.mtime(), changed))
        });
        if let Some((kept, text)) = &*lock(&self.0)
            && Some(*kept) == stamp
        {
            return text.clone();
        }
        let mut bytes = Vec::new();
        let read = files::open_regular(path, std::fs::File::options().read(true))
            .and_then(|file| file.take(1 << 20).read_to_end(&mut bytes));
        let text: Arc<str> = String::from_utf8_lossy(&bytes).into();
        *lock(&self.0) = stamp.filter(|_| read.is_ok()).map(|stamp| (stamp, text.clone()));
        text
    }
}

fn rows(table: &str, fields: usize) -> impl Iterator<Item = Vec<&str>> {
    table
        .lines()
        .map(|line| line.split(':').collect::<Vec<_>>())
        .filter(move |row| row.len() >= fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(spec: &str) -> Result<(u32, u32, Vec<u32>, String)> {
        let passwd = "broken\nroot:x:0:0::/root:/bin/sh\napp:x:1000:100::/home/app:/bin/sh\n";
        let user = User::find_in(spec, passwd, "users:x:100:\naudio:x:29:other,app\n")?;
        Ok((user.uid, user.gid, user.groups, user.home))
    }

    #[test]
    fn names_and_numbers_resolve_as_in_docker() {
        assert_eq!(find("app"), Ok((1000, 100, vec![100, 29], "/home/app".into())));
        assert_eq!(find("1000"), find("app"));
        assert_eq!(find("app:audio"), Ok((1000, 29, vec![29], "/home/app".into())));
        assert_eq!(find("77:88"), Ok((77, 88, vec![88], "/".into())));
        assert_eq!(find("ghost").unwrap_err().message, "there is no user named \"ghost\"");
    }

    #[test]
    fn a_table_is_read_again_once_it_has_changed() {
        let (table, file) = (Table::new(), tempfile::NamedTempFile::new().unwrap());
        let read = |now| table.read(file.path(), now);
        for text in ["one", "two"] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(&*read(SystemTime::now()), text);
        }
        let later = SystemTime::now() + 2 * SETTLED;
        assert!(Arc::ptr_eq(&read(later), &read(later)));
        std::fs::write(&file, "three").unwrap();
        assert_eq!(&*read(later), "three");
        std::fs::remove_file(&file).unwrap();
        assert_eq!(&*read(later), "");
    }

    #[test]
    fn root_exists_without_a_passwd_file() {
        assert_eq!(User::find_in("root", "", "").unwrap().uid, 0);
    }
}
