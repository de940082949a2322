//! The labels by which drydock finds what it has made.

use std::collections::HashMap;

use crate::engine::owner;

/// Marks a volume that holds a guest.
pub const GUEST_VOLUME: &str = "drydock";
/// Marks a container or a network with the machine and process id of the drydock that made it.
pub const OWNER: &str = "drydock.owner";
/// Compose marks all that it makes with the project's name.
pub const PROJECT: &str = "com.docker.compose.project";
/// Compose marks a container with its service's name.
pub const SERVICE: &str = "com.docker.compose.service";
/// Marks a network with the block of addresses that its subnet was taken from.
pub const BLOCK: &str = "drydock.block";

/// The labels for a container or a network that this process makes.
pub fn owned() -> HashMap<String, String> {
    HashMap::from([(OWNER.to_owned(), owner::this_process())])
}

/// The filter that lists only what has `label`, which is `KEY` or `KEY=VALUE`.
pub fn filter(label: &str) -> Option<HashMap<String, Vec<String>>> {
    Some(HashMap::from([("label".to_owned(), vec![label.to_owned()])]))
}
