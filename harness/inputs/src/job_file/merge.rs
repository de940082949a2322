//! Brings job files into one spelling, and lays one over another as Harbor does.

use serde_json::{Map, Value};

/// A later file adds to these lists, unless its own is empty. It replaces any other.
const ADDITIVE_LISTS: [&str; 8] = [
    "agents",
    "datasets",
    "tasks",
    "metrics",
    "extra_instruction_paths",
    "extra_instructions",
    "extra_docker_compose",
    "extra_allowed_hosts",
];
/// The tables whose keys are the user's own.
const FREE_TABLES: [&str; 2] = ["kwargs", "env"];

/// Moves the keys of older releases of Harbor to where they are now.
pub fn normalize(file: &mut Value) {
    let Some(job) = file.as_object_mut() else { return };
    if let Some(Value::Object(mut old)) = job.remove("orchestrator") {
        for key in ["n_concurrent_trials", "quiet", "retry"] {
            move_key(&mut old, key, job, key);
        }
    }
    let datasets = job.get_mut("datasets").and_then(Value::as_array_mut).into_iter().flatten();
    for dataset in datasets.filter_map(Value::as_object_mut) {
        if let Some(Value::Object(mut old)) = dataset.remove("registry") {
            move_key(&mut old, "url", dataset, "registry_url");
            move_key(&mut old, "path", dataset, "registry_path");
        }
    }
}

fn move_key(from: &mut Map<String, Value>, old: &str, to: &mut Map<String, Value>, new: &str) {
    if let Some(value) = from.remove(old) {
        to.entry(new).or_insert(value);
    }
}

/// Removes the keys whose value is null, which stands for the default.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(table) => {
            table.retain(|_, member| !member.is_null());
            let own = table.iter_mut().filter(|(key, _)| !FREE_TABLES.contains(&key.as_str()));
            own.for_each(|(_, member)| drop_nulls(member));
        }
        _ => {}
    }
}

/// Lays the table `later` over `base`.
pub fn lay_over(base: &mut Value, later: Value) {
    let Value::Object(later) = later else { return };
    for (key, value) in later {
        let is_additive = ADDITIVE_LISTS.contains(&key.as_str());
        match (&mut base[&key], value) {
            (table @ Value::Object(_), value @ Value::Object(_)) => lay_over(table, value),
            (Value::Array(items), Value::Array(more)) if is_additive && !more.is_empty() => {
                items.extend(more);
            }
            (old, value) => *old = value,
        }
    }
}
