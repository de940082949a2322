//! Lists a folder that is too large for one [`Walk`].

use std::collections::HashSet;

use crate::{Entry, Environment, Kind, Listing, Result, Walk, WalkFrom};

/// The most walks for one listing. Only entries that are not wanted can take this many.
const MAX_WALKS: usize = 100;
/// The most bytes of names and link targets in one listing.
const MAX_NAME_BYTES: usize = 32 << 20;
/// No file name sorts before this one.
const FIRST_NAME: char = '\u{1}';

impl Environment {
    /// Lists up to `limit` entries below `folder`, as `user`, with parents first. `wanted` gets each
    /// relative path, and returns false to leave it out with all that is below it. Such entries do
    /// not count towards the limit.
    pub async fn list(
        &self,
        folder: &str,
        user: Option<&str>,
        limit: usize,
        wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Listing> {
        let walk = Walk { path: folder.into(), user: user.map(Into::into), ..Walk::default() };
        let mut from = None;
        let mut entries = Vec::new();
        let mut folders = HashSet::new();
        let mut name_bytes = 0;
        for _ in 0..MAX_WALKS {
            let page = match from.take() {
                None => self.call(walk.clone()).await?,
                Some(from) => self.call(WalkFrom { walk: walk.clone(), from }).await?,
            };
            let last = page.entries.last().map(|entry| entry.path.clone());
            for entry in page.entries {
                let Entry { path, target, .. } = &entry;
                let parent = path.trim_end_matches("/.").trim_end_matches('/').rsplit_once('/');
                if parent.is_some_and(|(parent, _)| !folders.contains(parent)) || !wanted(path) {
                    continue;
                }
                name_bytes += path.len() + target.as_ref().map_or(0, String::len);
                if entries.len() == limit || name_bytes > MAX_NAME_BYTES {
                    return Ok(Listing { entries, truncated: true });
                }
                if entry.kind == Kind::Dir {
                    folders.insert(path.clone());
                }
                entries.push(entry);
            }
            match last {
                Some(last) if page.truncated => from = Some(next_after(&last, &folders)),
                _ => return Ok(Listing { entries, truncated: page.truncated }),
            }
        }
        Ok(Listing { entries, truncated: true })
    }
}

/// Where to go on after the entry `last`: inside it if it is one of the wanted `folders`, and
/// otherwise past the first part of its path that is not.
fn next_after(last: &str, folders: &HashSet<String>) -> String {
    let mut prefixes = last.match_indices('/').map(|(end, _)| &last[..end]).chain([last]);
    match prefixes.find(|prefix| !folders.contains(*prefix)) {
        Some(passed) => format!("{passed}{FIRST_NAME}"),
        None => format!("{last}/{FIRST_NAME}"),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::BoxFuture;

    use super::*;
    use crate::{Backend, Defaults, Local, Reply, Request};

    /// This machine, where a walk gives only so many entries.
    struct ShortWalks(Local, usize);

    impl Backend for ShortWalks {
        fn request(&self, mut request: Request) -> BoxFuture<'_, Result<Reply>> {
            if let Request::Walk(walk) | Request::WalkFrom(WalkFrom { walk, .. }) = &mut request {
                walk.limit = Some(self.1);
            }
            self.0.request(request)
        }
    }

    #[tokio::test]
    async fn a_listing_is_the_same_wherever_its_walks_end() {
        let root = tempfile::tempdir().unwrap();
        let unwanted = (0..300).map(|number| format!("a/skip/{number}"));
        let wanted = ["a", "a/!", "a/skip-not", "a/z", "a/z/y", "a-b", "a.b", "b", "b/c"];
        for path in unwanted.chain(wanted.map(String::from)) {
            std::fs::create_dir_all(root.path().join(path)).unwrap();
        }
        let folder = root.path().to_str().unwrap();
        for length in 1..12 {
            let local =
                Environment::new(ShortWalks(Local::new(Defaults::default()).unwrap(), length));
            let list = |limit| local.list(folder, None, limit, &|path| path != "a/skip");
            let listing = list(wanted.len()).await.unwrap();
            assert_eq!(Vec::from_iter(listing.entries.iter().map(|entry| &entry.path)), wanted);
            assert!(!listing.truncated && list(wanted.len() - 1).await.unwrap().truncated);
        }
    }
}
