//! Loads a submission in its container as a batch would, with no task and no model.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use drydock_bridge::{Exec, Read, Spawn};
use drydock_core::{Blame, Cause, Entry, Failure, ImageSource, Settings, Variables, awake, text};
use drydock_inputs::challenge::Entrant;
use drydock_inputs::submission::{self, Submission};
use drydock_sandbox::Sandbox;
use drydock_sandbox::images::{BASE, Images};
use serde_json::Value;

use super::AgentRuntime;
use super::definition::{Agent, Kind, command_line};
use super::in_container::{CODE, DRIVER_FOLDER};
use super::turn::{MAX_SETUP_TIMEOUT, Stage};

/// What an agent is told of the model. Nothing listens at the port.
const MODEL: [(&str, &str); 3] = [
    ("LLM_MODEL", "model"),
    ("LLM_API_FORMAT", "openai_chat_completions"),
    ("LLM_API_FORMATS", "openai_chat_completions"),
];
const NO_GATEWAY_PORT: u16 = 1;
const MAX_OUTPUT_BYTES: usize = 256 << 10;
const LOG_LINES: usize = 30;

/// Why an agent does not load.
#[derive(Debug)]
pub struct LoadFailure {
    /// The cause, as a trial's result would give it.
    pub message: String,
    /// The end of what it printed, such as a traceback.
    pub log: Option<String>,
}

/// An error means that the machine, the engine or an index kept it from finding out.
pub async fn check_load(submission: Submission, images: &Images) -> Result<Option<LoadFailure>> {
    let (name, hash) = (submission.name.clone(), submission.hash.clone());
    let entry = Entry { name, hash, ..Entry::default() };
    let agent = Agent::entrant(Entrant { entry, submission });
    let image = super::image(&agent, images).await?;
    let control = images.get(&ImageSource::named(BASE), &agent.entry.name).await?;
    let runtime = super::start(&agent, &image, &control, &*images.engine, Settings::AGENT_LIMITS);
    let (container, submission) = match (runtime.await?, &agent.kind) {
        (AgentRuntime::Container(container), Kind::Submitted(it)) => (container, it),
        (AgentRuntime::Unloadable(message), _) => {
            return Ok(Some(LoadFailure { message, log: None }));
        }
        _ => return Err(anyhow!("the agent has no container")),
    };

    let mut log = Vec::new();
    let loading =
        awake::timeout(MAX_SETUP_TIMEOUT, first_message(&container, submission, &mut log));
    let late =
        || not_loaded(format!("it was still loading after {} s", MAX_SETUP_TIMEOUT.as_secs()));
    match loading.await.unwrap_or_else(|| Err(late())).and_then(|it| judge(&submission.kind, &it)) {
        Ok(()) => Ok(None),
        Err(failure) if failure.blame() == Blame::Agent => {
            let message = text::printable(&failure.message);
            Ok(Some(LoadFailure { message, log: text::last_lines(&log, LOG_LINES) }))
        }
        Err(failure) => Err(failure.into()),
    }
}

/// Starts the agent's process, and waits for the first line that it sends to drydock.
async fn first_message(
    container: &Sandbox,
    submission: &Submission,
    log: &mut Vec<u8>,
) -> Result<Value, Failure> {
    let mut env = Variables::from(MODEL.map(|(name, value)| (name.into(), value.into())));
    env.extend(drydock_gateway::gateway_variables(NO_GATEWAY_PORT, "none"));
    let argv = command_line(submission, Path::new(DRIVER_FOLDER), Stage::Checking);
    let program = Exec { argv, cwd: Some(CODE.to_owned()), env, ..Exec::default() };
    let handle = container.try_call(Spawn(program), Duration::ZERO).await?.map_err(not_loaded)?;
    let mut sent = Vec::new();
    loop {
        let read = Read { handle, timeout_ms: Some(1000), until_exit: false };
        let output = container.call(read).await?;
        sent.extend_from_slice(&output.stdout);
        log.extend_from_slice(&output.stderr);
        log.drain(..log.len().saturating_sub(MAX_OUTPUT_BYTES));
        let text = sent.trim_ascii_start();
        if let Some(end) = text.iter().position(|byte| *byte == b'\n') {
            return Ok(serde_json::from_slice(&text[..end]).unwrap_or_default());
        } else if sent.len() > MAX_OUTPUT_BYTES {
            return Ok(Value::Null);
        } else if output.out_of_memory {
            return Err(not_loaded("its container ran out of memory"));
        } else if let Some(code) = output.exit_code {
            return Err(not_loaded(format!("it exited with code {code} before the handshake")));
        }
    }
}

/// The driver sends its verdict. A program has loaded if it begins the bridge's handshake.
fn judge(kind: &submission::Kind, message: &Value) -> Result<(), Failure> {
    match kind {
        submission::Kind::Python { .. } if message["ending"] == "finished" => Ok(()),
        submission::Kind::Python { .. } => {
            Err(not_loaded(message["summary"].as_str().unwrap_or("it broke the bridge protocol")))
        }
        submission::Kind::Program { .. } if message["method"] == "initialize" => Ok(()),
        submission::Kind::Program { .. } => {
            Err(not_loaded("its first line of standard output is not a call of `initialize`"))
        }
    }
}

fn not_loaded(why: impl std::fmt::Display) -> Failure {
    Cause::ContainerBroken.because(why)
}
