//! `drydock agent list|new|check|pack`: the agents that have a name, and the way from an empty folder
//! to the ZIP that is handed in.

use std::path::{Path, PathBuf};

use anyhow::Result;
use drydock_core::{Rules, secret, text};
use drydock_runner::LoadFailure;
use drydock_runner::inputs::submission::{
    self, HARBOR_VERSION, Image, Kind, LeftOut, LoadError, Runtime, StockAgent, Submission,
    Template,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::flags::{EngineFlags, JobFlags};
use crate::output::{Exit, print, say, shell_word};
use crate::progress::{unfinished, with_progress};

/// The most paths that are listed under one heading.
const MAX_LISTED: usize = 200;
const NOT_LOADED: &str = "Its files meet the rules, but it was not loaded. So a syntax error, a missing \
    import or a package that does not install may remain. To check only the files, pass --no-load.";

#[derive(clap::Subcommand)]
pub enum AgentCommand {
    /// Show the agents that -a knows by name
    List {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Write a working agent to start from
    New {
        /// The folder to write it in
        dir: PathBuf,
        /// Write a copy of baseagent, in Rust, in place of a small Python agent
        #[arg(long)]
        rust: bool,
    },
    /// Say whether a batch would accept an agent, and load it in its container
    Check(Box<CheckArgs>),
    /// Write the ZIP to hand in and print its hash. A Rust agent is built first
    Pack {
        /// The agent's folder
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// The ZIP to write [default: DIR.zip]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// The Linux target to build a Rust agent for [default: one for this processor]
        #[arg(long, value_name = "TRIPLE")]
        target: Option<String>,
        #[command(flatten)]
        rules: RulesOption,
    },
}

#[derive(clap::Args)]
pub struct CheckArgs {
    /// A folder, a ZIP or a git URL
    #[arg(default_value = ".")]
    source: String,
    #[command(flatten)]
    rules: RulesOption,
    /// Check only its files: run none of it, and need no container engine
    #[arg(long)]
    no_load: bool,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineFlags,
}

#[derive(clap::Args)]
pub struct RulesOption {
    /// Apply this challenge's rules in place of the defaults
    #[arg(long, value_name = "FILE")]
    challenge: Option<PathBuf>,
}

impl RulesOption {
    /// Reads only the `[rules]` table, since a participant does not have the tasks that the file names.
    fn read(&self) -> Result<Rules> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Challenge {
            rules: Rules,
        }
        let challenge = self.challenge.as_deref().map(text::read_toml::<Challenge>).transpose()?;
        Ok(challenge.unwrap_or_default().rules)
    }
}

pub async fn run(command: AgentCommand) -> Result<Exit> {
    match command {
        AgentCommand::List { json } => Ok(list_agents(json)),
        AgentCommand::New { dir, rust } => new(&dir, rust),
        AgentCommand::Check(args) => check(*args).await,
        AgentCommand::Pack { dir, output, target, rules } => {
            pack(&dir, output.as_deref(), target.as_deref(), &rules.read()?)
        }
    }
}

fn list_agents(json: bool) -> Exit {
    let built_in = [
        ("oracle", "runs the task's solution"),
        ("nop", "does nothing"),
        ("baseagent", "drydock's template agent"),
    ];
    if json {
        let built_in = built_in.map(|(name, _)| name);
        let stock = Vec::from_iter(StockAgent::all());
        let list =
            json!({ "format": 1, "built_in": built_in, "harbor": HARBOR_VERSION, "stock": stock });
        print(format!("{list:#}"));
        return Exit::DONE;
    }
    print("Built in:");
    built_in.iter().for_each(|(name, what)| print(format!("  {name:16}  {what}")));
    print(format!("Stock agents, run by the adapters of Harbor {HARBOR_VERSION}:"));
    for StockAgent { name, tested, uses_gateway } in StockAgent::all() {
        let status = match (tested, uses_gateway) {
            (true, _) => "tested",
            (_, true) => "not tested",
            (_, false) => {
                "not tested; calls its own service, so it needs a network and its own key"
            }
        };
        print(format!("  {name:16}  {status}"));
    }
    Exit::DONE
}

fn new(dir: &Path, rust: bool) -> Result<Exit> {
    let word = shell_word(dir);
    let (template, language, next) = if rust {
        (Template::rust(), "Rust", format!("Build it with: drydock agent pack {word}"))
    } else {
        (Template::python(), "Python", how_to_run(dir))
    };
    template.write(dir)?;
    say(format!("Wrote a {language} agent in {}. {next}", dir.display()));
    Ok(Exit::DONE)
}

async fn check(args: CheckArgs) -> Result<Exit> {
    let submission = match Submission::load(&args.source, &args.rules.read()?, None) {
        Ok(submission) => submission,
        Err(LoadError::Refused(refusal)) => {
            let verdict = Verdict::refused(refusal.code.to_string(), refusal.message.clone());
            verdict.print(args.json, &format!("refused: {refusal}"));
            return Ok(Exit::CHECK_FAILED);
        }
        Err(LoadError::Failed(error)) => return Err(error),
    };
    if !args.json {
        list_left_out(submission.left_out());
    }
    warn(&submission.runtime.warnings);
    let accepted = Verdict::accepted(&submission);
    let Submission { name, hash, .. } = &submission;
    let summary = format!("{name} is {}", describe(&submission));
    let hash = format!("hash: {hash}");
    if args.no_load {
        accepted.print(args.json, &format!("accepted, and not loaded: {summary}\n{hash}"));
        return Ok(Exit::DONE);
    }

    let flags = JobFlags { engine: args.engine, ..JobFlags::default() };
    let harness = flags.harness();
    match with_progress(&flags, |options| harness.check_load(submission, options)).await {
        Ok(None) => {
            let verdict = Verdict { loads: Some(true), ..accepted };
            verdict.print(args.json, &format!("accepted: {summary}, and it loads\n{hash}"));
            Ok(Exit::DONE)
        }
        Ok(Some(LoadFailure { message, log })) => {
            log.into_iter().for_each(say);
            let message = secret::redact(&message).into_owned();
            let line = format!("refused: it does not load: {message} (load_failed)");
            let verdict =
                Verdict { loads: Some(false), ..Verdict::refused("load_failed".into(), message) };
            verdict.print(args.json, &line);
            Ok(Exit::CHECK_FAILED)
        }
        Err(error) => {
            accepted.print(args.json, &format!("accepted, and not loaded: {summary}\n{hash}"));
            say(format!("error: {error:#}\n{NOT_LOADED}"));
            Ok(unfinished())
        }
    }
}

/// What `agent check --json` prints.
#[derive(Default, Serialize)]
struct Verdict {
    format: u32,
    accepted: bool,
    /// `None` if nobody has tried.
    loads: Option<bool>,
    name: Option<String>,
    hash: Option<String>,
    kind: Option<&'static str>,
    reason: Option<String>,
    message: Option<String>,
    warnings: Vec<String>,
}

impl Verdict {
    fn accepted(submission: &Submission) -> Self {
        Self {
            format: 1,
            accepted: true,
            name: Some(submission.name.clone()),
            hash: Some(submission.hash.clone()),
            kind: Some(match submission.kind {
                Kind::Python { .. } => "python",
                Kind::Program { .. } => "program",
            }),
            warnings: submission.runtime.warnings.clone(),
            ..Self::default()
        }
    }

    fn refused(reason: String, message: String) -> Self {
        Self { format: 1, reason: Some(reason), message: Some(message), ..Self::default() }
    }

    fn print(&self, as_json: bool, in_words: &str) {
        print(if as_json { format!("{:#}", json!(self)) } else { in_words.to_owned() });
    }
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
}

fn describe(submission: &Submission) -> String {
    match &submission.kind {
        Kind::Python { class, requirements } => {
            let count = requirements.as_deref().map_or(0, |lines| lines.lines().count());
            let python =
                submission.runtime.pythons.first().filter(|it| **it != Runtime::BASE_PYTHON);
            let python = python.map(|minor| format!(", for Python 3.{minor}")).unwrap_or_default();
            let noun = if submission.runtime.is_locked { "locked package" } else { "requirement" };
            let class = if class == "agent:Agent" { String::new() } else { format!(" ({class})") };
            format!("a Python agent{class} with {}{python}", text::count(count, noun))
        }
        Kind::Program { image: Image::Base, .. } => "a program for the base image".to_owned(),
        Kind::Program { image: Image::Named(name), .. } => format!("a program for {name}"),
        Kind::Program { image: Image::Dockerfile, .. } => "a program with a Dockerfile".to_owned(),
    }
}

fn pack(dir: &Path, output: Option<&Path>, target: Option<&str>, rules: &Rules) -> Result<Exit> {
    match submission::pack(dir, output, target, rules) {
        Ok(packed) => {
            list(&format!("Packed {}:", text::count(packed.files.len(), "file")), &packed.files);
            list_left_out(&packed.left_out);
            warn(&packed.warnings);
            say(format!("Wrote {}. {}", packed.path.display(), how_to_run(&packed.path)));
            print(packed.hash);
            Ok(Exit::DONE)
        }
        Err(LoadError::Refused(refusal)) => {
            say(format!("No ZIP was written, since a batch would refuse it: {refusal}"));
            Ok(Exit::CHECK_FAILED)
        }
        Err(LoadError::Failed(error)) => Err(error),
    }
}

pub fn list_left_out(left_out: &[LeftOut]) {
    let lines = left_out.iter().map(|LeftOut { path, reason }| format!("{path} ({reason})"));
    list("Left out:", &Vec::from_iter(lines));
}

fn list(heading: &str, lines: &[String]) {
    if !lines.is_empty() {
        say(heading);
    }
    lines.iter().take(MAX_LISTED).for_each(|line| say(format!("  {line}")));
    if lines.len() > MAX_LISTED {
        say(format!("  and {} more", lines.len() - MAX_LISTED));
    }
}

fn how_to_run(agent: &Path) -> String {
    format!("Run it with: drydock run TASKS -a {} -m PROVIDER/MODEL", shell_word(agent))
}
