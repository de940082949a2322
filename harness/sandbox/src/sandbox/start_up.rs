//! Waits until a new container is ready: its entrypoint has set it up, its health check passes, and
//! the services around it run.

use std::time::Duration;

use drydock_bridge::Exec;
use drydock_core::{Cause, Failure, text};
use drydock_guest::{AwaitStartUp, GuestMethod, MAX_START_UP, StartUp};
use tokio::time::{Instant, sleep};

use super::running::{CALL_TIMEOUT, Sandbox};
use crate::engine::{HealthCheck, MainIs};

/// Docker's default for the time between two checks, and for the time that one may take.
const DEFAULT_TIME: Duration = Duration::from_secs(30);
const DEFAULT_RETRIES: u32 = 3;
/// The check is tried this often, whatever its interval. Only one try in each interval counts.
const PAUSE: Duration = Duration::from_millis(500);

impl Sandbox {
    /// Waits until the container is ready for an agent or for tests. Returns false if its
    /// entrypoint has failed instead, which [`drydock_guest::AwaitEntrypoint`] then describes.
    pub async fn wait_until_ready(&self) -> Result<bool, Failure> {
        // The entrypoint or the health check may need a service that only waits for their start.
        let services = async { Ok(self.container.start_services(MainIs::Started).await?) };
        let (is_ready, ()) = tokio::try_join!(self.wait_until_healthy(), services)?;
        if is_ready {
            self.container.start_services(MainIs::Healthy).await?;
        }
        Ok(is_ready)
    }

    async fn wait_until_healthy(&self) -> Result<bool, Failure> {
        if self.has_start_command {
            let call = self.client.call(AwaitStartUp::METHOD, AwaitStartUp {});
            match self.must_succeed(MAX_START_UP + CALL_TIMEOUT, call).await? {
                StartUp::Done => {}
                StartUp::Failed => return Ok(false),
                StartUp::Unfinished => tracing::warn!(
                    "the entrypoint has not handed over to its command within {} s; going on",
                    MAX_START_UP.as_secs()
                ),
            }
        }
        if let Some(check) = &self.health_check {
            self.pass_health_check(check).await?;
        }
        Ok(true)
    }

    /// Repeats the check until it passes, or until Docker would call the container unhealthy.
    async fn pass_health_check(&self, check: &HealthCheck) -> Result<(), Failure> {
        let Some(argv) = check.argv() else { return Ok(()) };
        let interval = check.interval.unwrap_or(DEFAULT_TIME);
        let timeout = check.timeout.unwrap_or(DEFAULT_TIME);
        let exec = Exec {
            argv,
            cwd: Some(self.start_folder.clone()),
            timeout_ms: Some(timeout.as_millis() as u64),
            merge_stderr: true,
            max_output_bytes: Some(4096),
            ..Exec::default()
        };
        let mut next_count = Instant::now() + check.start_period.unwrap_or_default().max(interval);
        let mut failures = 0;
        loop {
            let counts = Instant::now() >= next_count;
            let printed = match self.try_call(exec.clone(), timeout).await? {
                Ok(output) if output.exit_code == Some(0) => return Ok(()),
                Ok(output) => text::last_lines(&output.stdout, 1),
                Err(refusal) => Some(refusal.message),
            };
            if counts {
                failures += 1;
                next_count = Instant::now() + interval;
            }
            if failures >= check.retries.unwrap_or(DEFAULT_RETRIES) {
                let times = text::count(failures as usize, "time");
                let printed = printed.map(|line| format!(": {line}")).unwrap_or_default();
                let command = exec.argv.join(" ");
                let why =
                    format!("the container's health check `{command}` failed {times}{printed}");
                return Err(Cause::ContainerBroken.because(why));
            }
            sleep(PAUSE.min(interval)).await;
        }
    }
}
