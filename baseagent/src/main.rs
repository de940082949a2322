//! The `baseagent` command: a submission under drydock, or an agent in a local folder.

mod terminal;

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use baseagent::Config;
use clap::Parser;
use drydock_bridge::{
    Assignment, Defaults, Ending, Environment, Finish, Handshake, Local, Session,
};

use self::terminal::{Terminal, print_stderr};

/// A terminal agent. With no instruction it expects drydock on its standard input and output.
///
/// The model is reached through OPENAI_BASE_URL and OPENAI_API_KEY or, with
/// LLM_API_FORMAT=anthropic_messages, ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY. OpenAI's own host
/// gets openai_responses by default, and any other gets openai_chat_completions.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// Work on this alone, on this machine and with no sandbox
    #[arg(short, long)]
    instruction: Option<String>,
    /// The settings [default: baseagent.toml, if there is one]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The model [default: LLM_MODEL]
    #[arg(short, long, requires = "instruction")]
    model: Option<String>,
    /// The folder to work in
    #[arg(short = 'C', long, value_name = "DIR", default_value = ".", requires = "instruction")]
    workdir: String,
    /// Write trajectory.json here
    #[arg(long, value_name = "DIR", requires = "instruction")]
    logs_dir: Option<String>,
    /// Change files and run commands without asking
    #[arg(short, long, requires = "instruction")]
    yes: bool,
}

type Outcome = Result<ExitCode, Box<dyn Error>>;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = match &cli.instruction {
            Some(instruction) => runtime.block_on(run_standalone(&cli, instruction)),
            None => runtime.block_on(run_under_drydock(&cli)),
        };
        // Do not wait for blocking tasks: one may still be reading an answer from standard input.
        runtime.shutdown_background();
        outcome
    };
    run().unwrap_or_else(|error| {
        print_stderr(&format!("baseagent: {error}\n"));
        ExitCode::from(2)
    })
}

fn load_config(cli: &Cli) -> Result<Config, baseagent::ConfigError> {
    cli.config.as_deref().map_or_else(|| Config::discover(Path::new(".")), Config::load)
}

async fn run_under_drydock(cli: &Cli) -> Outcome {
    const HINT: &str = "pass --instruction to work alone, or run this under drydock";
    if io::stdin().is_terminal() {
        return Err(HINT.into());
    }
    let session = Session::connect().await.map_err(|error| format!("{error}; {HINT}"))?;
    let finish = match load_config(cli) {
        Ok(config) => baseagent::run(&session, config).await,
        Err(error) => {
            Finish { ending: Ending::LoadFailed, ..Finish::with_summary(error.to_string()) }
        }
    };
    session.finish(finish).await?;
    Ok(ExitCode::SUCCESS)
}

async fn run_standalone(cli: &Cli, instruction: &str) -> Outcome {
    let mut config = load_config(cli)?.with_hook(Terminal);
    if instruction.trim().is_empty() {
        return Err("the instruction is empty".into());
    }
    if io::stdin().is_terminal() {
        config = config.with_person(Terminal);
    } else if !cli.yes {
        return Err("there is no terminal to ask on; pass --yes".into());
    }
    if cli.yes {
        config = config.without_asking();
    }
    let workdir = std::path::absolute(&cli.workdir)?.to_string_lossy().into_owned();
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut env: BTreeMap<_, _> = variables.collect();
    env.extend(cli.model.clone().map(|model| ("LLM_MODEL".into(), model)));
    // Commands inherit this process's variables, so blank the model's API keys for them.
    let blanked = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"].map(|name| (name.into(), String::new()));
    let local = Local::new(Defaults { workdir: workdir.clone(), user: None, env: blanked.into() })?;
    let logs_dir = cli.logs_dir.clone().unwrap_or_default();
    let handshake = Handshake { workdir, logs_dir, env, ..Handshake::default() };
    let assignment = Assignment { instruction: instruction.into(), deadline: f64::INFINITY };

    let work = baseagent::solve(Environment::new(local.clone()), &handshake, assignment, config);
    let finish = tokio::select! {
        finish = work => Some(finish),
        _ = tokio::signal::ctrl_c() => None,
    };
    local.settle().await;
    finish.map_or(Ok(ExitCode::from(130)), |finish| print_result(finish, cli.logs_dir.is_some()))
}

fn print_result(finish: Finish, wanted_logs: bool) -> Outcome {
    let summary = finish.summary.unwrap_or_default();
    // An agent that failed to load has no metadata, and its summary is the error.
    let metadata = serde_json::Value::from(finish.metadata.ok_or(summary.as_str())?);
    if wanted_logs && let Some(error) = metadata["trajectory_error"].as_str() {
        print_stderr(&format!("baseagent: {error}\n"));
    }
    print_stderr(&format!(
        "{} model calls, {} tokens in, {} out; tool cache hit rate {:.0}%\n",
        metadata["model_calls"],
        finish.input_tokens.unwrap_or(0),
        finish.output_tokens.unwrap_or(0),
        metadata["tool_cache"]["hit_rate"].as_f64().unwrap_or(0.0) * 100.0,
    ));
    writeln!(io::stdout(), "{summary}")?;
    Ok(ExitCode::from(u8::from(metadata["stop"] != "done")))
}
