//! The kinds of image that the environment must work on.

use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use drydock_bridge::Environment;
use drydock_core::{Events, ImageSource, Limits, Placement};
use drydock_sandbox::images::{ImageCache, Images};
use drydock_sandbox::{Sandbox, SandboxSpec, engine_kind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavor {
    Debian,
    /// No bash, Python or `/etc/passwd`.
    BusyBox,
    /// Debian as the user `dev`, with an entrypoint and another working directory.
    NonRoot,
}

impl Flavor {
    /// Writes the image's build context.
    pub fn write(self, folder: &Path) {
        let dockerfile = match self {
            Self::Debian => "FROM drydock-base\nENV FROM_IMAGE=yes\n",
            Self::BusyBox => {
                fs::copy("/bin/busybox", folder.join("busybox")).expect("install busybox-static");
                "FROM scratch\nCOPY busybox /bin/busybox\n\
                 RUN [\"/bin/busybox\", \"sh\", \"-c\", \"/bin/busybox --install -s /bin && mkdir -m 1777 /tmp\"]\n\
                 ENV FROM_IMAGE=yes\nWORKDIR /app\n"
            }
            Self::NonRoot => {
                "FROM drydock-base\nRUN useradd --create-home --uid 1234 dev\nUSER dev\nWORKDIR /home/dev\n\
                 ENV FROM_IMAGE=yes\nENTRYPOINT [\"sh\", \"-c\", \"id -u > /tmp/entered; exec \\\"$@\\\"\", \"-\"]\n"
            }
        };
        fs::write(folder.join("Dockerfile"), dockerfile).unwrap();
    }
}

/// Runs `work` in a new container with 256 MB, on the engine that `DRYDOCK_ENV` names.
pub fn with_container(flavor: Flavor, work: impl AsyncFnOnce(Environment)) {
    let context = tempfile::tempdir().unwrap();
    flavor.write(context.path());
    let source = ImageSource {
        context: Some(context.path().to_owned()),
        build_timeout: Duration::from_secs(600),
        offline: true,
        ..ImageSource::default()
    };
    let placement = Placement {
        env: env::var("DRYDOCK_ENV").ok(),
        runtime: env::var("DRYDOCK_RUNTIME").ok(),
        registry: env::var("DRYDOCK_REGISTRY").ok(),
        ..Placement::default()
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let engine = engine_kind(&placement).unwrap().connect(&placement).await.unwrap();
        let images = Images::new(ImageCache::new(engine.clone()), Events::default(), false);
        let image = images.get(&source, "a test").await.unwrap();
        let limits = Limits { cpus: 2.0, memory_mb: 256, processes: 512 };
        let sandbox = Sandbox::start(&*engine, SandboxSpec::offline(&image, limits)).await.unwrap();
        work(sandbox.environment.clone()).await;
        drop(sandbox);
        engine.wait_for_background().await;
    });
}

/// A tar archive of executable files.
pub fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, name, *content).unwrap();
    }
    archive.into_inner().unwrap()
}
