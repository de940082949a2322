//! The kinds of image that the environment must work on.

use std::{fs, path::Path};

use drydock_bridge::Environment;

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
                 ENV FROM_IMAGE=yes\n"
            }
            Self::NonRoot => {
                "FROM drydock-base\nRUN useradd --create-home --uid 1234 dev\nUSER dev\nWORKDIR /home/dev\n\
                 ENV FROM_IMAGE=yes\nENTRYPOINT [\"sh\", \"-c\", \"id -u > /tmp/entered; exec \\\"$@\\\"\", \"-\"]\n"
            }
        };
        fs::write(folder.join("Dockerfile"), dockerfile).unwrap();
    }
}

/// Runs `work` on a new container's own environment.
pub fn with_container(flavor: Flavor, work: impl AsyncFnOnce(Environment)) {
    let context = tempfile::tempdir().unwrap();
    flavor.write(context.path());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(drydock::testing::with_container(context.path(), work)).unwrap();
}
