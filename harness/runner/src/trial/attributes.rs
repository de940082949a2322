//! Gives files that came back from this machine the modes and times that they had in a container.

use std::time::Duration;

use drydock_bridge::{Entry, SetAttributes};
use drydock_core::{Failure, OrLog};
use drydock_inputs::task::Step;
use drydock_sandbox::{ROOT, Sandbox};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

/// The permission bits that are kept. With set-user-ID, an agent's program would run as root even
/// under tests that drop their privileges to run it.
const KEPT_BITS: u32 = 0o1777;
const CALLS_AT_ONCE: usize = 32;

/// What a copy on this machine does not keep of a file or folder.
#[derive(Serialize, Deserialize)]
pub struct Attributes {
    /// Its path in the container.
    pub path: String,
    pub mode: u32,
    pub modified_ns: i64,
}

impl Attributes {
    /// The attributes of an entry that was found at or below `root`.
    pub fn of(root: &str, entry: &Entry) -> Self {
        Self { path: path_of(root, entry), mode: entry.mode, modified_ns: entry.modified_ns }
    }
}

/// The path in the container of an entry that was found at or below `root`.
pub fn path_of(root: &str, entry: &Entry) -> String {
    if entry.path.is_empty() { root.to_owned() } else { format!("{root}/{}", entry.path) }
}

/// The user that runs a step's tests in `sandbox`, unless that is root.
pub fn unprivileged_verifier<'a>(step: &'a Step, sandbox: &'a Sandbox) -> Option<&'a str> {
    let user = step.verifier.user.as_ref().unwrap_or(&sandbox.user);
    (!matches!(user.split(':').next(), Some(ROOT | "0"))).then_some(user)
}

/// Applies `attributes`, and gives the files to the tests' user, so that it can read private ones.
/// A file for which the container refuses this stays readable to all.
pub async fn apply(
    sandbox: &Sandbox,
    step: &Step,
    attributes: &[Attributes],
) -> Result<(), Failure> {
    let owner = unprivileged_verifier(step, sandbox);
    for some in attributes.chunks(CALLS_AT_ONCE) {
        let mut calls = Vec::new();
        for Attributes { path, mode, modified_ns } in some {
            let set = SetAttributes {
                path: path.clone(),
                owner: owner.map(str::to_owned),
                modified_ns: Some(*modified_ns),
                mode: Some(mode & KEPT_BITS),
                user: Some(ROOT.into()),
            };
            calls.push(sandbox.try_call(set, Duration::ZERO));
        }
        for answer in try_join_all(calls).await? {
            answer.or_log("restoring a file's attributes");
        }
    }
    Ok(())
}
