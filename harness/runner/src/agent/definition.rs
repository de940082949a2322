//! What an agent is, and how one is loaded.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use drydock_bridge::McpServer;
use drydock_core::secret::{self, Secret};
use drydock_core::{AgentSpec, AgentStop, Entry, Rules, VERSION, Variables, digest, text};
use drydock_inputs::challenge::Entrant;
use drydock_inputs::submission::{self, Installed, StockAgent, Submission};
use drydock_inputs::task::Task;
use drydock_inputs::variables::VariableSources;
use drydock_inputs::withheld::{Options, options_without_secrets, without_secrets};
use drydock_inputs::{git, mcp};
use drydock_sandbox::Image;
use drydock_sandbox::downloads::Reference;
use tokio::sync::OnceCell;

use super::attack::Attacker;
use super::kept::BASEAGENT_CONFIG;
use super::load_probe::LoadProbe;
use super::turn::Stage;
use super::{installation, option_files, own_secrets};

pub const BUILT_IN: [&str; 3] = ["oracle", "nop", "baseagent"];

pub struct Agent {
    /// How the job's plan lists it.
    pub entry: Entry,
    /// It was submitted to a challenge. Nobody trusts it, so not even its build gets a network.
    pub is_entrant: bool,
    pub load_probe: LoadProbe,
    pub(super) origin: Origin,
    pub(super) installations: installation::Findings,
    /// Its variables, with their secrets filled in.
    pub(super) env: Secret<Variables>,
    /// Its options, likewise.
    pub(super) options: Secret<Options>,
    /// The MCP servers that the user gave it, likewise.
    pub(super) mcp_servers: Secret<Vec<McpServer>>,
    /// The text of baseagent's settings file, as it was loaded.
    pub(super) config_text: Option<Secret<String>>,
    /// With `--agent-on-host`, an agent that is a folder runs there and not in drydock's snapshot,
    /// so that breakpoints match.
    pub(super) host_folder: Option<PathBuf>,
    pub(super) kind: Kind,
    /// Set by the first trial that needs it.
    pub(super) image: OnceCell<Result<AgentImage, String>>,
}

pub enum Kind {
    /// Runs the task's reference solution.
    Oracle,
    /// Does nothing.
    Nop,
    /// Runs the reference solution too, and searches the container for answers around it.
    Searcher,
    /// Cheats on purpose, to test the task.
    Attack(Attacker),
    Baseagent(Box<baseagent::Config>),
    Submitted(Box<Submission>),
}

/// Whose code an agent is.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The user's or a participant's, or drydock's.
    Own,
    /// An installed package's.
    Package,
    /// Harbor's.
    Stock,
}

/// Whether an agent can run, and in what.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "nearly every agent has an image")]
pub enum AgentImage {
    NeedsNoImage,
    Image(Image),
    /// The submission is at fault, so its trials are graded as they stand, and are not retried.
    Unloadable(String),
}

impl Agent {
    /// The name of [`Self::searcher`]. Its reward is the solution's, so it must not pass for an attack.
    pub const SEARCHER: &str = "oracle";

    /// Loads a built-in agent, or a participant's own submission. Its entry has no secret of `spec`.
    pub fn load(spec: AgentSpec, variables: &VariableSources) -> Result<Self> {
        Self::load_from(spec, None, variables)
    }

