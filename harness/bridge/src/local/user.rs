//! Looks up users in the syntax of `docker run --user`, and acts as them. `/etc/passwd` is read
//! directly, since a static program cannot load the system's name service.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::files;
use super::lock::lock;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct User {
    pub(super) uid: u32,
    pub(super) gid: u32,
    groups: Vec<u32>,
    pub(super) home: String,
}

impl User {
    /// Looks up `name`, `uid`, `name:group` or `uid:gid`.
    pub(super) fn find(spec: &str) -> Result<Self> {
        static PASSWD: CachedFile = CachedFile(Mutex::new(None));
        static GROUP: CachedFile = CachedFile(Mutex::new(None));
        let now = SystemTime::now();
        let passwd = PASSWD.read(Path::new("/etc/passwd"), now);
        Self::find_in(spec, &passwd, &GROUP.read(Path::new("/etc/group"), now))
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
        let supplementary = rows(group, 4)
            .filter(|row| group_name.is_none() && row[3].split(',').any(|m| Some(m) == field(0)))
            .filter_map(|row| row[2].parse().ok());
        let groups = std::iter::once(gid).chain(supplementary).collect();
        Ok(Self { uid, gid, groups, home: field(5).unwrap_or("/").to_owned() })
    }

    pub(super) fn is_current(&self) -> bool {
        use rustix::process::{getegid, geteuid};
        (self.uid, self.gid) == (geteuid().as_raw(), getegid().as_raw())
    }

    /// Switches the calling process to this user permanently. Safe between fork and exec.
    #[expect(unsafe_code)]
    pub(super) fn switch_to(&self) -> io::Result<()> {
        // SAFETY: the pointer and length describe `groups`; the other calls take plain numbers.
        let done = unsafe {
            libc::setgroups(self.groups.len() as _, self.groups.as_ptr()) == 0
                && libc::setgid(self.gid) == 0
                && libc::setuid(self.uid) == 0
        };
        if done { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// Runs `work` with this user's file permissions, leaving other threads as they are.
    pub(super) fn impersonate<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        if self.is_current() {
            return Ok(work());
        }
        self.with_file_ids(work).map_err(|error| Error::io("changing user", &error))
    }

    #[cfg(target_os = "linux")]
    fn with_file_ids<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        use rustix::process;
        use rustix::thread::set_thread_groups;
        let own_ids = (process::geteuid().as_raw(), process::getegid().as_raw());
        let own_groups = process::getgroups()?;
        let groups = self.groups.iter().copied().map(process::Gid::from_raw_unchecked);
        set_thread_groups(&groups.collect::<Vec<_>>())?;
        let outcome = set_file_ids((self.uid, self.gid)).map(|()| work());
        set_file_ids(own_ids)?;
        set_thread_groups(&own_groups)?;
        outcome
    }

    #[cfg(not(target_os = "linux"))]
    fn with_file_ids<T>(&self, _work: impl FnOnce() -> T) -> io::Result<T> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Sets the user and the group with which the calling thread uses files.
#[cfg(target_os = "linux")]
#[expect(unsafe_code)]
fn set_file_ids((uid, gid): (u32, u32)) -> io::Result<()> {
    use rustix::process::{self, Gid, Uid};
    use rustix::thread::{set_thread_res_gid, set_thread_res_uid};
    // SAFETY: the calls take plain numbers and affect the calling thread alone.
    let now = unsafe {
        libc::setfsgid(gid);
        libc::setfsuid(uid);
        // They report no failure, but each returns the id that the thread had.
        (libc::setfsuid(uid) as u32, libc::setfsgid(gid) as u32)
    };
    if now != (uid, gid) {
        // gVisor has only the effective ids. Changing the group takes the real user's privileges.
        set_thread_res_uid(None, process::getuid(), None)?;
        set_thread_res_gid(None, Gid::from_raw_unchecked(gid), None)?;
        set_thread_res_uid(None, Uid::from_raw_unchecked(uid), None)?;
    }
    // Changing ids resets the dumpable flag to the machine's default. Turn it off again.
    Ok(process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?)
}

/// A file that changed more recently than this is not cached. File times are coarse, so it could
/// change again without its times changing.
const MIN_AGE_TO_CACHE: Duration = Duration::from_secs(2);

/// The text of a file, cached until the file changes. Every operation reads both `/etc/passwd` and
/// `/etc/group`, and opening a file is slow on some container filesystems.
struct CachedFile(Mutex<Option<(FileVersion, Arc<str>)>>);

/// A file's inode, length, and times of modification and change.
type FileVersion = (u64, u64, i64, Duration);

impl CachedFile {
    /// Reads at most 1 MiB. A file that is missing or is not a regular file reads as empty.
    fn read(&self, path: &Path, now: SystemTime) -> Arc<str> {
        let version = path.metadata().ok().and_then(|file| {
            let changed = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
            let age = now.duration_since(UNIX_EPOCH).ok()?.checked_sub(changed)?;
            (age > MIN_AGE_TO_CACHE).then_some((file.ino(), file.len(), file.mtime(), changed))
        });
        if let Some((cached, text)) = &*lock(&self.0)
            && Some(*cached) == version
        {
            return text.clone();
        }
        let mut bytes = Vec::new();
        let read = files::open_regular(path, std::fs::File::options().read(true))
            .and_then(|file| file.take(1 << 20).read_to_end(&mut bytes));
        let text: Arc<str> = String::from_utf8_lossy(&bytes).into();
        *lock(&self.0) = version.filter(|_| read.is_ok()).map(|version| (version, text.clone()));
        text
    }
}

/// The colon-separated rows that have at least `fields` fields. A row of `/etc/passwd` starts
/// `name:password:uid:gid:comment:home`, and a row of `/etc/group` is `name:password:gid:members`.
fn rows(table: &str, fields: usize) -> impl Iterator<Item = Vec<&str>> {
    let rows = table.lines().map(|line| line.split(':').collect::<Vec<_>>());
    rows.filter(move |row| row.len() >= fields)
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
    fn a_cached_file_is_read_again_once_it_has_changed() {
        let cache = CachedFile(Mutex::new(None));
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |now| cache.read(file.path(), now);
        for text in ["one", "two"] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(&*read(SystemTime::now()), text);
        }
        let later = SystemTime::now() + 2 * MIN_AGE_TO_CACHE;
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
