//! Tries a model outside any job, as `drydock doctor -m` does.

use std::path::Path;

use anyhow::Result;
use drydock_core::ModelConfig;
use drydock_gateway::{Checkup, Gateway};
use drydock_inputs::variables::VariableSources;

/// Makes one real call with a tool, through the gateway. An error says what is wrong.
///
/// The key comes from `env_file`, the environment or `.env`, as it does for a run.
pub async fn try_model(model: ModelConfig, env_file: Option<&Path>) -> Result<Checkup> {
    let variables = VariableSources::load(env_file, Path::new(""))?;
    Gateway::new(model, &|name| variables.key(name), 0.0)?.check_up().await
}
