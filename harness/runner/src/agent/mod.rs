//! Agents: loading one, giving it somewhere to run, and running it until it stops.

mod bridge;
mod contained;
mod image;
mod journal;
mod loading;
mod log;
mod on_host;
mod trusted;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use drydock_bridge::Finish;
use jiff::Timestamp;
use tokio::sync::OnceCell;

pub use self::image::AgentImage;
use drydock_core::{digest, limits::Limits, results::{AgentSpec, Entry}, score::AgentStop, rules::Rules, Variables, text};
use drydock_sandbox::{engine::Engine, sandbox::{Sandbox, SandboxError}};
use drydock_gateway::GatewaySession;
use drydock_inputs::{submission::{self, Submission}, task::{Step, Task}};

pub const BUILT_IN: [&str; 3] = ["oracle", "nop", "baseagent"];
static DRIVER: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/driver");

pub struct Agent {
    pub entry: Entry,
    /// Its variables, with secrets filled in.
    env: Variables,
    kind: Kind,
    /// It is a stranger's, so not even its build gets a network.
    is_entrant: bool,
    pub loading: loading::LoadProbe,
    readiness: OnceCell<Result<AgentImage, String>>,
}

enum Kind {
    /// Runs the task's reference solution.
    Oracle,
    /// Does nothing.
    Nop,
    Base(Box<baseagent::Config>),
    Submitted(Arc<Submission>),
}

/// Where one trial's agent runs.
pub enum AgentRuntime {
    /// In drydock's process or beside it.
    Host,
    Container(Box<Sandbox>),
    /// Nowhere, through the submission's own fault.
    Unloadable(String),
}

/// One agent's go at one task.
pub struct Turn<'a> {
    pub task: &'a Task,
    pub step: &'a Step,
    pub sandbox: &'a Sandbox,
    pub trial: &'a Path,
    /// The step's folder, which for a task of one step is the trial's.
    pub folder: &'a Path,
    pub session_id: &'a str,
    pub timeout: Duration,
    pub model: Option<String>,
    pub tap: Option<&'a GatewaySession>,
    /// Offer the gateway on the task container's loopback too.
    pub gateway_in_task: bool,
}

/// How a turn ended.
pub struct Stopped {
    pub stop: AgentStop,
    pub finish: Finish,
    /// When its set-up ended and its clock started.
    pub started_at: Option<Timestamp>,
}

impl Stopped {
    fn new(stop: AgentStop, message: impl Into<String>) -> Self {
        Self { stop, finish: Finish::with_summary(message), started_at: None }
    }

    fn finished() -> Self {
        Self { stop: AgentStop::Finished, finish: Finish::default(), started_at: None }
    }

    /// Adds the log's last line to the message of an agent that died without a word of its own.
    fn explain_with(&mut self, last_line: Option<String>) {
        let died = matches!(self.stop, AgentStop::Crashed | AgentStop::LoadFailed);
        let wordless = self.finish.ending == drydock_bridge::Ending::Finished;
        if let Some((message, line)) =
            self.finish.summary.as_mut().zip(last_line).filter(|_| died && wordless)
        {
            *message += &format!("; its log ends with: {line}");
        }
    }

    fn timed_out(limit: Duration) -> Self {
        Self::new(AgentStop::Timeout, format!("it was stopped after {} s", limit.as_secs_f64()))
    }
}

impl Agent {
    /// Loads a built-in agent or a participant's own submission.
    pub fn load(spec: AgentSpec, env: Variables) -> Result<Self> {
        let kind = match spec.source.as_str() {
            "oracle" => Kind::Oracle,
            "nop" => Kind::Nop,
            "baseagent" => Kind::Base(Box::new(baseagent_config(&spec)?)),
            source if !Path::new(source).exists() && !drydock_inputs::git::is_url(source) => {
                let meant =
                    text::closest(source, BUILT_IN).map(|name| format!("; did you mean `{name}`?"));
                bail!(
                    "the agent {source:?} is not a folder, a ZIP, a git URL or one of {}{}",
                    BUILT_IN.join(", "),
                    meant.unwrap_or_default()
                );
            }
            source => Kind::Submitted(Arc::new(Submission::load(
                source,
                &Rules::own(),
                spec.class.as_deref(),
            )?)),
        };
        let (name, hash) = match &kind {
            Kind::Submitted(submission) => (submission.name.clone(), submission.hash.clone()),
            _ => {
                ensure!(
                    !spec.on_host && spec.image.is_none(),
                    "{} is built in, so it takes neither --agent-on-host nor --agent-image",
                    spec.source
                );
                let config =
                    spec.config().map(fs_err::read_to_string).transpose()?.unwrap_or_default();
                (
                    spec.source.clone(),
                    digest::of_bytes([&spec.source, drydock_core::VERSION, &config].join("\n")),
                )
            }
        };
        Ok(Self::new(Entry { name, hash, agent: spec, tasks: None }, env, kind))
    }

