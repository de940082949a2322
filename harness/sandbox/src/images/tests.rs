//! Two jobs that share one [`ImageCache`].

use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use drydock_bridge::rpc;
use drydock_core::{Events, ImageSource};

use super::{ImageCache, Images};
use crate::engine::{
    Build, Builder, Capabilities, Container, ContainerSpec, Diagnosis, Engine, Features, Image,
    SharedEngine,
};

/// An engine that can only build, which takes a minute.
struct BuildOnly {
    capabilities: Capabilities,
    /// The first this many builds fail.
    failures: usize,
    builds: AtomicUsize,
    tags: Mutex<Vec<String>>,
}

#[async_trait]
impl Builder for BuildOnly {
    async fn image(&self, name: &str) -> Result<Option<Image>> {
        let exists = self.tags.lock().unwrap().iter().any(|tag| tag == name);
        Ok(exists.then(|| Image { id: name.to_owned(), ..Image::default() }))
    }

    async fn build(&self, build: &Build<'_>) -> Result<()> {
        let earlier_builds = self.builds.fetch_add(1, SeqCst);
        tokio::time::sleep(Duration::from_secs(60)).await;
        ensure!(earlier_builds >= self.failures, "the mirror is down");
        self.tags.lock().unwrap().push(build.tag.to_owned());
        Ok(())
    }

    async fn pull(&self, _: &str, _: &str) -> Result<()> {
        bail!("it cannot pull")
    }

    async fn tag(&self, _: &str, name: &str) -> Result<()> {
        self.tags.lock().unwrap().push(name.to_owned());
        Ok(())
    }

    async fn push(&self, _: &str, _: &str) -> Result<()> {
        bail!("it cannot push")
    }

    async fn import(&self, _: &Path, _: &str, _: &[&str]) -> Result<()> {
        bail!("it cannot import")
    }

    async fn remove(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn program(&self) -> Result<&'static str> {
        Ok("none")
    }
}

#[async_trait]
impl Engine for BuildOnly {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn start(&self, _: ContainerSpec) -> Result<(Box<dyn Container>, rpc::Client)> {
        bail!("it runs no containers")
    }

    fn for_trial(&self, _: Duration, _: Vec<ContainerSpec>) -> SharedEngine {
        unreachable!("it runs no trials")
    }

    async fn builder(&self) -> Result<&dyn Builder> {
        Ok(self)
    }

    async fn is_answering(&self) -> bool {
        true
    }

    fn sweep_in_background(&self) {}

    async fn wait_for_background(&self) {}

    async fn describe(&self) -> Vec<Diagnosis> {
        Vec::new()
    }

    async fn abandoned(&self) -> Result<Option<String>> {
        Ok(None)
    }
}

/// Has two jobs ask for the same image at once. Returns how many got it, and how many builds ran.
async fn two_jobs(failures: usize) -> (usize, usize) {
    let features = Features {
        product: "",
        compose: false,
        commit: false,
        switch_network: false,
        network: true,
        gpus: false,
        own_kernel: false,
    };
    let architecture = crate::engine::guest::own_architecture();
    let capabilities =
        Capabilities { features, architecture, machine: None, unenforced_limits: vec![] };
    let engine =
        Arc::new(BuildOnly { capabilities, failures, builds: 0.into(), tags: Mutex::default() });
    let cache = ImageCache::new(engine.clone());
    let context = tempfile::tempdir().unwrap();
    fs_err::write(context.path().join("Dockerfile"), "FROM scratch").unwrap();
    let source = ImageSource { context: Some(context.path().into()), ..ImageSource::default() };
    let job = || async {
        let images = Images::new(cache.clone(), Events::to(drop), false);
        usize::from(images.get(&source, "a task").await.is_ok())
    };
    let (first, second) = tokio::join!(job(), job());
    (first + second, engine.builds.load(SeqCst))
}

#[tokio::test(start_paused = true)]
async fn two_jobs_build_one_image_once() {
    assert_eq!(two_jobs(0).await, (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_three_tries_fail_does_not_fail_the_other() {
    // The fourth build is the control.
    assert_eq!(two_jobs(4).await, (1, 5));
}
