//! `drydock agent list|new|check|pack`: the agents that have a name, and the way from an empty folder
//! to the ZIP that is handed in.

use std::path::{Path, PathBuf};

use anyhow::Result;
use drydock_core::{Rules, text};
use drydock_runner::inputs::submission::{
    self, HARBOR_VERSION, Image, Kind, LeftOut, LoadError, Runtime, StockAgent, Submission,
    Template,
};
use serde::Deserialize;
use serde_json::json;

use crate::output::{Exit, print, say, shell_word};

/// The most paths that are listed under one heading.
const MAX_LISTED: usize = 200;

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
    /// Say whether a batch would accept an agent, without running any of it
    Check {
        /// A folder, a ZIP or a git URL
        #[arg(default_value = ".")]
        source: String,
        #[command(flatten)]
        rules: RulesOption,
        /// Print the verdict as JSON
        #[arg(long)]
        json: bool,
    },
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

pub fn run(command: AgentCommand) -> Result<Exit> {
    match command {
        AgentCommand::List { json } => Ok(list_agents(json)),
        AgentCommand::New { dir, rust } => new(&dir, rust),
        AgentCommand::Check { source, rules, json } => check(&source, &rules.read()?, json),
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

fn check(source: &str, rules: &Rules, json: bool) -> Result<Exit> {
    let verdict = match Submission::load(source, rules, None) {
        Ok(submission) => Ok(submission),
        Err(LoadError::Refused(refusal)) => Err(refusal),
        Err(LoadError::Failed(error)) => return Err(error),
    };
    if json {
        let accepted = verdict.as_ref().ok();
        let refusal = verdict.as_ref().err();
        let verdict = json!({
            "format": 1,
            "accepted": accepted.is_some(),
            "name": accepted.map(|submission| &submission.name),
            "hash": accepted.map(|submission| &submission.hash),
            "kind": accepted.map(|submission| match submission.kind {
                Kind::Python { .. } => "python",
                Kind::Program { .. } => "program",
            }),
            "reason": refusal.map(|refusal| refusal.code),
            "message": refusal.map(|refusal| &refusal.message),
        });
        print(format!("{verdict:#}"));
    } else {
        if let Ok(submission) = &verdict {
            list_left_out(submission.left_out());
        }
        print(match &verdict {
            Ok(submission @ Submission { name, hash, .. }) => {
                format!("accepted: {name} is {}\nhash: {hash}", describe(submission))
            }
            Err(refusal) => format!("refused: {refusal}"),
        });
    }
    Ok(Exit::of_check(verdict.is_ok()))
}

fn describe(submission: &Submission) -> String {
    match &submission.kind {
        Kind::Python { requirements, .. } => {
            let count = requirements.as_deref().map_or(0, |lines| lines.lines().count());
            let python =
                submission.runtime.pythons.first().filter(|it| **it != Runtime::BASE_PYTHON);
            let python = python.map(|minor| format!(", for Python 3.{minor}")).unwrap_or_default();
            format!("a Python agent with {}{python}", text::count(count, "requirement"))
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

fn list_left_out(left_out: &[LeftOut]) {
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
