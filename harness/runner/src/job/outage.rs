//! Waits for an engine that has gone, since a trial's few tries would not outlast a restart.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Runner;
use drydock_sandbox::engine::engine_timeout;

impl Runner {
    /// Waits for `pause`, and then for the engine to answer. If it stays away, the job stops.
    /// Says whether the job goes on.
    pub(super) async fn recover(&self, pause: Duration) -> bool {
        let answering = async {
            while !self.images.engine.is_answering().await {
                sleep(Duration::from_millis(500)).await;
            }
        };
        let wait = async {
            sleep(pause).await;
            if timeout(engine_timeout(), answering).await.is_err() {
                self.stop(format!(
                    "the engine has not answered for {} s; once it does, run `drydock resume {}`",
                    engine_timeout().as_secs(),
                    self.folder.path.display()
                ));
            }
        };
        self.cancel.run_until_cancelled(wait).await;
        !self.cancel.is_cancelled()
    }
}
