//! Connects to engines, and holds what the jobs on one engine share.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use anyhow::{Result, ensure};
use drydock_core::{Event, OrLog, Placement};
use drydock_inputs::task::Task;
use drydock_sandbox::downloads::DownloadCache;
use drydock_sandbox::images::{ImageCache, Images};
use drydock_sandbox::{Features, NoEngine, SharedEngine, configured_timeout, engine_kind};
use tokio::sync::Mutex;

use crate::admission::Admission;
use crate::load::UnusableTasks;
use crate::request::RunOptions;

/// One request's use of an engine that has answered. All but `options` and `downloads` is shared
/// with the other requests on that engine.
#[derive(Clone)]
pub struct Connection {
    pub options: RunOptions,
    pub downloads: Arc<DownloadCache>,
    pub placement: Placement,
    pub engine: SharedEngine,
    pub admission: Arc<Admission>,
    image_cache: Arc<ImageCache>,
}

/// What the requests on one engine share.
#[derive(Clone)]
struct Shared {
    placement: Placement,
    engine: SharedEngine,
    admission: Arc<Admission>,
    image_cache: Arc<ImageCache>,
}

impl Connection {
    /// The engine's images, as this request sees them.
    pub fn images(&self) -> Images {
        let RunOptions { events, force_build, offline, .. } = &self.options;
        let mut images = Images::new(self.image_cache.clone(), events.clone(), *force_build);
        images.offline = *offline;
        images
    }
}

/// A harness's connections. It has more than one only if it resumes a job that ran elsewhere.
#[derive(Default)]
pub struct Connections {
    pub placement: Placement,
    concurrency: Option<NonZeroU32>,
    open: Mutex<Vec<Shared>>,
}

impl Connections {
    pub fn new(placement: Placement, concurrency: Option<NonZeroU32>) -> Self {
        Self { placement, concurrency, ..Self::default() }
    }

    /// How many trials are likely to run at once. It asks no engine.
    pub fn expected_concurrency(&self) -> u32 {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        self.concurrency.map_or(cores, NonZeroU32::get)
    }

    pub fn with_engine(self, engine: SharedEngine) -> Self {
        Self { open: Mutex::new(vec![self.share(self.placement.clone(), engine)]), ..self }
    }

    fn share(&self, placement: Placement, engine: SharedEngine) -> Shared {
        let admission = Arc::new(Admission::new(self.concurrency, engine.capabilities().machine));
        let image_cache = ImageCache::new(engine.clone());
        Shared { placement, engine, admission, image_cache }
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
        let mut unusable = UnusableTasks::new(BTreeMap::new(), tasks);
        let features = kind.check(&placement)?;
        check_keep(features, &options)?;
        unusable.add_unsupported(features);
        ensure!(unusable.is_empty(), unusable);

        let shared = self.connect(placement).await?;
        // The engine that answered may have fewer features than its kind: Podman has no Compose.
        let capabilities = shared.engine.capabilities();
        check_keep(capabilities.features, &options)?;
        unusable.add_refused_by(&*shared.engine).await.map_err(NoEngine)?;
        ensure!(unusable.is_empty(), unusable);
        for limit in &capabilities.unenforced_limits {
            options.events.warn(format!(
                "this engine cannot enforce {limit} limits, which can change scores"
            ));
        }
        tracing::info!("connected to {}", capabilities.features.product);
        options.events.send(Event::Connected);
        let Shared { placement, engine, admission, image_cache } = shared;
        let downloads = DownloadCache::open(options.offline)?;
        Ok(Connection { options, downloads, placement, engine, admission, image_cache })
    }

    async fn connect(&self, placement: Placement) -> Result<Shared> {
        let mut open = self.open.lock().await;
        let index = open.iter().position(|it| it.placement == placement).unwrap_or(open.len());
        if index == open.len() {
            let engine = engine_kind(&placement)?.connect(&placement).await.map_err(NoEngine)?;
            open.push(self.share(placement, engine));
        }
        Ok(open[index].clone())
    }

    /// Waits until the containers of the trials that have ended are removed.
    pub async fn wait_for_background(&self) {
        let engines = Vec::from_iter(self.open.lock().await.iter().map(|it| it.engine.clone()));
        for engine in engines {
            engine.wait_for_background().await;
        }
    }

    /// If `outcome` is a refusal of tasks, adds the tasks that the engine would refuse next, so that
    /// one more try is enough. `has_filter` says whether the user can leave tasks out with flags.
    pub async fn complete_refusal<T>(&self, mut outcome: Result<T>, has_filter: bool) -> Result<T> {
        if let Err(error) = &mut outcome
            && let Some(unusable) = error.downcast_mut::<UnusableTasks>()
            && unusable.others_have_needs()
        {
            self.add_engine_s_refusals(unusable).await.or_log("asking what the engine can do");
        }
        if has_filter { outcome.map_err(UnusableTasks::with_flags) } else { outcome }
    }

    async fn add_engine_s_refusals(&self, unusable: &mut UnusableTasks) -> Result<()> {
        unusable.add_unsupported(engine_kind(&self.placement)?.check(&self.placement)?);
        if !unusable.others_have_needs() {
            return Ok(());
        }
        unusable.add_refused_by(&*self.connect(self.placement.clone()).await?.engine).await
    }
}

fn check_keep(features: Features, options: &RunOptions) -> Result<()> {
    let product = features.product;
    ensure!(
        features.commit || !options.keep,
        "--keep is not supported on {product}, which cannot save a container"
    );
    Ok(())
}
