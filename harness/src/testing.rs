//! A bare container for this workspace's own tests. Not a stable interface.

use std::{path::Path, time::Duration};

use drydock_bridge::Environment;

use crate::{
    engine::{Engine, Limits},
    event::Events,
    images::{Images, Source},
    sandbox::{Sandbox, Setup},
};

/// Runs `work` in a new container, with 256 MB, of the Dockerfile in `context`.
pub async fn with_container<T>(
    context: &Path,
    work: impl AsyncFnOnce(Environment) -> T,
) -> anyhow::Result<T> {
    let engine = Engine::connect().await?;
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
