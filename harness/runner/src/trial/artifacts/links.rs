//! Links in artifacts that lead out of them, such as a virtualenv's `bin/python`.
//!
//! They are never made on this machine. A separate verifier gets one only if it leads to the same
//! thing there as it did for the agent. Otherwise an agent could hand in a link to the expected
//! answer, and the tests would read that as its work.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use drydock_bridge::{Entry, Kind, ReadFile, Stat, Symlink};
use drydock_core::{Failure, digest};
use drydock_sandbox::{ROOT, Sandbox};
use serde::{Deserialize, Serialize};

use crate::trial::verifier::{LOGS, TESTS};

/// The most bytes that are read, in one container, to compare the files behind links.
const MAX_COMPARED_BYTES: u64 = 1 << 30;
/// The longest chain of links that is restored.
const MAX_CHAIN: usize = 8;
/// Every container has these, though not with the same content.
const ENGINE_FILES: [&str; 4] = ["/dev/null", "/etc/hostname", "/etc/hosts", "/etc/resolv.conf"];
/// Where an image keeps what is installed. Tests do not write their answers there.
const INSTALLED: [&str; 4] = ["/etc", "/lib", "/opt", "/usr"];

/// A link that the copy on this machine lacks.
#[derive(Serialize, Deserialize)]
pub struct Link {
    /// Its path in the container.
    pub path: String,
    pub target: String,
    /// The hash of the file that it led to, if it led to a file.
    pub content: Option<String>,
    /// It is an artifact itself, so a copy of that file was saved in its place.
    pub has_copy: bool,
}

/// Hashes the files that links lead to in one container, each of them once.
#[derive(Default)]
pub struct Contents {
    hashes: HashMap<String, Option<String>>,
    bytes_read: u64,
}

impl Contents {
    /// The hash of the regular file at or behind `path`, if there is one and it can be read.
    pub async fn hash(&mut self, sandbox: &Sandbox, path: &str) -> Result<Option<String>, Failure> {
        let file = resolve(sandbox, path).await?.filter(|found| found.kind == Kind::File);
        let Some(Entry { path, size, .. }) = file else { return Ok(None) };
        if let Some(known) = self.hashes.get(&path) {
            return Ok(known.clone());
        }
        let mut read =
            ReadFile { path: path.clone(), user: Some(ROOT.into()), ..ReadFile::default() };
        let mut of_chunks = String::new();
        let mut hash = None;
        while self.bytes_read.saturating_add(size.saturating_sub(read.offset)) < MAX_COMPARED_BYTES
            && let Ok(chunk) = sandbox.try_call(read.clone(), Duration::ZERO).await?
        {
            of_chunks += &digest::of_bytes(&chunk.data.0);
            read.offset += chunk.data.len() as u64;
            self.bytes_read += chunk.data.len() as u64;
            if chunk.eof || chunk.data.is_empty() {
                hash = Some(digest::of_bytes(&of_chunks));
                break;
            }
        }
        self.hashes.insert(path, hash.clone());
        Ok(hash)
    }
}

/// Makes those of `links` that are safe in `verifier`, and returns the others.
///
/// `artifacts` are the paths that hold the agent's work by now. `is_task_image` says whether the
/// verifier has the image that the agent had.
pub async fn restore<'a>(
    verifier: &Sandbox,
    mut links: Vec<&'a Link>,
    artifacts: &[&str],
    is_task_image: bool,
) -> Result<Vec<&'a Link>, Failure> {
    if links.is_empty() {
        return Ok(links);
    }
    let mut own = Vec::new();
    for artifact in artifacts {
        own.extend(resolve(verifier, artifact).await?.map(|found| found.path));
    }
    let mut judge = Judge { verifier, own, is_task_image, contents: Contents::default() };
    // A link may lead through another, which has to be there first.
    for _ in 0..MAX_CHAIN {
        let waiting = links.len();
        for link in std::mem::take(&mut links) {
            let Link { path, target, .. } = link;
            let make =
                Symlink { path: path.clone(), target: target.clone(), user: Some(ROOT.into()) };
            if !judge.allows(link).await? || verifier.try_call(make, Duration::ZERO).await?.is_err()
            {
                links.push(link);
            }
        }
        if links.len() == waiting {
            break;
        }
    }
    Ok(links)
}

struct Judge<'a> {
    verifier: &'a Sandbox,
    /// The real paths of the artifacts.
    own: Vec<String>,
    is_task_image: bool,
    contents: Contents,
}

impl Judge<'_> {
    async fn allows(&mut self, link: &Link) -> Result<bool, Failure> {
        if ENGINE_FILES.contains(&&*link.target) {
            return Ok(true);
        }
        // A path through `/proc/self` or `/dev/fd` leads somewhere else for each process.
        let is_per_process = |part| matches!(part, "self" | "thread-self" | "fd");
        if link.target.split('/').any(is_per_process) {
            return Ok(false);
        }
        let target = Path::new(&link.path).with_file_name("").join(&link.target);
        let Some(found) = resolve(self.verifier, &target.to_string_lossy()).await? else {
            return Ok(false);
        };
        let is_in = |folder: &str| Path::new(&found.path).starts_with(folder);
        Ok(match found.kind {
            _ if [TESTS, LOGS, "/proc"].into_iter().any(is_in) => false,
            _ if self.own.iter().any(|artifact| is_in(artifact)) => true,
            Kind::File => {
                link.content.is_some()
                    && self.contents.hash(self.verifier, &found.path).await? == link.content
            }
            Kind::Dir => self.is_task_image && INSTALLED.into_iter().any(is_in),
            Kind::Symlink | Kind::Other => false,
        })
    }
}

/// What `path` leads to, if anything.
async fn resolve(sandbox: &Sandbox, path: &str) -> Result<Option<Entry>, Failure> {
    let stat = Stat { user: Some(ROOT.into()), ..Stat::new(path) };
    Ok(sandbox.try_call(stat, Duration::ZERO).await?.unwrap_or_default())
}