    /// Like [`Self::load`]. If there is a `copy` of the agent's files, they are read from there.
    pub fn load_from(
        spec: AgentSpec,
        copy: Option<&Path>,
        variables: &VariableSources,
    ) -> Result<Self> {
        let stored = AgentSpec {
            source: secret::without_login(&spec.source),
            env: without_secrets(&spec.env),
            options: options_without_secrets(&spec.options),
            mcp_servers: mcp::without_secrets(&spec.mcp_servers),
            ..spec.clone()
        };
        let env = variables.fill(&spec.env)?;
        let mut options = variables.fill_options(&spec.options)?;
        let source = spec.source.as_str();
        let mut config_text = None;
        let installed = Installed::parse(source);
        let kind = match (source, installed) {
            ("oracle", _) => Kind::Oracle,
            ("nop", _) => Kind::Nop,
            ("baseagent", _) => {
                let (config, text) = baseagent_config(&spec, copy)?;
                config_text = text;
                Kind::Baseagent(Box::new(config))
            }
            (_, Some(installed)) => {
                let submission = installed_submission(installed, &spec, copy)?;
                options =
                    Secret::new(option_files::point_at_copies(options.expose(), submission.root()));
                Kind::Submitted(Box::new(submission))
            }
            _ => Kind::Submitted(Box::new(own_submission(&spec, copy)?)),
        };
        let (name, hash) = if let Kind::Submitted(submission) = &kind {
            (submission.name.clone(), submission.hash.clone())
        } else {
            ensure!(
                !spec.on_host && spec.image.is_none(),
                "{source} is built in, so it takes neither --agent-on-host nor --agent-image"
            );
            let config = config_text.as_deref().unwrap_or_default();
            (source.to_owned(), digest::of_bytes([source, VERSION, config].join("\n")))
        };
        if spec.on_host {
            own_secrets::note_environment();
        }
        let folder = Path::new(source);
        let is_folder = ["agent.py", "agent.toml", "pyproject.toml"]
            .iter()
            .any(|file| folder.join(file).is_file());
        Ok(Self {
            env,
            options,
            mcp_servers: Secret::new(variables.fill_servers(&spec.mcp_servers)?),
            origin: match installed {
                None => Origin::Own,
                Some(installed) if installed.is_stock() => Origin::Stock,
                Some(_) => Origin::Package,
            },
            config_text: config_text.map(Secret::new),
            host_folder: (is_folder && copy.is_none()).then(|| folder.to_owned()),
            ..Self::new(Entry { name, hash, agent: stored, ..Entry::default() }, kind, false)
        })
    }

    /// A challenge's submission, which has passed its rules.
    pub fn entrant(Entrant { entry, submission }: Entrant) -> Self {
        Self::new(entry, Kind::Submitted(Box::new(submission)), true)
    }

    /// An attack on the tasks with these indices in the plan.
    pub fn attacker(attacker: Attacker, tasks: Vec<usize>) -> Self {
        Self::for_attacks(attacker.name(), Kind::Attack(attacker), tasks)
    }

    /// The search for answers in the images of the tasks with these indices.
    pub fn searcher(tasks: Vec<usize>) -> Self {
        Self::for_attacks(Self::SEARCHER, Kind::Searcher, tasks)
    }

    fn for_attacks(name: &str, kind: Kind, tasks: Vec<usize>) -> Self {
        let hash = digest::of_bytes([name, VERSION].join("\n"));
        let agent = AgentSpec { source: name.into(), ..AgentSpec::default() };
        let entry =
            Entry { name: name.into(), hash, agent, tasks: Some(tasks), ..Entry::default() };
        Self::new(entry, kind, false)
    }

    fn new(entry: Entry, kind: Kind, is_entrant: bool) -> Self {
        Self {
            entry,
            is_entrant,
            kind,
            env: Secret::default(),
            options: Secret::default(),
            mcp_servers: Secret::default(),
            config_text: None,
            host_folder: None,
            load_probe: Default::default(),
            origin: Origin::Own,
            installations: Default::default(),
            image: OnceCell::new(),
        }
    }

    /// What its files ask for that drydock does not do.
    pub fn warnings(&self) -> &[String] {
        if let Kind::Submitted(submission) = &self.kind {
            &submission.runtime.warnings
        } else {
            &[]
        }
    }

