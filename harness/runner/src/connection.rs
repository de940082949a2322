//! Connects to engines, and holds what the jobs on one engine share.

use std::num::NonZeroU32;
use std::sync::Arc;

use anyhow::{Result, ensure};
use drydock_core::{Event, Placement};
use drydock_inputs::task::Task;
use drydock_sandbox::images::{ImageCache, Images};
use drydock_sandbox::{Features, NoEngine, SharedEngine, configured_timeout, engine_kind};
use tokio::sync::Mutex;

use crate::admission::Admission;
use crate::request::RunOptions;

/// One request's use of an engine that has answered. All but `options` is shared with the other
/// requests on that engine.
#[derive(Clone)]
pub struct Connection {
    pub options: RunOptions,
    pub placement: Placement,
    pub engine: SharedEngine,
    pub admission: Arc<Admission>,
    image_cache: Arc<ImageCache>,
}

impl Connection {
    /// The engine's images, as this request sees them.
    pub fn images(&self) -> Images {
        Images::new(self.image_cache.clone(), self.options.events.clone(), self.options.force_build)
    }
}

/// A harness's connections. It has more than one only if it resumes a job that ran elsewhere.
#[derive(Default)]
pub struct Connections {
    pub placement: Placement,
    concurrency: Option<NonZeroU32>,
    open: Mutex<Vec<Connection>>,
}

impl Connections {
    pub fn new(placement: Placement, concurrency: Option<NonZeroU32>) -> Self {
        Self { placement, concurrency, ..Self::default() }
    }

    pub fn with_engine(self, engine: SharedEngine) -> Self {
        Self { open: Mutex::new(vec![self.share(self.placement.clone(), engine)]), ..self }
    }

    fn share(&self, placement: Placement, engine: SharedEngine) -> Connection {
        let admission = Arc::new(Admission::new(self.concurrency, engine.capabilities().machine));
        let image_cache = ImageCache::new(engine.clone());
        Connection { options: RunOptions::default(), placement, engine, admission, image_cache }
    }

    /// Connects, unless the engine lacks something that `tasks` or `options` need. `earlier` is
    /// where the job ran before. It fills in whatever the harness's own placement leaves unsaid.
    pub async fn get(
        &self,
        tasks: &[Task],
        earlier: &Option<Placement>,
        options: RunOptions,
    ) -> Result<Connection> {
        let placement = self.placement.clone().or(earlier.clone().unwrap_or_default());
        configured_timeout()?;
        let kind = engine_kind(&placement)?;
        check_features(kind.check(&placement)?, tasks, &options)?;

        let mut open = self.open.lock().await;
        let index = open.iter().position(|it| it.placement == placement).unwrap_or(open.len());
        if index == open.len() {
            let engine = kind.connect(&placement).await.map_err(NoEngine)?;
            open.push(self.share(placement, engine));
        }
        // The engine that answered may have fewer features than its kind: Podman has no Compose.
        let capabilities = open[index].engine.capabilities();
        check_features(capabilities.features, tasks, &options)?;
        for limit in &capabilities.unenforced_limits {
            options.events.warn(format!(
                "this engine cannot enforce {limit} limits, which can change scores"
            ));
        }
        tracing::info!("connected to {}", capabilities.features.product);
        options.events.send(Event::Connected);
        Ok(Connection { options, ..open[index].clone() })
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
    let refusal = format!("Docker Compose is not supported on {product}, and these tasks use it");
    ensure!(features.compose || names.is_empty(), "{refusal}: {}", names.join(", "));
    Ok(())
}
