//! A trial's steps, from drydock's own records of model calls and commands.
//!
//! The records tell of most commands three times: as the model's tool call, as the command that ran,
//! and as the tool's result in the next request. Here those become one step. The trajectory in
//! `agent/` is not used, because an agent can write anything there.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::Path;

use anyhow::{Result, ensure};
use drydock_core::transcript::{
    COMMANDS_FILE, CallError, Command, Exchange, Handling, MODEL_CALLS_FILE, Picture, Prompt,
    ReadExchanges, ToolCall, lines, read_lines, unwrap_command,
};
use drydock_core::{PROGRESS_FILE, ProgressLine, TrialRecord, Usage};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::text::duration;

/// drydock writes no record that is as large as this.
pub const MAX_RECORD_BYTES: u64 = 256 << 20;
/// How many steps before a command its tool call is looked for.
const MAX_CALL_DISTANCE: usize = 64;

/// How far a try has come.
#[derive(Clone, Copy)]
pub enum TryState<'a> {
    /// It has this result.
    Ended(&'a TrialRecord),
    /// drydock is at work on it.
    Running,
    /// It has no result, and will get none.
    Killed,
}

#[derive(Default, Serialize)]
pub struct Step {
    /// Seconds into the trial.
    pub at: f64,
    pub kind: Kind,
    pub note: String,
    pub text: String,
    /// What came of a command or a tool call. Where a model was told, it is what the model was told.
    pub output: String,
    /// What the command really printed, if the model was told something else.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub printed: String,
    /// The name of the tool that the model called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The line of `model-calls.jsonl` that it comes from.
    #[serde(skip_serializing_if = "Option::is_none")]
    call: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pictures: Vec<Picture>,
    /// It is a prompt that hands the model the output of the command before it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_repeat: bool,
    /// The command that a tool call asks for, until that command is found.
    #[serde(skip)]
    wanted_command: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    System,
    User,
    /// The result of a call that is not in the record, or one that differs from its first telling.
    ToolResult,
    Reasoning,
    Model,
    /// A tool call that ran no command over the bridge.
    Tool,
    Command,
    RunningCommand,
    FailedCommand,
    FailedCall,
    /// Steps were left out here, or could not be read.
    #[default]
    Gap,
}

impl Step {
    pub fn new(at: f64, kind: Kind, text: String) -> Self {
        Self { at, kind, text, ..Self::default() }
    }

    /// Whether the agent did something, as opposed to reading or saying something.
    pub fn is_action(&self) -> bool {
        matches!(self.kind, Kind::Tool | Kind::Command | Kind::RunningCommand | Kind::FailedCommand)
    }
}

/// The steps of the try in `folder`, and what its recorded model calls used.
pub fn read(folder: &Path, state: TryState, read_calls: ReadExchanges) -> (Vec<Step>, Usage) {
    let mut gaps = Vec::new();
    // Starts are read first, so that a command which ends meanwhile is not taken for running.
    let started: Vec<ProgressLine> = match state {
        TryState::Ended(_) => Vec::new(),
        _ => read_record(folder, PROGRESS_FILE, &mut gaps, |it| Ok(lines(it)?.flatten().collect())),
    };
    let ended: Vec<Command> = read_record(folder, COMMANDS_FILE, &mut gaps, read_lines);
    let mut exchanges = read_record(folder, MODEL_CALLS_FILE, &mut gaps, read_calls);
    exchanges.sort_by_key(|exchange| exchange.started_at);

    let start = match state {
        TryState::Ended(record) => Some(record.time.started_at),
        _ => {
            let firsts = [started.first().map(|it| it.at), ended.first().map(|it| it.started_at)];
            firsts.into_iter().chain([exchanges.first().map(|it| it.started_at)]).flatten().min()
        }
    };
    let mut timeline = Timeline { start: start.unwrap_or_default(), ..Timeline::default() };
    let mut usage = Usage::default();
    for exchange in exchanges {
        usage += exchange.usage;
        timeline.add_exchange(exchange);
    }
    let has_ended: HashSet<_> = ended.iter().map(|command| command.started_at).collect();
    let mut commands = Vec::from_iter(ended.into_iter().map(|it| timeline.ended_command(it)));
    for ProgressLine { at, command, .. } in started {
        let Some(command) = command.filter(|_| !has_ended.contains(&at)) else { continue };
        let (kind, note) = match state {
            TryState::Running => (Kind::RunningCommand, "running"),
            _ => (Kind::FailedCommand, "cut off"),
        };
        let command = unwrap_command(&command).unwrap_or(command);
        commands
            .push(Step { note: note.to_owned(), ..Step::new(timeline.since(at), kind, command) });
    }
    gaps.extend(timeline.with_commands(commands));
    (gaps, usage)
}

