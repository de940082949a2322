//! The images that a trial needs.

use std::collections::BTreeMap;

use anyhow::Result;
use drydock_core::{PlannedTrial, Settings, TrialRecord};
use drydock_inputs::task::{Environment, Task};
use drydock_sandbox::Image;
use drydock_sandbox::images::Images;

use crate::agent::{self, Agent, AgentImage};
use crate::job::Job;

#[derive(Clone)]
pub struct TrialImages<'a> {
    pub task: EnvironmentImages<'a>,
    /// For each step, the images of its separate verifier, if it has one.
    pub verifiers: Vec<Option<EnvironmentImages<'a>>>,
    pub agent: AgentImage,
    /// If the agent has installed itself in the task's image: the id of that image as it was.
    pub installed_on: Option<String>,
}

/// The image of a container, and the image ids of the Compose services around it.
#[derive(Clone)]
pub struct EnvironmentImages<'a> {
    /// The container as the task declares it.
    pub environment: &'a Environment,
    pub main: Image,
    pub services: BTreeMap<String, String>,
}

impl<'a> TrialImages<'a> {
    pub async fn get(images: &Images, task: &'a Task, agent: Option<&Agent>) -> Result<Self> {
        let of_task = EnvironmentImages::get(images, &task.environment, &task.name);
        let of_verifiers = async {
            let label = format!("{}'s verifier", task.name);
            let mut verifiers = Vec::new();
            for step in &task.steps {
                verifiers.push(match &step.separate {
                    Some(separate) => Some(EnvironmentImages::get(images, separate, &label).await?),
                    None => None,
                });
            }
            anyhow::Ok(verifiers)
        };
        let of_agent = async {
            let Some(agent) = agent else { return Ok(AgentImage::NeedsNoImage) };
            agent::image(agent, images).await
        };
        // One failure does not cancel the others, since other trials wait for the same images.
        let (task, verifiers, agent) = tokio::join!(of_task, of_verifiers, of_agent);
        Ok(Self { task: task?, verifiers: verifiers?, agent: agent?, installed_on: None })
    }

    /// The images of one of a job's trials.
    pub async fn of_trial(images: &Images, job: &'a Job, planned: &PlannedTrial) -> Result<Self> {
        let task = &job.tasks[planned.task];
        match job.agent(planned) {
            Some(agent) => {
                Self::for_agent(images, task, agent, job.plan.settings_of(planned.entry)).await
            }
            None => {
                Self::for_regrade(
                    images,
                    task,
                    TrialRecord::read(&job.saved_trial(planned)).as_ref(),
                )
                .await
            }
        }
    }

    /// The images of a trial of `agent`. If it installs itself, the task's image has that done.
    pub async fn for_agent(
        images: &Images,
        task: &'a Task,
        agent: &Agent,
        settings: &Settings,
    ) -> Result<Self> {
        let mut found = Self::get(images, task, Some(agent)).await?;
        let install = agent::install(agent, &found.agent, images, task, &found.task.main, settings);
        if let Some(installed) = Box::pin(install).await? {
            found.start_from(installed.id);
        }
        Ok(found)
    }

    /// The images for grading a trial again. They include its agent's installation, unless that is
    /// gone or was made on another image.
    async fn for_regrade(
        images: &Images,
        task: &'a Task,
        old: Option<&TrialRecord>,
    ) -> Result<Self> {
        let mut found = Self::get(images, task, None).await?;
        if let Some(TrialRecord { image: Some(installed), installed_on: Some(parent), .. }) = old
            && *parent == found.task.main.id
            && images.has(installed).await?
        {
            found.start_from(installed.clone());
        }
        Ok(found)
    }

    fn start_from(&mut self, installation: String) {
        self.installed_on = Some(std::mem::replace(&mut self.task.main.id, installation));
    }

    /// The ids of the images that the tests may run in: each separate verifier's, and the task's.
    pub fn ids_for_tests(&self) -> Vec<&str> {
        self.verifiers.iter().flatten().chain([&self.task]).map(|it| &*it.main.id).collect()
    }

    /// Whether `images` are those of the task's container, and not of a separate verifier.
    pub fn is_task(&self, images: &EnvironmentImages<'_>) -> bool {
        std::ptr::eq(images, &self.task)
    }
}

impl<'a> EnvironmentImages<'a> {
    /// `label` says what the images are for, in progress messages.
    pub async fn get(images: &Images, environment: &'a Environment, label: &str) -> Result<Self> {
        let main = images.get(&environment.image, label).await?;
        let mut services = BTreeMap::new();
        if let Some(compose) = &environment.compose {
            for (name, source) in &compose.images {
                let image = images.get(source, &format!("{label}'s {name}")).await?;
                services.insert(name.clone(), image.id);
            }
        }
        Ok(Self { environment, main, services })
    }
}
