//! `drydock doctor` and `drydock clean`: the state of the engine, or of a model.

use std::path::{Path, PathBuf};

use anyhow::Result;
use drydock_core::text::printable;
use drydock_core::{ModelConfig, secret};
use drydock_runner::{Checkup, Diagnosis, Event, Events, Harness, Health, try_model};

use crate::flags::EngineFlags;
use crate::model_flags::{ModelFlags, ModelLimitFlags};
use crate::output::{Exit, print, say};

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    engine: EngineFlags,
    #[command(
        flatten,
        next_help_heading = "Model, to check with one real call in place of the engine"
    )]
    model: ModelFlags,
    /// Read the key from this file
    #[arg(long, value_name = "FILE", requires = "model")]
    env_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Clean {
    /// Also remove the images that drydock built or kept on this machine
    #[arg(long)]
    images: bool,
    #[command(flatten)]
    engine: EngineFlags,
}

pub async fn doctor(args: Doctor) -> Result<Exit> {
    let limits = ModelLimitFlags::default();
    let mut models = args.model.configs(&Default::default(), &limits)?;
    anyhow::ensure!(models.len() <= 1, "doctor checks one model at a time");
    let findings = match models.pop() {
        Some(model) => examine_model(model, args.env_file.as_deref()).await,
        None => {
            args.model.check_unused(&limits)?;
            let events = Events::to(|event| {
                if let Event::Preparing { message } = event {
                    say(message);
                }
            });
            Harness::new(args.engine.into(), None).doctor_with_events(events).await?
        }
    };
    for (health, subject, finding) in &findings {
        let mark = match health {
            Health::Good => "ok",
            Health::Limited => "note",
            Health::Broken => "FAIL",
        };
        let finding = printable(finding).replace('\n', &format!("\n{:18}", ""));
        print(format!("{mark:<6}{subject:<12}{finding}"));
    }
    Ok(Exit::of_check(findings.iter().all(|(health, ..)| *health != Health::Broken)))
}

async fn examine_model(model: ModelConfig, env_file: Option<&Path>) -> Vec<Diagnosis> {
    let label = model.label();
    let Checkup { format, called_tool, usage, is_estimated, limits } =
        match try_model(model, env_file).await {
            Ok(checkup) => checkup,
            Err(error) => {
                return vec![(
                    Health::Broken,
                    "model",
                    secret::redact(&format!("{error:#}")).into(),
                )];
            }
        };
    let tools = if called_tool {
        (Health::Good, "tools", "it called the tool that it was offered".into())
    } else {
        let problem = "no tool support: it was told to call a tool, and answered with text alone";
        (Health::Broken, "tools", problem.into())
    };
    let counts = format!("{} in, {} out", usage.input_tokens, usage.output_tokens);
    let tokens = if is_estimated {
        (Health::Limited, "tokens", format!("about {counts}; the server reports no counts"))
    } else {
        (Health::Good, "tokens", counts)
    };
    let cost = match usage.cost_usd.zip(usage.cost_source) {
        Some((usd, source)) => {
            (Health::Good, "cost", format!("${usd:.6}, from {}", source.phrase()))
        }
        None => {
            (Health::Limited, "cost", "unknown; give --price to see costs and to limit them".into())
        }
    };
    let window = match limits.context_window {
        Some(tokens) => (Health::Good, "window", format!("{tokens} tokens")),
        None => (Health::Limited, "window", "unknown, so agents use their own default".into()),
    };
    vec![
        (Health::Good, "model", format!("{label} answers in {format}")),
        tools,
        tokens,
        cost,
        window,
    ]
}

pub async fn clean(args: Clean) -> Result<Exit> {
    let removed = Harness::new(args.engine.into(), None).clean(args.images).await?;
    print(format!("Removed {}.", removed.join(", ")));
    Ok(Exit::DONE)
}
