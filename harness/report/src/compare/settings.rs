//! How the agents and the settings of two jobs differ.

use std::collections::{BTreeMap, BTreeSet};

use drydock_core::Plan;
use serde::Serialize;
use serde_json::{Value, json};

use crate::sheet::Sheet;

/// All that an agent ran with, under names such as `model.effort`. What is not set is left out.
pub type Setup = BTreeMap<String, Value>;

#[derive(Serialize)]
pub struct SettingDifference {
    name: String,
    a: Value,
    b: Value,
}

/// The set-up of the entry at index `entry`.
pub fn of(plan: &Plan, entry: usize) -> Setup {
    let own = &plan.entries[entry];
    let mut agent = json!(own.agent);
    // Where the code lay does not matter, since its hash says what it was.
    agent["source"].take();
    agent["name"] = json!(own.name);
    agent["code"] = json!(format!("{:.12}", own.hash));
    let mut all = json!(plan.settings_of(entry));
    all["agent"] = agent;
    all["attempts"] = json!(plan.attempts);
    all["engine"] = json!(plan.cluster);
    all["replay"] = json!(plan.replay_of.as_ref().map(|job| job.to_string_lossy()));
    let mut setup = Setup::new();
    flatten("", all, &mut setup);
    setup
}

fn flatten(name: &str, value: Value, setup: &mut Setup) {
    match value {
        Value::Object(members) => {
            for (key, member) in members {
                flatten(format!("{name}.{key}").trim_start_matches('.'), member, setup);
            }
        }
        Value::Null => {}
        Value::Array(items) if items.is_empty() => {}
        value => _ = setup.insert(name.to_owned(), value),
    }
}

pub fn differences(a: &Setup, b: &Setup) -> Vec<SettingDifference> {
    let names: BTreeSet<_> = a.keys().chain(b.keys()).collect();
    let difference = |name: &String| {
        let [a, b] = [a, b].map(|setup| setup.get(name).cloned().unwrap_or_default());
        (a != b).then(|| SettingDifference { name: name.clone(), a, b })
    };
    names.into_iter().filter_map(difference).collect()
}

pub fn sheet(differences: &[SettingDifference]) -> Sheet {
    let shown = |value: &Value| match value {
        Value::Null => Some("-".to_owned()),
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    };
    Sheet::default()
        .text("setting", differences, |it| Some(it.name.clone()))
        .text("A", differences, |it| shown(&it.a))
        .text("B", differences, |it| shown(&it.b))
}
