//! Builds a trajectory from an agent's model calls and commands, if the agent wrote none itself.
//! The format is ATIF, which Harbor's tools read.

use std::collections::HashMap;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use drydock_core::transcript::{
    COMMANDS_FILE, Command, Exchange, MODEL_CALLS_FILE, Prompt, ToolCall, read_lines,
};
use drydock_core::{Usage, secret};
use drydock_gateway::read_exchanges;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::context::Trial;
use crate::blocking::blocking;

/// Writes the trajectory of a trial that has ended. `oracle` and `nop` get none.
pub async fn write_for(trial: &Trial<'_>, folder: &Path) -> Result<()> {
    let Some(agent) = trial.job.agent(trial.planned).filter(|agent| agent.is_autonomous()) else {
        return Ok(());
    };
    let model = trial.settings.model.as_ref().map(|model| &model.name);
    let header = Header {
        session_id: trial.planned.name.clone(),
        agent: json!({"name": agent.entry.name, "version": agent.entry.hash, "model_name": model}),
        instruction: secret::redact(&trial.task.steps[0].instruction).into(),
    };
    let folder = folder.to_owned();
    blocking(move || write_if_missing(&folder, header)).await
}

/// What a trajectory says about its trial, apart from the steps.
struct Header {
    session_id: String,
    agent: Value,
    instruction: String,
}

/// Writes `agent/trajectory.json` in `trial_dir`, unless the agent left something in that place.
/// No link is followed, since the agent chose what the folder holds.
fn write_if_missing(trial_dir: &Path, header: Header) -> Result<()> {
    let folder = trial_dir.join("agent");
    if folder.symlink_metadata().is_err() {
        fs_err::create_dir(&folder)?;
    }
    let path = folder.join("trajectory.json");
    if !fs_err::symlink_metadata(&folder)?.is_dir() || path.symlink_metadata().is_ok() {
        return Ok(());
    }
    let exchanges = read_exchanges(&trial_dir.join(MODEL_CALLS_FILE))?;
    let commands = read_lines(&trial_dir.join(COMMANDS_FILE))?;
    let trajectory = build(header, exchanges, commands);
    let mut file =
        BufWriter::new(fs_err::OpenOptions::new().write(true).create_new(true).open(path)?);
    serde_json::to_writer_pretty(&mut file, &trajectory)?;
    Ok(file.flush()?)
}

#[derive(Serialize)]
struct Trajectory {
    schema_version: &'static str,
    session_id: String,
    agent: Value,
    notes: &'static str,
    steps: Vec<Step>,
    final_metrics: Value,
}

#[derive(Default, Serialize)]
struct Step {
    step_id: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp: Option<Timestamp>,
    source: &'static str,
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    reasoning_content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    observation: Option<Observation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metrics: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    llm_call_count: Option<u64>,
}

#[derive(Default, Serialize)]
struct Observation {
    results: Vec<Value>,
}

fn build(header: Header, exchanges: Vec<Exchange>, commands: Vec<Command>) -> Trajectory {
    let mut total = Usage::default();
    exchanges.iter().for_each(|exchange| total += exchange.usage);
    let mut steps = conversation(exchanges);
    let instruction = header.instruction.trim();
    let first_user_step = steps.iter().find(|step| step.source == "user");
    if !first_user_step.is_some_and(|step| step.message.contains(instruction)) {
        steps.insert(0, Step { source: "user", message: instruction.into(), ..Step::default() });
    }
    steps.extend((1..).zip(commands).map(command_step));
    steps.sort_by_key(|step| step.timestamp);
    (1..).zip(&mut steps).for_each(|(id, step)| step.step_id = id);
    Trajectory {
        schema_version: "ATIF-v1.8",
        session_id: header.session_id,
        agent: header.agent,
        notes: "Built by drydock from the agent's model calls and commands.",
        final_metrics: json!({
            "total_prompt_tokens": total.input_tokens,
            "total_cached_tokens": total.cached_tokens,
            "total_completion_tokens": total.output_tokens,
            "total_cost_usd": total.cost_usd,
            "total_steps": steps.len(),
        }),
        steps,
    }
}

/// A step for each prompt and each answer. A tool's result goes to the step that asked for it.
fn conversation(exchanges: Vec<Exchange>) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    let mut unanswered: HashMap<String, usize> = HashMap::new();
    for exchange in exchanges {
        let timestamp = Some(exchange.started_at);
        for prompt in exchange.prompts {
            let step_of = |source, message| Step { timestamp, source, message, ..Step::default() };
            match prompt {
                Prompt::System(message) => steps.push(step_of("system", message)),
                Prompt::User(message) => steps.push(step_of("user", message)),
                Prompt::ToolResult(id, content) => {
                    if let Some(asking_step) = unanswered.remove(&id) {
                        let results =
                            &mut steps[asking_step].observation.get_or_insert_default().results;
                        results.push(json!({"source_call_id": id, "content": content}));
                    }
                }
            }
        }
        if exchange.usage.calls == 0 {
            continue;
        }
        unanswered.extend(exchange.tool_calls.iter().map(|call| (call.id.clone(), steps.len())));
        steps.push(Step {
            timestamp,
            source: "agent",
            message: exchange.text,
            reasoning_content: exchange.reasoning,
            tool_calls: exchange.tool_calls.into_iter().map(tool_call).collect(),
            metrics: Some(json!({
                "prompt_tokens": exchange.usage.input_tokens,
                "cached_tokens": exchange.usage.cached_tokens,
                "completion_tokens": exchange.usage.output_tokens,
                "cost_usd": exchange.usage.cost_usd,
            })),
            llm_call_count: Some(1),
            ..Step::default()
        });
    }
    steps
}

