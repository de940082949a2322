//! The numbers that a verifier writes, and how its two files are read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::mean;
use crate::{secret, text};

/// The key of the number in `reward.txt`, and the key that `reward.json` is scored by if it has it.
pub const REWARD: &str = "reward";

/// What one run of the tests wrote. Every number is finite.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rewards {
    /// The keys of `reward.json` or, without that file, `reward.txt` under the key `reward`.
    #[serde(rename = "rewards")]
    pub named: BTreeMap<String, f64>,
    /// The number in `reward.txt`, if the tests wrote both files.
    #[serde(rename = "reward_txt", default, skip_serializing_if = "Option::is_none")]
    pub text: Option<f64>,
}

impl Rewards {
    /// Reads the contents of `reward.json` and `reward.txt`. The error names the file. Returns
    /// `None` if there is neither.
    ///
    /// As in Harbor, a broken `reward.json` is an error whatever `reward.txt` holds, and a broken
    /// `reward.txt` does not matter beside a sound `reward.json`.
    pub fn from_files(json: Option<&[u8]>, text: Option<&[u8]>) -> Option<Result<Self, String>> {
        let text = text.map(|text| parse_text(text).map_err(|fault| format!("reward.txt {fault}")));
        let text_alone = |text: Result<f64, String>| Ok(Self { named: single(text?), text: None });
        Some(match json.map(parse_json) {
            None => text_alone(text?),
            Some(Err(fault)) => Err(format!("reward.json {fault}")),
            Some(Ok(named)) if named.is_empty() => {
                text_alone(text.unwrap_or(Err("reward.json holds no reward".to_owned())))
            }
            Some(Ok(named)) => Ok(Self { named, text: text.and_then(Result::ok) }),
        })
    }

    /// The mean of each key over `steps`, as Harbor reports it. A step that lacks a key counts as 0
    /// for it. Returns `None` if there are no steps.
    pub fn mean_of(steps: &[Self]) -> Option<Self> {
        if let [only] = steps {
            return Some(only.clone());
        }
        let mean_of = |name| mean(steps.iter().map(|step| *step.named.get(name).unwrap_or(&0.0)));
        let names = steps.iter().flat_map(|step| step.named.keys());
        let named = names.map(|name| (name.clone(), mean_of(name))).collect();
        (!steps.is_empty()).then_some(Self { named, text: None })
    }

    /// Whether each key is at least as high as its threshold. If there is no key `reward`, the
    /// step's own `reward` stands in for it.
    pub fn reach(&self, thresholds: &BTreeMap<String, f64>, reward: Option<f64>) -> bool {
        let value = |name: &str| self.get(name).or(reward.filter(|_| name == REWARD));
        thresholds.iter().all(|(name, least)| value(name) >= Some(*least))
    }

    pub(super) fn get(&self, key: &str) -> Option<f64> {
        self.named.get(key).copied()
    }
}

