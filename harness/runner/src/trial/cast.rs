//! The images that a trial needs.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::agent::{Agent, AgentImage};
use drydock_sandbox::{engine::Image, images::Images};
use drydock_inputs::task::{Environment, Task};

pub struct TrialImages {
    pub task: EnvironmentImages,
    /// For each step, its separate verifier's.
    pub verifiers: Vec<Option<EnvironmentImages>>,
    pub agent: AgentImage,
}

/// The image of a container, and the image ids of the services around it.
pub struct EnvironmentImages {
    pub main: Image,
    pub services: BTreeMap<String, String>,
}

impl TrialImages {
    pub async fn gather(images: &Images, task: &Task, agent: Option<&Agent>) -> Result<Self> {
        let verifiers = async {
            let (label, mut verifiers) = (format!("{}'s verifier", task.name), Vec::new());
            for step in &task.steps {
                verifiers.push(match &step.separate {
                    Some(separate) => Some(EnvironmentImages::gather(images, separate, &label).await?),
                    None => None,
                });
            }
            anyhow::Ok(verifiers)
        };
        let agent = async {
            match agent {
                Some(agent) => agent.readiness(images).await,
                None => Ok(AgentImage::NeedsNoImage),
            }
        };
        // Each runs to its end, since other trials wait for the same images.
        let (task, verifiers, agent) =
            tokio::join!(EnvironmentImages::gather(images, &task.environment, &task.name), verifiers, agent);
        Ok(Self { task: task?, verifiers: verifiers?, agent: agent? })
    }
}

impl EnvironmentImages {
    pub async fn gather(images: &Images, environment: &Environment, label: &str) -> Result<Self> {
        let mut company =
            Self { main: images.get(&environment.image, label).await?, services: BTreeMap::new() };
        let Some(compose) = &environment.compose else { return Ok(company) };
        for (name, source) in &compose.images {
            company
                .services
                .insert(name.clone(), images.get(source, &format!("{label}'s {name}")).await?.id);
        }
        Ok(company)
    }
}
