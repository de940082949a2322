//! Replaces the mounts of Harbor's log folders.
//!
//! Harbor can keep `/logs/agent` and its neighbours on the host, and then offers their paths there
//! to the Compose file. drydock keeps them in the task's container. If another service mounts one,
//! the two share a volume.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{MAIN, members_mut};

/// Each folder's name below `/logs`, and its part in the names of Harbor's variables.
const FOLDERS: [(&str, &str); 3] =
    [("agent", "AGENT_LOGS"), ("verifier", "VERIFIER_LOGS"), ("artifacts", "ARTIFACTS")];
/// Stands for the place of those folders on the host. Nothing is ever mounted from there.
const ON_HOST: &str = "/.drydock-logs/";

/// Variables such as `HOST_AGENT_LOGS_PATH` and `ENV_AGENT_LOGS_PATH`.
pub fn variables() -> impl Iterator<Item = (String, String)> {
    FOLDERS.into_iter().flat_map(|(folder, part)| {
        [
            (format!("HOST_{part}_PATH"), format!("{ON_HOST}{folder}")),
            (format!("ENV_{part}_PATH"), format!("/logs/{folder}")),
        ]
    })
}

pub fn replace_mounts(model: &mut Value) -> Result<()> {
    let mut shared = BTreeSet::new();
    for (name, service) in members_mut(&mut model["services"]) {
        let Some(Value::Array(mounts)) = service.get_mut("volumes") else { continue };
        for mount in std::mem::take(mounts) {
            let source = mount["source"].as_str().and_then(|source| source.strip_prefix(ON_HOST));
            let Some(folder) = source.map(|folder| folder.trim_end_matches('/')) else {
                mounts.push(mount);
                continue;
            };
            ensure!(
                FOLDERS.iter().any(|(known, _)| *known == folder),
                "the service {name} mounts /logs/{folder}, and only a whole log folder can be shared"
            );
            let target = mount["target"].as_str().unwrap_or_default().trim_end_matches('/');
            if name != MAIN || target != format!("/logs/{folder}") {
                mounts.push(volume_mount(folder, target, mount["read_only"] == true));
                shared.insert(folder.to_owned());
            }
        }
    }
    for folder in shared {
        // The engine's side of drydock lets every user write to a volume with this key.
        model["volumes"][volume_name(&folder)] = json!({"x-drydock-open": true});
        let mounts = &mut model["services"][MAIN]["volumes"];
        let mut list = mounts.as_array().cloned().unwrap_or_default();
        list.push(volume_mount(&folder, &format!("/logs/{folder}"), false));
        *mounts = list.into();
    }
    Ok(())
}

fn volume_name(folder: &str) -> String {
    format!("drydock-logs-{folder}")
}

fn volume_mount(folder: &str, target: &str, read_only: bool) -> Value {
    json!({
        "type": "volume", "source": volume_name(folder), "target": target, "read_only": read_only,
        "volume": {"nocopy": true},
    })
}
