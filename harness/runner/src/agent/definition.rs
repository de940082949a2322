//! What an agent is, and how one is loaded.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use drydock_core::{AgentSpec, Entry, Rules, VERSION, Variables, digest, text};
use drydock_inputs::challenge::Entrant;
use drydock_inputs::git;
use drydock_inputs::submission::{self, Submission};
use drydock_inputs::task::Task;
use drydock_sandbox::Image;
use include_dir::{Dir, include_dir};
use tokio::sync::OnceCell;

use super::load_probe::LoadProbe;

pub const BUILT_IN: [&str; 3] = ["oracle", "nop", "baseagent"];
/// The Python program that loads a submission's `Agent` class and connects it to the bridge.
pub static DRIVER: Dir = include_dir!("$CARGO_MANIFEST_DIR/../driver");

pub struct Agent {
    /// How the job's plan lists it.
    pub entry: Entry,
    /// It was submitted to a challenge. Nobody trusts it, so not even its build gets a network.
    pub is_entrant: bool,
    pub load_probe: LoadProbe,
    /// Its variables, with their secrets filled in.
    pub(super) env: Variables,
    pub(super) kind: Kind,
    /// Set by the first trial that needs it.
    pub(super) image: OnceCell<Result<AgentImage, String>>,
}

pub enum Kind {
    /// Runs the task's reference solution.
    Oracle,
    /// Does nothing.
    Nop,
    Baseagent(Box<baseagent::Config>),
    Submitted(Box<Submission>),
}

/// Whether an agent can run, and in what.
#[derive(Clone)]
pub enum AgentImage {
    NeedsNoImage,
    Image(Image),
    /// The submission is at fault, so its trials are graded as they stand, and are not retried.
    Unloadable(String),
}

impl Agent {
    /// Loads a built-in agent, or a participant's own submission.
    pub fn load(spec: AgentSpec, env: Variables) -> Result<Self> {
        let source = spec.source.as_str();
        let kind = match source {
            "oracle" => Kind::Oracle,
            "nop" => Kind::Nop,
            "baseagent" => Kind::Baseagent(Box::new(baseagent_config(&spec)?)),
            _ if Path::new(source).exists() || git::is_url(source) => {
                let submission = Submission::load(source, &Rules::own(), spec.class.as_deref())?;
                Kind::Submitted(Box::new(submission))
            }
            _ => {
                let names = BUILT_IN.join(", ");
                let hint =
                    text::closest(source, BUILT_IN).map(|name| format!("; did you mean `{name}`?"));
                let hint = hint.unwrap_or_default();
                bail!(
                    "the agent {source:?} is not a folder, a ZIP, a git URL or one of {names}{hint}"
                );
            }
        };
        let (name, hash) = if let Kind::Submitted(submission) = &kind {
            (submission.name.clone(), submission.hash.clone())
        } else {
            ensure!(
                !spec.on_host && spec.image.is_none(),
                "{source} is built in, so it takes neither --agent-on-host nor --agent-image"
            );
            let config = spec.config().map(fs_err::read_to_string).transpose()?.unwrap_or_default();
            (source.to_owned(), digest::of_bytes([source, VERSION, &config].join("\n")))
        };
        Ok(Self::new(Entry { name, hash, agent: spec, tasks: None }, env, kind, false))
    }

    /// A challenge's submission, which has passed its rules.
    pub fn entrant(Entrant { entry, submission }: Entrant) -> Self {
        Self::new(entry, Variables::new(), Kind::Submitted(Box::new(submission)), true)
    }

    fn new(entry: Entry, env: Variables, kind: Kind, is_entrant: bool) -> Self {
        Self {
            entry,
            is_entrant,
            env,
            kind,
            load_probe: Default::default(),
            image: OnceCell::new(),
        }
    }

    /// Refuses a job that lacks what this agent needs.
    pub fn check(&self, tasks: &[Task], has_model: bool) -> Result<()> {
        match self.kind {
            Kind::Oracle => {
                for step in tasks.iter().flat_map(|task| &task.steps) {
                    let script = step.solution.join("solve.sh");
                    let shown = script.display();
                    ensure!(script.is_file(), "{shown} is missing, and oracle runs it");
                }
            }
            Kind::Baseagent(_) => ensure!(
                has_model,
                "baseagent needs a model: add -m PROVIDER/MODEL, or -m MODEL --base-url URL"
            ),
            Kind::Nop | Kind::Submitted(_) => {}
        }
        Ok(())
    }

    /// Whether it decides for itself what to do. Only then is it watched for tampering.
    pub fn is_autonomous(&self) -> bool {
        !matches!(self.kind, Kind::Oracle | Kind::Nop)
    }
}

fn baseagent_config(spec: &AgentSpec) -> Result<baseagent::Config> {
    if let Some(unknown) = spec.options.keys().find(|key| *key != "config") {
        bail!(
            "baseagent has no option {unknown:?}; its settings go in a file, named by --ak config=FILE"
        );
    }
    let config = spec.config().map(baseagent::Config::load).transpose();
    Ok(config.context("baseagent's configuration")?.unwrap_or_default())
}

/// The command that runs a submission, given the folder that holds the Python driver.
pub fn command_line(submission: &Submission, driver: &Path) -> Vec<String> {
    match &submission.kind {
        submission::Kind::Python { class, .. } => {
            let main = driver.join("main.py");
            ["python3", "-u", &main.to_string_lossy(), class].map(String::from).into()
        }
        submission::Kind::Program { command, .. } => {
            let mut command = command.clone();
            // A bare name means the submission's own file, if it has one, before any on the PATH.
            if !command[0].contains('/') && submission.root().join(&command[0]).is_file() {
                command[0].insert_str(0, "./");
            }
            command
        }
    }
}
