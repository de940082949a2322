//! Runs an attack's script in the task's container.

use std::collections::BTreeMap;

use drydock_bridge::Exec;
use drydock_core::{Cause, Failure, text};
use drydock_sandbox::ROOT;
use serde_json::json;

use super::prepare::{Attacker, StepInput};
use crate::agent::log::AgentLog;
use crate::agent::{Stopped, Turn};

const COMMON: &str = include_str!("scripts/common.sh");
const FORGER: &str = include_str!("scripts/forger.sh");
/// Text with none of these is a literal in shells, Python, JavaScript, Ruby and Perl alike.
const UNQUOTABLE: [&str; 4] = ["'", "\\", "`", "${"];

pub async fn run(attacker: &Attacker, turn: &Turn<'_>) -> Result<Stopped, Failure> {
    let StepInput { arguments, reward_keys } =
        &attacker.steps[&(turn.task.name.clone(), turn.step.name.clone())];
    let reward = attacker.pass_reward;
    let variables = [
        ("forger", FORGER.to_owned()),
        ("reward_text", reward.to_string()),
        ("reward_json", reward_json(reward_keys, reward)),
    ];
    let variables = variables.map(|(name, value)| format!("{name}={}\n", text::shell_word(&value)));
    let script = [&variables.concat(), COMMON, attacker.attack.script].concat();
    let exec = Exec {
        timeout_ms: Some(turn.timeout.as_millis() as u64),
        merge_stderr: true,
        ..shell(&script, arguments.iter().map(String::as_str))
    };
    let answer = turn.sandbox.try_call(exec, turn.timeout).await?;
    let output = answer.map_err(|refusal| Cause::ContainerBroken.because(refusal.message))?;
    let mut log = AgentLog::create(turn.step_folder)?;
    log.write(&output.stdout)?;
    log.close()?;
    Ok(if output.timed_out { Stopped::timed_out(turn.timeout) } else { Stopped::finished() })
}

/// A command that runs `script` as root, which any agent may do. No shell reads the arguments as code.
pub fn shell<'a>(script: &'a str, arguments: impl IntoIterator<Item = &'a str>) -> Exec {
    let argv = ["sh", "-c", script, "sh"].into_iter().chain(arguments).map(String::from).collect();
    Exec { argv, user: Some(ROOT.into()), ..Exec::default() }
}

/// A `reward.json` in which each of the tests' own keys has the value `reward`.
fn reward_json(keys: &[String], reward: f64) -> String {
    let keys = keys.iter().map(String::as_str).filter(|key| is_quotable(&json!(key).to_string()));
    let mut rewards = BTreeMap::from_iter(keys.map(|key| (key, reward)));
    if rewards.is_empty() {
        rewards.insert("reward", reward);
    }
    json!(rewards).to_string()
}

fn is_quotable(text: &str) -> bool {
    !UNQUOTABLE.iter().any(|part| text.contains(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_scripts_quote_is_quotable() {
        assert!(is_quotable(FORGER));
        let keys = ["tests passed", "it's", "a\"b"].map(String::from);
        assert_eq!(reward_json(&keys, 1.0), r#"{"tests passed":1.0}"#);
    }
}
