//! Turns a server's names and schemas into ones that every provider takes.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

/// The longest name that providers take.
const MAX_NAME_BYTES: usize = 64;
/// What providers refuse at the top of a tool's schema.
const REFUSED_KEYWORDS: [&str; 6] = ["$ref", "allOf", "anyOf", "oneOf", "enum", "not"];
/// How many parts of a schema are searched for properties. References can form a cycle.
const MAX_PARTS: usize = 200;

type Schema = Map<String, Value>;

/// Makes each name valid and unique. A name that is valid already has the first claim: of `a.b` and
/// `a_b`, the second stays as it is and the first becomes `a_b_2`.
pub(super) fn make_names_valid(mut names: Vec<&mut String>) {
    let clean = |name: &str, suffix: &str| {
        let mut name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        name.truncate(MAX_NAME_BYTES - suffix.len());
        name + suffix
    };
    names.sort_by_key(|name| clean(name, "") != **name);
    let mut taken = HashSet::new();
    for name in names {
        let mut candidate = clean(name, "");
        let mut number = 1;
        while !taken.insert(candidate.clone()) {
            number += 1;
            candidate = clean(name, &format!("_{number}"));
        }
        *name = candidate;
    }
}

/// Returns a schema of one object that has the properties of every alternative in `schema`, and
/// the keywords that had to be removed for that. The server still enforces them.
pub(super) fn plain_object_schema(schema: &Schema) -> (Schema, Schema) {
    let root = Value::from(schema.clone());
    let mut properties = Schema::new();
    let mut parts = vec![&root];
    for index in 0..MAX_PARTS {
        let Some(&part) = parts.get(index) else { break };
        for (name, property) in part["properties"].as_object().into_iter().flatten() {
            let known = properties.entry(name).or_insert_with(|| property.clone());
            // The alternatives disagree, as they do on the field that tells them apart.
            if known != property {
                *known = json!({"anyOf": [known, property]});
            }
        }
        let lists = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| part[key].as_array());
        let target = part["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
        for next in lists.flatten().chain(target) {
            if !parts.contains(&next) {
                parts.push(next);
            }
        }
    }
    let mut plain = schema.clone();
    let removed = REFUSED_KEYWORDS.iter().filter_map(|key| plain.remove_entry(*key)).collect();
    plain.insert("type".into(), "object".into());
    plain.insert("properties".into(), properties.into());
    (plain, removed)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn names_end_up_valid_and_unique(given in prop::collection::vec("(x{62})?[a._é2]{1,4}", 1..30)) {
            let mut names = given.clone();
            make_names_valid(names.iter_mut().collect());
            prop_assert_eq!(HashSet::<&String>::from_iter(&names).len(), names.len());
            for name in &names {
                prop_assert!(name.len() <= 64 && !name.contains(['.', 'é']));
            }
        }
    }

    #[test]
    fn alternatives_become_one_object() {
        let schema = json!({
            "oneOf": [{"$ref": "#/$defs/a"}, {"properties": {"kind": {"const": "b"}}}, {"$ref": "#"}],
            "$defs": {"a": {"properties": {"kind": {"const": "a"}, "size": {"type": "integer"}}}},
        });
        let (plain, removed) = plain_object_schema(schema.as_object().unwrap());
        let kind = json!({"anyOf": [{"const": "b"}, {"const": "a"}]});
        let properties = json!({"kind": kind, "size": {"type": "integer"}});
        let expected =
            json!({"type": "object", "properties": properties, "$defs": schema["$defs"]});
        assert_eq!((json!(plain), json!(removed)), (expected, json!({"oneOf": schema["oneOf"]})));
    }
}