/// ATIF wants arguments as an object, whatever the model wrote.
fn tool_call(call: ToolCall) -> Value {
    let arguments = match serde_json::from_str(&call.arguments) {
        Ok(object @ Value::Object(_)) => object,
        _ if call.arguments.is_empty() => json!({}),
        _ => json!({"input": call.arguments}),
    };
    json!({"tool_call_id": call.id, "function_name": call.name, "arguments": arguments})
}

fn command_step((number, command): (usize, Command)) -> Step {
    let Command { started_at, duration_ms, command, exit_code, timed_out, output } = command;
    let id = format!("command-{number}");
    let arguments = json!({"command": command}).to_string();
    let extra = json!({"exit_code": exit_code, "timed_out": timed_out, "duration_ms": duration_ms});
    let result = json!({"source_call_id": id, "content": output, "extra": extra});
    Step {
        timestamp: Some(started_at),
        source: "agent",
        tool_calls: vec![tool_call(ToolCall { id, name: "exec".into(), arguments })],
        observation: Some(Observation { results: vec![result] }),
        llm_call_count: Some(0),
        ..Step::default()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::*;

    fn header() -> Header {
        Header { session_id: "s".into(), agent: json!({}), instruction: "Do it.".into() }
    }

    #[test]
    fn commands_follow_the_instruction_in_the_order_they_started() {
        let trial = TempDir::new().unwrap();
        let lines = [(20, "second"), (10, "first")].map(|(second, command)| {
            let command = Command {
                started_at: Timestamp::from_second(second).unwrap(),
                duration_ms: 1,
                command: command.into(),
                exit_code: Some(0),
                timed_out: false,
                output: "out".into(),
            };
            format!("{}\n", json!(command))
        });
        fs_err::write(trial.path().join(COMMANDS_FILE), lines.concat()).unwrap();
        write_if_missing(trial.path(), header()).unwrap();
        let written = fs_err::read(trial.path().join("agent/trajectory.json")).unwrap();
        let steps = &serde_json::from_slice::<Value>(&written).unwrap()["steps"];
        assert_eq!(steps[0], json!({"step_id": 1, "source": "user", "message": "Do it."}));
        assert_eq!(steps[1]["tool_calls"][0]["arguments"]["command"], "first");
        assert_eq!(steps[2]["observation"]["results"][0]["content"], "out");
    }

    #[test]
    fn a_tool_result_goes_to_the_step_that_asked_for_it() {
        let exchange = |second, prompt, tool_calls| Exchange {
            started_at: Timestamp::from_second(second).unwrap(),
            prompts: vec![prompt],
            tool_calls,
            usage: Usage { calls: 1, input_tokens: 100, ..Usage::default() },
            ..Exchange::default()
        };
        let arguments = r#"{"city": "Paris"}"#.into();
        let call = ToolCall { id: "1".into(), name: "weather".into(), arguments };
        let exchanges = vec![
            exchange(1, Prompt::User("Do it.".into()), vec![call]),
            exchange(2, Prompt::ToolResult("1".into(), "Sunny".into()), Vec::new()),
        ];
        let built = json!(build(header(), exchanges, Vec::new()));
        let steps = built["steps"].as_array().unwrap();
        let sources: Value = steps.iter().map(|step| step["source"].clone()).collect();
        assert_eq!(sources, json!(["user", "agent", "agent"]));
        assert_eq!(steps[1]["tool_calls"][0]["arguments"], json!({"city": "Paris"}));
        assert_eq!(steps[1]["observation"]["results"][0]["content"], "Sunny");
        assert_eq!(built["final_metrics"]["total_prompt_tokens"], 200);
    }

    #[test]
    fn nothing_is_written_through_a_link() {
        for (link, target) in [("agent", ""), ("agent/trajectory.json", "absent")] {
            let (trial, outside) = (TempDir::new().unwrap(), TempDir::new().unwrap());
            let link = trial.path().join(link);
            fs_err::create_dir_all(link.parent().unwrap()).unwrap();
            symlink(outside.path().join(target), link).unwrap();
            write_if_missing(trial.path(), header()).unwrap();
            assert_eq!(outside.path().read_dir().unwrap().count(), 0);
        }
    }
}
