//! The images that a trial needs.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::{
    agent::{Agent, Readiness},
    engine::Image,
    images::Images,
    task::{Environment, Task},
};

pub struct Cast {
    pub task: Company,
    /// For each step, its separate verifier's.
    pub verifiers: Vec<Option<Company>>,
    pub agent: Readiness,
}

/// The image of a container, and the image ids of the services around it.
pub struct Company {
    pub main: Image,
    pub services: BTreeMap<String, String>,
}

impl Cast {
    pub async fn gather(images: &Images, task: &Task, agent: Option<&Agent>) -> Result<Self> {
        let verifiers = async {
            let (label, mut verifiers) = (format!("{}'s verifier", task.name), Vec::new());
            for step in &task.steps {
                verifiers.push(match &step.separate {
                    Some(separate) => Some(Company::gather(images, separate, &label).await?),
                    None => None,
                });
            }
            anyhow::Ok(verifiers)
        };
        let agent = async {
            match agent {
                Some(agent) => agent.readiness(images).await,
                None => Ok(Readiness::NeedsNoImage),
            }
        };
        // Each runs to its end, since other trials wait for the same images.
        let (task, verifiers, agent) =
            tokio::join!(Company::gather(images, &task.environment, &task.name), verifiers, agent);
        Ok(Self { task: task?, verifiers: verifiers?, agent: agent? })
    }
}

impl Company {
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