/// Names a few of `rewards` for a message, such as "solved 1, skipped 0 and 3 more".
pub fn list_rewards(rewards: &BTreeMap<String, f64>) -> String {
    const MAX_LISTED: usize = 6;
    let listed = rewards.iter().take(MAX_LISTED);
    let listed = listed.map(|(name, value)| {
        // A reward can be any finite number, and `{}` would print 1e300 with all its digits.
        let value = format!("{value:?}");
        format!("{} {}", text::shorten(name, 40), value.trim_end_matches(".0"))
    });
    let listed = Vec::from_iter(listed).join(", ");
    match rewards.len().saturating_sub(MAX_LISTED) {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

fn single(reward: f64) -> BTreeMap<String, f64> {
    BTreeMap::from([(REWARD.to_owned(), reward)])
}

/// Reads `reward.txt`: one number.
fn parse_text(content: &[u8]) -> Result<f64, String> {
    let content = trimmed(content)?;
    let reward = content.parse().ok().filter(|reward: &f64| reward.is_finite());
    reward.ok_or_else(|| {
        let shown = text::shorten(&secret::redact(&content), 40);
        format!("holds {shown:?}, which is not a finite number")
    })
}

/// Reads `reward.json`: an object of numbers, or one number.
fn parse_json(content: &[u8]) -> Result<BTreeMap<String, f64>, String> {
    let content = trimmed(content)?;
    let not_json = |error| format!("is not JSON: {error}");
    let whole = serde_json::from_str::<&RawValue>(&content).map_err(not_json)?.get();
    if !whole.starts_with('{') {
        let reward = serde_json::from_str(whole).map_err(|_| "is not an object of numbers")?;
        return Ok(single(reward));
    }
    let named: BTreeMap<String, &RawValue> = serde_json::from_str(whole).map_err(not_json)?;
    let number = |(name, value): (String, &RawValue)| {
        let shown = || text::shorten(&name, 40);
        // serde_json treats such a key specially, so the stored result might not be readable.
        if name.starts_with("$serde_json::") {
            return Err(format!("uses the reserved name {:?}", shown()));
        }
        let from_bool = |_| serde_json::from_str::<bool>(value.get()).map(f64::from);
        match serde_json::from_str(value.get()).or_else(from_bool) {
            Ok(reward) => Ok((name, reward)),
            Err(_) => Err(format!("gives {:?} a value that is not a number", shown())),
        }
    };
    named.into_iter().map(number).collect()
}

fn trimmed(content: &[u8]) -> Result<String, String> {
    let content = String::from_utf8_lossy(content).trim_start_matches('\u{feff}').trim().to_owned();
    if content.is_empty() { Err("is empty".into()) } else { Ok(content) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(json: Option<&str>, text: Option<&str>) -> Result<String, String> {
        let rewards = Rewards::from_files(json.map(str::as_bytes), text.map(str::as_bytes));
        rewards.unwrap().map(|rewards| list_rewards(&rewards.named))
    }

    #[test]
    fn a_reward_is_a_finite_number() {
        assert_eq!(read(None, Some("\u{feff} 0.5\r\n")).unwrap(), "reward 0.5");
        for invalid in ["1abc", "nan", "inf", "1e999", "", " \n", "1\n1", "0,5"] {
            assert!(read(None, Some(invalid)).is_err(), "{invalid:?}");
        }
        assert_eq!(read(Some(r#"{"a": true, "b": 1e300}"#), None).unwrap(), "a 1, b 1e300");
        for invalid in
            ["{}", "[1]", r#"{"a": "1"}"#, r#"{"a": NaN}"#, r#"{"reward": 1, "b": null}"#]
        {
            assert!(read(Some(invalid), None).is_err(), "{invalid}");
        }
    }

    #[test]
    fn of_two_files_only_the_json_must_be_sound() {
        assert_eq!(read(Some(r#"{"a": 1}"#), Some("x")).unwrap(), "a 1");
        assert_eq!(read(Some(""), Some("1")).unwrap_err(), "reward.json is empty");
        assert_eq!(read(Some("{}"), Some("1")).unwrap(), "reward 1");
        assert_eq!(Rewards::from_files(None, None), None);
    }

    #[test]
    fn serde_json_s_reserved_names_are_refused() {
        let json = |content: &str| parse_json(content.as_bytes());
        let reserved = r#"uses the reserved name "$serde_json::private::RawValue""#;
        assert_eq!(json(r#"{"a": 1, "$serde_json::private::RawValue": 1}"#), Err(reserved.into()));
        let disguised = r#"{"$serde_json::private::RawValue": "1"}"#;
        assert!(json(disguised).is_err() && json(&format!(r#"{{"a": {disguised}}}"#)).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_parses_is_finite(content in r#"(\{"[ar]":)?[-+0-9.einfa]{0,8}\}?"#) {
            let named = parse_json(content.as_bytes()).unwrap_or_default();
            prop_assert!(named.into_values().chain(parse_text(content.as_bytes())).all(f64::is_finite));
        }
    }
}
