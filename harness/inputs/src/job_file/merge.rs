//! Brings job files into one spelling, and lays one over another as Harbor does.

use serde_json::{Map, Number, Value};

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

/// Removes the keys whose value is null, which stands for the default. Like Harbor, it also takes `"2"`
/// and `2.0` for 2 where a number is expected.
pub fn tidy(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(table) => {
            table.retain(|_, member| !member.is_null());
            for (key, member) in
                table.iter_mut().filter(|(key, _)| !FREE_TABLES.contains(&key.as_str()))
            {
                match as_number(member).filter(|_| takes_number(key)) {
                    Some(number) => *member = number,
                    None => tidy(member),
                }
            }
        }
        _ => {}
    }
}

fn takes_number(key: &str) -> bool {
    ["n_", "max_", "override_"].iter().any(|start| key.starts_with(start))
        || key.ends_with("_multiplier")
}

fn as_number(value: &Value) -> Option<Value> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    let whole = number as i64;
    Some(if whole as f64 == number { whole.into() } else { Number::from_f64(number)?.into() })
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
