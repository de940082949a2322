//! Connects to engines, and holds what the jobs on one engine share.

use std::{num::NonZeroU32, sync::Arc};

use anyhow::{Result, ensure};
use drydock_core::{Event, Placement};
use drydock_inputs::task::Task;
use drydock_sandbox::{
    Features, NoEngine, SharedEngine, configured_timeout, engine_kind,
    images::{ImageCache, Images},
};
use tokio::sync::Mutex;

use crate::{admission::Admission, request::RunOptions};

/// An engine that has answered.
pub struct Connection {
    pub placement: Placement,
    pub engine: SharedEngine,
    pub admission: Admission,
    pub concurrency: Option<NonZeroU32>,
    image_cache: Arc<ImageCache>,
}

impl Connection {
    fn new(
        placement: Placement,
        engine: SharedEngine,
        concurrency: Option<NonZeroU32>,
    ) -> Arc<Self> {
        let admission = Admission::new(concurrency, engine.capabilities().machine);
        let image_cache = ImageCache::new(engine.clone());
        Arc::new(Self { placement, engine, admission, concurrency, image_cache })
    }

    /// The engine's images, as one request sees them.
    pub fn images(&self, options: &RunOptions) -> Images {
        Images::new(self.image_cache.clone(), options.events.clone(), options.force_build)
    }
}

/// A harness's connections. It has more than one only if it resumes a job that ran elsewhere.
#[derive(Default)]
pub struct Connections {
    pub placement: Placement,
    concurrency: Option<NonZeroU32>,
    open: Mutex<Vec<Arc<Connection>>>,
}

impl Connections {
    pub fn new(placement: Placement, concurrency: Option<NonZeroU32>) -> Self {
        Self { placement, concurrency, ..Self::default() }
    }

    pub fn with_engine(engine: SharedEngine, concurrency: Option<NonZeroU32>) -> Self {
        let connection = Connection::new(Placement::default(), engine, concurrency);
        Self { concurrency, open: Mutex::new(vec![connection]), ..Self::default() }
    }

    /// Connects, unless the engine lacks something that `tasks` or `options` need. `earlier` is
    /// where the job ran before. It fills in whatever the harness's own placement leaves unsaid.
    pub async fn get(
        &self,
        tasks: &[Task],
        earlier: &Option<Placement>,
        options: &RunOptions,
    ) -> Result<Arc<Connection>> {
        let placement = self.placement.clone().or(earlier.clone().unwrap_or_default());
        configured_timeout()?;
        let kind = engine_kind(&placement)?;
        check_features(kind.check(&placement)?, tasks, options)?;

        let mut open = self.open.lock().await;
        let connection = match open.iter().find(|connection| connection.placement == placement) {
            Some(connection) => connection.clone(),
            None => {
                let engine = kind.connect(&placement).await.map_err(NoEngine)?;
                let connection = Connection::new(placement, engine, self.concurrency);
                open.push(connection.clone());
                connection
            }
        };
        // The engine that answered may have fewer features than its kind: Podman has no Compose.
        let capabilities = connection.engine.capabilities();
        check_features(capabilities.features, tasks, options)?;
        for limit in &capabilities.unenforced_limits {
            let warning =
                format!("this engine cannot enforce {limit} limits, which can change scores");
            options.events.warn(warning);
        }
        tracing::info!("connected to {}", capabilities.features.product);
        options.events.send(Event::Connected);
        Ok(connection)
    }
}

fn check_features(features: Features, tasks: &[Task], options: &RunOptions) -> Result<()> {
    let product = features.product;
    ensure!(
        features.commit || !options.keep,
        "--keep is not supported on {product}, which cannot save a container"
    );
    let uses_compose = |task: &&Task| {
        let verifiers = task.steps.iter().filter_map(|step| step.separate.as_ref());
        verifiers.chain([&task.environment]).any(|environment| environment.compose.is_some())
    };
    let names: Vec<_> = tasks.iter().filter(uses_compose).map(|task| &*task.name).collect();
    ensure!(
        features.compose || names.is_empty(),
        "Docker Compose is not supported on {product}, and these tasks use it: {}",
        names.join(", ")
    );
    Ok(())
}
