//! The tests that lie in a task's project. A verifier that has no assertions of its own may run those.

use std::path::Path;
use std::time::Duration;

use drydock_bridge::{Entry, Kind, ReadFile, Walk};
use drydock_core::Failure;
use drydock_inputs::task::Step;
use drydock_sandbox::{ROOT, Sandbox};

use super::altered_tests::{AlteredTests, Files, MAX_FILE_BYTES, is_source};
use super::mentions::Mentions;
use super::selection::{PACKAGE_FOLDERS, is_test};

const MAX_FILES: usize = 200;

/// Reads them from a container in which no agent has worked yet.
pub async fn read(steps: &[Step], sandbox: &Sandbox) -> Result<Files, Failure> {
    let mut files = Files::new();
    let mut shared = steps.iter().filter(|step| step.separate.is_none());
    let step = shared.find(|step| !AlteredTests::of(step, &files).has_assertions());
    let Some(step) = step.filter(|_| sandbox.workdir != "/") else { return Ok(files) };
    let user = || Some(ROOT.to_owned());
    let skip = PACKAGE_FOLDERS.into_iter().chain([".git"]).map(String::from).collect();
    let walk = Walk { path: sandbox.workdir.clone(), skip, user: user(), ..Walk::default() };
    let Ok(listing) = sandbox.try_call(walk, Duration::ZERO).await? else { return Ok(files) };
    let is_wanted = |entry: &Entry| {
        let is_source = entry.kind == Kind::File && is_source(&entry.path);
        is_source && entry.size <= MAX_FILE_BYTES && is_test(Path::new(&entry.path))
    };
    let mut tests = Vec::from_iter(listing.entries.into_iter().filter(is_wanted));
    let mentions = Mentions::of(step, &files);
    tests.sort_by_cached_key(|entry| !mentions.tests_have(&entry.path));
    for entry in tests.iter().take(MAX_FILES) {
        let path = format!("{}/{}", sandbox.workdir, entry.path);
        let read = ReadFile { path: path.clone(), user: user(), ..ReadFile::default() };
        if let Ok(content) = sandbox.try_call(read, Duration::ZERO).await? {
            files.extend(String::from_utf8(content.data.0).ok().map(|text| (path, text)));
        }
    }
    Ok(files)
}