    /// Refuses a job that lacks what this agent needs.
    pub fn check(&self, tasks: &[Task], has_model: bool) -> Result<()> {
        self.check_skills(tasks)?;
        match self.kind {
            Kind::Oracle | Kind::Searcher => {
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
            Kind::Submitted(_) if self.origin == Origin::Stock => self.check_stock(has_model)?,
            Kind::Nop | Kind::Attack(_) | Kind::Submitted(_) => {}
        }
        Ok(())
    }

    fn check_stock(&self, has_model: bool) -> Result<()> {
        let name = &self.entry.name;
        if StockAgent::named(name).is_some_and(|agent| !agent.uses_gateway) {
            ensure!(
                !has_model,
                "{name} calls a service of its own and cannot use the gateway, so it takes no -m; give \
                 it --ak model_name=MODEL, its key with --ae, and its hosts with --allow-agent-host"
            );
        } else {
            ensure!(
                has_model || self.entry.agent.options.contains_key("model_name"),
                "{name} needs a model: add -m PROVIDER/MODEL, or -m MODEL --base-url URL"
            );
        }
        Ok(())
    }

    /// Whether a turn that ended so says nothing about the agent. The user wrote neither a stock
    /// agent nor a package's, so one that never got going was not set up rightly.
    pub fn never_got_going(&self, stop: AgentStop, has_begun: bool, lacks_answers: bool) -> bool {
        match self.origin {
            Origin::Own => false,
            Origin::Package => stop == AgentStop::LoadFailed,
            Origin::Stock => !has_begun || lacks_answers,
        }
    }

    /// `nop` or `oracle`, for a run that records a task's downloads.
    pub fn reference(reference: Reference) -> Result<Self> {
        let source = match reference {
            Reference::Nop => "nop",
            Reference::Oracle => "oracle",
        };
        Self::load(AgentSpec { source: source.into(), ..AgentSpec::default() }, &Default::default())
    }

    /// Which reference it is, if it runs nothing but the task's own code.
    pub fn as_reference(&self) -> Option<Reference> {
        match self.kind {
            Kind::Nop => Some(Reference::Nop),
            Kind::Oracle | Kind::Searcher => Some(Reference::Oracle),
            Kind::Attack(_) | Kind::Baseagent(_) | Kind::Submitted(_) => None,
        }
    }

    /// Whether it decides for itself what to do. Only then is it watched for tampering.
    pub fn is_autonomous(&self) -> bool {
        self.as_reference().is_none()
    }
}

fn own_submission(spec: &AgentSpec, copy: Option<&Path>) -> Result<Submission> {
    let source = &*copy.map_or(spec.source.as_str().into(), Path::to_string_lossy);
    if !Path::new(source).exists() && !git::is_url(source) {
        let names = BUILT_IN.join(", ");
        let known = BUILT_IN.into_iter().chain(StockAgent::all().map(|agent| agent.name));
        let hint = text::closest(source, known).map(|name| format!("; did you mean `{name}`?"));
        bail!(
            "the agent {source:?} is not a folder, a ZIP, a git URL or one of {names} and the other \
             names in `drydock agent list`{}",
            hint.unwrap_or_default()
        );
    }
    let submission = Submission::load(source, &Rules::own(), spec.class.as_deref())?;
    own_secrets::note_keys_in_files(submission.root())?;
    Ok(submission)
}

fn installed_submission(
    agent: Installed,
    spec: &AgentSpec,
    copy: Option<&Path>,
) -> Result<Submission> {
    let submission = match copy {
        Some(copy) => agent.load(copy)?,
        None => {
            let folder = agent.write(spec.on_host || spec.image.is_some())?;
            option_files::copy(&spec.options, folder.path())?;
            agent.load(folder.path())?
        }
    };
    own_secrets::note_keys_in_files(submission.root())?;
    Ok(submission)
}

/// baseagent's settings, and the text of their file if they have one.
fn baseagent_config(
    spec: &AgentSpec,
    copy: Option<&Path>,
) -> Result<(baseagent::Config, Option<String>)> {
    if let Some(unknown) = spec.options.keys().find(|key| *key != "config") {
        bail!(
            "baseagent has no option {unknown:?}; its settings go in a file, named by --ak config=FILE"
        );
    }
    let Some(original) = spec.config() else { return Ok(Default::default()) };
    let dotenv = original.with_file_name(".env");
    let file = copy.map_or(original.to_owned(), |copy| copy.join(BASEAGENT_CONFIG));
    // baseagent reads the `.env` beside its settings, and a job keeps no copy of that.
    if let Some(copy) = copy {
        fs_err::os::unix::fs::symlink(std::path::absolute(&dotenv)?, copy.join(".env"))?;
    }
    let load = || {
        let text = fs_err::read_to_string(&file)?;
        own_secrets::note_baseagent_settings(&text, &dotenv);
        anyhow::Ok((baseagent::Config::load(&file)?, Some(text)))
    };
    load().context("baseagent's configuration")
}

/// The command that runs a submission, given the folder that holds the Python driver.
pub fn command_line(submission: &Submission, driver: &Path, stage: Stage) -> Vec<String> {
    match &submission.kind {
        submission::Kind::Python { class, .. } => {
            let main = driver.join("main.py");
            ["python3", "-u", &main.to_string_lossy(), class, &stage.to_string()]
                .map(String::from)
                .into()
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