/// Reads one of the try's records. If that fails, `gaps` gets a step that says why.
fn read_record<T>(
    folder: &Path,
    name: &str,
    gaps: &mut Vec<Step>,
    read: impl Fn(&Path) -> Result<Vec<T>>,
) -> Vec<T> {
    let path = folder.join(name);
    let Ok(file) = path.symlink_metadata() else { return Vec::new() };
    let read = || {
        ensure!(file.is_file() && file.len() <= MAX_RECORD_BYTES, "{name} is not drydock's record");
        // The first reading may have met a line that was being written.
        read(&path).or_else(|_| read(&path))
    };
    read().unwrap_or_else(|error| {
        gaps.push(Step::new(0.0, Kind::Gap, format!("{error:#}")));
        Vec::new()
    })
}

#[derive(Default)]
struct Timeline {
    start: Timestamp,
    steps: Vec<Step>,
    /// The places of the tool calls that have no result yet, by id. Some formats use an id again.
    unanswered: HashMap<String, VecDeque<usize>>,
    /// The place of the latest result for each id.
    answered: HashMap<String, usize>,
}

impl Timeline {
    fn since(&self, time: Timestamp) -> f64 {
        time.duration_since(self.start).as_micros() as f64 / 1e6
    }

    fn add_exchange(&mut self, exchange: Exchange) {
        let Exchange { line, prompts, pictures, text, reasoning, usage, errors, .. } = exchange;
        let mut at = self.since(exchange.started_at);
        self.add_prompts(at, prompts, pictures);
        let step = |at, kind, text| Step { call: Some(line), ..Step::new(at, kind, text) };
        for CallError { at: time, message, handling } in errors {
            // The answer comes after the errors that held it up.
            at = self.since(time);
            let note = match handling {
                Handling::Retried => "failed; the agent was kept waiting",
                Handling::Failed => "failed",
                Handling::Refused => "refused by drydock",
            };
            self.steps.push(Step { note: note.to_owned(), ..step(at, Kind::FailedCall, message) });
        }
        if !reasoning.is_empty() {
            self.steps.push(step(at, Kind::Reasoning, reasoning));
        }
        if usage.calls == 0 {
            return;
        }
        let first = self.steps.len();
        if !text.is_empty() || exchange.tool_calls.is_empty() {
            self.steps.push(step(at, Kind::Model, text));
        }
        for ToolCall { id, name, arguments } in exchange.tool_calls {
            self.unanswered.entry(id).or_default().push_back(self.steps.len());
            let (text, wanted_command) = describe_arguments(arguments);
            self.steps.push(Step {
                tool: Some(name),
                wanted_command,
                ..step(at, Kind::Tool, text)
            });
        }
        self.steps[first].note =
            format!("{} tokens in, {} out", usage.input_tokens, usage.output_tokens);
    }

    fn add_prompts(&mut self, at: f64, prompts: Vec<Prompt>, pictures: Vec<Picture>) {
        let mut last_user = None;
        for prompt in prompts {
            match prompt {
                Prompt::System(text) => self.steps.push(Step::new(at, Kind::System, text)),
                Prompt::User(text) => {
                    last_user = Some(self.steps.len());
                    self.steps.push(Step::new(at, Kind::User, text));
                }
                Prompt::ToolResult(id, output) => self.add_result(at, id, output),
            }
        }
        for picture in pictures {
            let result = picture.call_id.as_ref().and_then(|id| self.answered.get(id)).copied();
            let place = result.unwrap_or_else(|| {
                *last_user.get_or_insert_with(|| {
                    self.steps.push(Step::new(at, Kind::User, String::new()));
                    self.steps.len() - 1
                })
            });
            self.steps[place].pictures.push(picture);
        }
    }

    fn add_result(&mut self, at: f64, id: String, output: String) {
        let place = match self.unanswered.get_mut(&id).and_then(VecDeque::pop_front) {
            Some(call) => call,
            // An agent that shortens its conversation sends old results again, in new positions.
            None if self.answered.get(&id).is_some_and(|it| self.steps[*it].output == output) => {
                return;
            }
            None => {
                self.steps.push(Step::new(at, Kind::ToolResult, String::new()));
                self.steps.len() - 1
            }
        };
        self.steps[place].output = output;
        self.answered.insert(id, place);
    }

