//! A bare container for this workspace's own tests. Not a stable interface.

use std::{path::Path, time::Duration};

use clap::Parser;
use drydock_bridge::Environment;

use crate::{
    engine::{Engine, Limits, Placement},
    event::Events,
    images::{Images, Source},
    sandbox::{Sandbox, Setup},
};

#[derive(Parser)]
struct FromVariables {
    #[command(flatten)]
    placement: Placement,
}

/// Runs `work` in a new container, with 256 MB, of the Dockerfile in `context`, on the engine that
/// `DRYDOCK_ENV` names.
pub async fn with_container<T>(
    context: &Path,
    work: impl AsyncFnOnce(Environment) -> T,
) -> anyhow::Result<T> {
    let engine = Engine::connect(&FromVariables::try_parse_from(["test"])?.placement).await?;
    let source = Source {
        context: Some(context.to_owned()),
        build_timeout: Duration::from_secs(600),
        offline: true,
        ..Source::default()
    };
    let image =
        Images::new(engine.clone(), Events::channel().0, false).get(&source, "a test").await?;
    let limits = Limits { cpus: 2.0, memory_mb: 256, processes: 512 };
    let setup = Setup::offline(&image, limits);
    let sandbox = Sandbox::start(&engine, setup).await?;
    let outcome = work(sandbox.environment.clone()).await;
    drop(sandbox);
    engine.finish_chores().await;
    Ok(outcome)
}
