//! The flags of `harbor run` that drydock takes only so that Harbor's commands work, and the messages
//! for those that it does not take.

use anyhow::{Result, ensure};
use clap::error::{ContextKind, ErrorKind};
use drydock_runner::inputs::job_file::JobFile;
use drydock_runner::inputs::job_file::unsupported::{check_engine, flag_refusal};

use crate::model_flags::ModelFlags;

#[derive(clap::Args)]
pub struct HarborFlags {
    #[arg(long, hide = true, overrides_with = "delete")]
    no_delete: bool,
    #[arg(long, hide = true)]
    delete: bool,
    #[arg(long, hide = true, overrides_with = "force_build")]
    no_force_build: bool,
    #[arg(long, alias = "sm", hide = true)]
    skip_model_parsing_and_provider_mapping: bool,
    /// Each of these turns off something that drydock never does.
    #[arg(long = "no-stream", hide = true, action = clap::ArgAction::Count, aliases = [
        "enable-verification",
        "no-export-traces",
        "no-export-sharegpt",
        "no-export-push",
        "no-export-instruction-metadata",
        "no-export-verifier-metadata",
    ])]
    _defaults: u8,
}

impl HarborFlags {
    pub fn apply(&self, file: &mut JobFile, model: &ModelFlags) -> Result<()> {
        file.keep = self.no_delete || file.keep && !self.delete;
        file.force_build &= !self.no_force_build;
        if self.skip_model_parsing_and_provider_mapping {
            let has_server = file.agents.iter().any(|agent| agent.model.base_url.is_some());
            ensure!(
                has_server || model.has_base_url(),
                "--sm needs --base-url, with which a model's name is always sent as it is"
            );
            file.agents.iter_mut().for_each(|agent| agent.model.keeps_provider = true);
        }
        Ok(())
    }
}

/// If clap's `error` is about something that Harbor has, says what to do instead.
pub fn refusal(error: &clap::Error) -> Option<String> {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let flag = context(ContextKind::InvalidArg);
    match error.kind() {
        ErrorKind::UnknownArgument if context(ContextKind::Usage).contains("drydock run ") => {
            flag_refusal(&flag)
        }
        ErrorKind::UnknownArgument if context(ContextKind::Usage).contains("drydock jobs ") => {
            let command = match flag.as_str() {
                "start" => "run",
                "resume" => "resume JOB",
                _ => return None,
            };
            Some(format!("Harbor's `jobs {flag}` is `drydock {command}`"))
        }
        ErrorKind::InvalidValue if flag.starts_with("--env ") => {
            let name = Some(context(ContextKind::InvalidValue)).filter(|name| !name.is_empty())?;
            Some(check_engine(name).err()?.to_string())
        }
        ErrorKind::InvalidSubcommand
            if context(ContextKind::InvalidSubcommand).starts_with("trial") =>
        {
            Some("drydock runs a single trial as a job: drydock run -p TASK -a AGENT".to_owned())
        }
        _ => None,
    }
}