    fn ended_command(&self, command: Command) -> Step {
        let Command { started_at, duration_ms, mut command, exit_code, timed_out, mut output } =
            command;
        let (kind, ending) = match exit_code {
            _ if timed_out => (Kind::FailedCommand, "timed out".to_owned()),
            Some(0) => (Kind::Command, "exit 0".to_owned()),
            Some(code) => (Kind::FailedCommand, format!("exit {code}")),
            None => (Kind::FailedCommand, "cut off".to_owned()),
        };
        if let Some(inner) = unwrap_command(&command) {
            command = inner;
            let directory = output.strip_suffix('\0').and_then(|rest| rest.rfind('\0'));
            output.truncate(directory.unwrap_or(output.len()));
        }
        let note = format!("{ending}, {}", duration(duration_ms as f64 / 1e3));
        Step { note, output, ..Step::new(self.since(started_at), kind, command) }
    }

    /// All the steps in order. A command takes the place of the tool call that asked for it.
    fn with_commands(self, mut commands: Vec<Step>) -> Vec<Step> {
        // Each step is paired with the time that orders it, since a tool call keeps its place.
        let mut steps = Vec::from_iter(self.steps.into_iter().map(|step| (step.at, step)));
        steps.sort_by(|a, b| a.0.total_cmp(&b.0));
        commands.sort_by(|a, b| a.at.total_cmp(&b.at));
        let mut unasked = Vec::new();
        for command in commands {
            let end = steps.partition_point(|(time, _)| *time <= command.at);
            let recent = steps[end.saturating_sub(MAX_CALL_DISTANCE)..end].iter_mut();
            // Of equal calls, it is that of the latest answer, and the first in that answer.
            let asking = recent.filter(|(_, step)| step.asks_for(&command.text));
            match asking.min_by(|a, b| b.0.total_cmp(&a.0)) {
                Some((_, call)) => call.merge(command),
                None => unasked.push((command.at, command)),
            }
        }
        steps.extend(unasked);
        steps.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut steps = Vec::from_iter(steps.into_iter().map(|(_, step)| step));
        for next in 1..steps.len() {
            let (before, step) = (&steps[next - 1], &steps[next]);
            let output = before.output.trim();
            let follows_command = before.is_action() && before.tool.is_none() && !output.is_empty();
            steps[next].is_repeat =
                step.kind == Kind::User && follows_command && step.text.contains(output);
        }
        steps
    }
}

impl Step {
    /// Whether this is a tool call for `command`, which the agent may have wrapped and the log cut.
    fn asks_for(&self, command: &str) -> bool {
        self.wanted_command.as_deref().is_some_and(|wanted| {
            let start = command.strip_suffix('…');
            command.contains(wanted) || start.is_some_and(|start| wanted.starts_with(start))
        })
    }

    /// Joins a tool call and its command. What ran is shown, and not what was asked for.
    fn merge(&mut self, command: Step) {
        let wanted = self.wanted_command.take().unwrap_or_default();
        let other_arguments = self.text.strip_prefix(&wanted).unwrap_or_default().trim();
        let notes = [&command.note, &other_arguments.replace('\n', ", "), &self.note];
        let notes = notes.map(|note| drydock_core::text::shorten(note, 200));
        self.note = Vec::from_iter(notes.into_iter().filter(|it| !it.is_empty())).join(" · ");
        (self.at, self.kind, self.text) = (command.at, command.kind, command.text);
        if self.output.is_empty() {
            self.output = command.output;
        } else if !self.output.contains(command.output.trim()) {
            self.printed = command.output;
        }
    }
}

/// A tool's arguments as `name: value` lines, and the shell command among them, which comes first.
fn describe_arguments(arguments: String) -> (String, Option<String>) {
    let Ok(Value::Object(mut members)) = serde_json::from_str(&arguments) else {
        return (arguments, None);
    };
    let is_command = |key: &&str| members.get(*key).is_some_and(Value::is_string);
    let command = ["command", "cmd"].into_iter().find(is_command).and_then(|it| members.remove(it));
    let command =
        command.as_ref().and_then(Value::as_str).map(str::trim).filter(|it| !it.is_empty());
    let mut others = Vec::from_iter(members.iter().map(|(name, value)| match value.as_str() {
        Some(text) if text.contains('\n') => format!("{name}:\n{}", text.trim_end()),
        Some(text) => format!("{name}: {text}"),
        None => format!("{name}: {value}"),
    }));
    others.sort_by_key(|line| line.contains('\n'));
    let lines = Vec::from_iter(command.map(String::from).into_iter().chain(others));
    (lines.join("\n"), command.map(String::from))
}
