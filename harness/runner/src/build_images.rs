//! Gets a job's images ready without running it.

use std::collections::BTreeSet;

use drydock_sandbox::images::Images;
use futures_util::future::{join_all, join3};

use crate::agent::{self, AgentImage};
use crate::connection::Connection;
use crate::job::{JobInputs, Work};
use crate::trial::TrialImages;

/// What [`Harness::build_images`](crate::Harness::build_images) did.
pub struct BuiltImages {
    /// How many tasks the job has.
    pub tasks: usize,
    /// How many agents it runs.
    pub agents: usize,
    /// Why some images are not ready. If this is empty, they all are.
    pub failures: BTreeSet<String>,
}

pub async fn build_images(
    inputs: &JobInputs,
    connection: &Connection,
    images: &Images,
) -> BuiltImages {
    let Connection { engine, options, .. } = connection;
    let agents = match &inputs.work {
        Work::Run(agents) => agents.as_slice(),
        Work::Regrade(_) | Work::Challenge(_) => &[],
    };
    // On a cluster, the guest reaches each pod as an image.
    let guest = async {
        let Some(registry) = engine.registry() else { return Ok(()) };
        registry.guest().await.map(drop)
    };
    // An agent may install itself in the tasks' images.
    let of_tasks = join_all(inputs.tasks.iter().map(|task| async move {
        for (entry, agent) in agents.iter().enumerate() {
            TrialImages::for_agent(images, task, agent, inputs.plan.settings_of(entry)).await?;
        }
        TrialImages::get(images, task, None).await
    }));
    let of_agents = join_all(agents.iter().map(|agent| agent::image(agent, images)));
    let built = options.cancel.run_until_cancelled(join3(guest, of_tasks, of_agents)).await;
    engine.wait_for_background().await;

    let mut errors = Vec::new();
    if let Some((guest, of_tasks, of_agents)) = built {
        errors.extend(guest.err());
        errors.extend(of_tasks.into_iter().filter_map(Result::err));
        for (agent, image) in agents.iter().zip(of_agents) {
            if let Ok(AgentImage::Unloadable(why)) = &image {
                options.events.warn(format!("{} will fail to load: {why}", agent.entry.name));
            }
            errors.extend(image.err());
        }
    } else {
        errors.push(anyhow::anyhow!("interrupted"));
    }
    let failures = errors.iter().map(|error| format!("{error:#}")).collect();
    BuiltImages { tasks: inputs.tasks.len(), agents: agents.len(), failures }
}