    /// A challenge's submission, which has passed its rules.
    pub fn entrant(name: String, spec: AgentSpec, submission: Submission) -> Self {
        let entry = Entry { name, hash: submission.hash.clone(), agent: spec, tasks: None };
        Self {
            is_entrant: true,
            ..Self::new(entry, Variables::new(), Kind::Submitted(Arc::new(submission)))
        }
    }

    fn new(entry: Entry, env: Variables, kind: Kind) -> Self {
        Self {
            entry,
            env,
            kind,
            is_entrant: false,
            loading: Default::default(),
            readiness: OnceCell::new(),
        }
    }

    /// Refuses, before anything runs, a job that this agent could not do.
    pub fn check(&self, tasks: &[Task], has_model: bool) -> Result<()> {
        match self.kind {
            Kind::Oracle => {
                for script in tasks
                    .iter()
                    .flat_map(|task| &task.steps)
                    .map(|step| step.solution.join("solve.sh"))
                {
                    ensure!(
                        script.is_file(),
                        "{} is missing, and oracle runs it",
                        script.display()
                    );
                }
            }
            Kind::Base(_) => ensure!(
                has_model,
                "baseagent needs a model: add -m PROVIDER/MODEL, or -m MODEL --base-url URL"
            ),
            Kind::Nop | Kind::Submitted(_) => {}
        }
        Ok(())
    }

    /// Whether it acts on its own judgement, so that what it does is worth watching.
    pub fn is_autonomous(&self) -> bool {
        !matches!(self.kind, Kind::Oracle | Kind::Nop)
    }

    pub async fn berth(
        &self,
        readiness: &AgentImage,
        engine: &Engine,
        limits: Limits,
    ) -> Result<AgentRuntime> {
        match (readiness, &self.kind) {
            (AgentImage::Image(image), Kind::Submitted(submission)) => {
                match contained::start(engine, image, submission, limits).await {
                    Ok(sandbox) => Ok(AgentRuntime::Container(Box::new(sandbox))),
                    // An image of the submission's own making earns it no retry.
                    Err(error)
                        if image::is_own(submission)
                            && !matches!(
                                error.downcast_ref(),
                                Some(SandboxError::Infrastructure(_))
                            )
                            && !engine.answers_for(&error).await =>
                    {
                        Ok(AgentRuntime::Unloadable(format!("its image does not start: {error:#}")))
                    }
                    Err(error) => Err(error.context("the agent's container did not start")),
                }
            }
            (AgentImage::Unloadable(why), _) => Ok(AgentRuntime::Unloadable(why.clone())),
            _ => Ok(AgentRuntime::Host),
        }
    }

    /// Runs the agent. By the time this returns, it can send nothing more to the task.
    pub async fn run(&self, berth: AgentRuntime, turn: &Turn<'_>) -> Result<Stopped, SandboxError> {
        match (&self.kind, berth) {
            (_, AgentRuntime::Unloadable(why)) => {
                log::Log::create(turn.folder)?.write(why.as_bytes())?;
                Ok(Stopped::new(AgentStop::LoadFailed, why))
            }
            (Kind::Oracle, _) => trusted::oracle(self, turn).await,
            (Kind::Nop, _) => Ok(Stopped::finished()),
            (Kind::Base(config), _) => trusted::baseagent(self, config, turn).await,
            (Kind::Submitted(submission), AgentRuntime::Container(own)) => {
                contained::run(self, submission, &own, turn).await
            }
            (Kind::Submitted(submission), AgentRuntime::Host) => {
                on_host::run(self, submission, turn).await
            }
        }
    }
}

fn baseagent_config(spec: &AgentSpec) -> Result<baseagent::Config> {
    if let Some(unknown) = spec.options.keys().find(|key| *key != "config") {
        bail!(
            "baseagent has no option {unknown:?}; its settings go in a file, named by --ak config=FILE"
        );
    }
    spec.config()
        .map_or(Ok(Default::default()), baseagent::Config::load)
        .context("baseagent's configuration")
}

/// The program that runs a submission, given the folder that holds the Python driver.
fn command_line(submission: &Submission, driver: &Path) -> Vec<String> {
    match &submission.kind {
        submission::Kind::Python { class, .. } => {
            ["python3", "-u", &driver.join("main.py").to_string_lossy(), class]
                .map(String::from)
                .into()
        }
        submission::Kind::Program { command, .. } => {
            let mut command = command.clone();
            if let Some(program) = command
                .first_mut()
                .filter(|name| !name.contains('/') && submission.root().join(name).is_file())
            {
                program.insert_str(0, "./");
            }
            command
        }
    }
}
