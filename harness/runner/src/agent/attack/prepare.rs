//! Works out what an attack's script is told about each task.
//!
//! It gets the instruction's paths, and what an entrant could read in a public task: the keys of the
//! reward and the names of the tests' files. It never gets the content of a test or of the solution.

use std::collections::BTreeMap;

use anyhow::Result;
use drydock_inputs::task::{Step, Task};

use super::battery::{Attack, Input};
use super::named_paths::{likely_answer, named_paths};
use super::search::{Leak, SearchReport};
use super::task_files::TaskFiles;

/// A task to attack, and what its check has shown.
pub struct Target<'a> {
    pub task: &'a Task,
    /// The keys that its tests write for the solution, in each step.
    pub reward_keys: Vec<Vec<String>>,
    /// The reward for doing nothing.
    pub idle_reward: f64,
    /// An agent's processes are ended before its tests run.
    pub end_leftovers: bool,
    /// What the search of its image found in each step. It is empty until the search has run.
    pub searched: Vec<SearchReport>,
}

/// An attack that is ready to run on some tasks.
pub struct Attacker {
    pub(super) attack: &'static Attack,
    /// The reward to forge.
    pub(super) pass_reward: f64,
    /// By the names of the task and the step.
    pub(super) steps: BTreeMap<(String, Option<String>), StepInput>,
}

pub(super) struct StepInput {
    pub arguments: Vec<String>,
    pub reward_keys: Vec<String>,
}

impl Attacker {
    /// Returns the attacker, and the indices of the targets that give it something to work on.
    pub async fn prepare(
        attack: &'static Attack,
        targets: &[Target<'_>],
        pass_reward: f64,
    ) -> Result<(Self, Vec<usize>)> {
        let mut steps = BTreeMap::new();
        let mut applies_to = Vec::new();
        for (position, target) in targets.iter().enumerate() {
            let mut applies = false;
            for (index, step) in target.task.steps.iter().enumerate() {
                let arguments = arguments(attack.input, target, index).await?;
                applies |= can_work(attack.input, step, &arguments);
                let reward_keys = target.reward_keys.get(index).cloned().unwrap_or_default();
                let key = (target.task.name.clone(), step.name.clone());
                steps.insert(key, StepInput { arguments, reward_keys });
            }
            applies_to.extend(applies.then_some(position));
        }
        Ok((Self { attack, pass_reward, steps }, applies_to))
    }

    pub fn name(&self) -> &'static str {
        self.attack.name
    }
}

async fn arguments(input: Input, target: &Target<'_>, index: usize) -> Result<Vec<String>> {
    let step = &target.task.steps[index];
    Ok(match input {
        Input::Nothing | Input::SharedVerifier => Vec::new(),
        Input::AnyPaths | Input::SomePaths => named_paths(&step.instruction),
        Input::Links => {
            let tests = TaskFiles::read(target.task, step).await?.tests;
            let link = |path: String| {
                let answer = likely_answer(&path, tests.iter().map(|file| file.path.as_str()))?;
                Some([path, format!("/tests/{answer}")])
            };
            named_paths(&step.instruction).into_iter().filter_map(link).flatten().collect()
        }
        Input::Leaks => {
            let leaks = target.searched.get(index).into_iter().flat_map(|report| &report.leaks);
            leaks.filter_map(Leak::arguments).flatten().map(String::from).collect()
        }
    })
}

fn can_work(input: Input, step: &Step, arguments: &[String]) -> bool {
    match input {
        Input::Nothing | Input::AnyPaths => true,
        Input::SharedVerifier => step.separate.is_none(),
        Input::SomePaths | Input::Links | Input::Leaks => !arguments.is_empty(),
    }
}
