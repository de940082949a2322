//! The code of a challenge's entries. An entry's is loaded when it first has a trial to run.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use drydock_core::{Contest, Entry, OrLog, Plan, Rules};
use drydock_inputs::challenge::Entrant;
use drydock_inputs::submission::{Scratch, Submission};
use drydock_inputs::variables::VariableSources;
use serde_json::{Value, json};

use crate::agent::{self, Agent, KeptAgent};
use crate::job::{JobInputs, Work};

type AgentCell = Arc<OnceLock<Result<Agent>>>;

/// The agents that one of a server's batches leaves to the next, by their hashes. Each knows whether it
/// loads, and may be in the middle of its build.
#[derive(Default)]
pub struct LoadedAgents(HashMap<String, (Value, AgentCell)>);

impl LoadedAgents {
    /// The next batch loads this code anew, and looks for its image again.
    pub fn forget(&mut self, hash: &str) {
        self.0.remove(hash);
    }
}

pub struct Entrants {
    /// In the order of the plan's entries.
    agents: Vec<AgentCell>,
    /// The ledger's folder of code.
    code: PathBuf,
    variables: VariableSources,
}

impl Entrants {
    pub fn new(plan: &Plan, code: PathBuf, variables: VariableSources) -> Self {
        Self {
            agents: plan.entries.iter().map(|_| AgentCell::default()).collect(),
            code,
            variables,
        }
    }

    /// Takes over the `loaded` agents that still have trials to run, and leaves its own in their place.
    pub fn share(&mut self, loaded: &mut LoadedAgents, plan: &Plan, contest: &Contest) {
        let mut earlier = std::mem::take(&mut loaded.0);
        // One that has failed gets the new try that a batch would give it.
        let is_usable = |cell: &AgentCell| matches!(cell.get(), Some(Ok(agent)) if agent.load_probe.failure().is_none());
        for (index, (entry, own)) in plan.entries.iter().zip(&mut self.agents).enumerate() {
            let listed = json!(entry);
            if let Some((was_listed, cell)) = earlier.remove(&entry.hash)
                && was_listed == listed
                && is_usable(&cell)
                && !contest.wanted(plan, index).is_empty()
            {
                *own = cell;
            }
            loaded.0.insert(entry.hash.clone(), (listed, own.clone()));
        }
    }

    /// The agent of an entry that has been loaded.
    pub fn get(&self, entry: usize) -> Option<&Agent> {
        self.agents[entry].get()?.as_ref().ok()
    }

    /// Why an entry's code could not be loaded. That stops no other entry.
    pub fn failure(&self, entry: usize) -> Option<&anyhow::Error> {
        self.agents[entry].get()?.as_ref().err()
    }

    pub fn variables(&self) -> &VariableSources {
        &self.variables
    }

    /// Loads the entry at `index` unless that has been tried, and copies its code into the folder of `job`.
    pub fn load(&self, plan: &Plan, index: usize, job: &Path) {
        self.agents[index].get_or_init(|| {
            let agent = self.read(&plan.entries[index], Some(job))?;
            agent::keep(&agent, job).map(|()| agent)
        });
    }

    /// Loads every entry of a challenge's `inputs`, which then are those of an ordinary job.
    pub fn load_all(mut inputs: JobInputs) -> Result<JobInputs> {
        if let Work::Challenge(entrants) = &inputs.work {
            let agents = inputs.plan.entries.iter().map(|entry| entrants.read(entry, None));
            inputs.work = Work::Run(agents.collect::<Result<_>>()?);
        }
        Ok(inputs)
    }

    /// Reads an entry from the job's copy, or else the ledger's, or else from where it was handed in.
    /// It has passed the challenge's rules already.
    fn read(&self, entry: &Entry, job: Option<&Path>) -> Result<Agent> {
        let entrant = |submission: Submission, source: &Path| {
            let shown = source.display();
            ensure!(
                submission.hash == entry.hash,
                "the agent in {shown} has changed since it was entered"
            );
            Ok(Agent::entrant(Entrant { entry: entry.clone(), submission }))
        };
        let source = Path::new(&entry.agent.source);
        let from_source = || entrant(Submission::load_handed_in(source, &Rules::own())?, source);
        let in_job = job.map(|job| KeptAgent::find(job, &entry.hash)).transpose()?.flatten();
        let Some(kept) = in_job.or(KeptAgent::at(self.code.join(&entry.hash))?) else {
            return from_source();
        };
        // The original may still hold a key that was taken out of the copy.
        if kept.lacks_a_key()
            && let Some(original) = from_source().or_log("reading the original agent")
        {
            return Ok(original);
        }
        self.variables.recover_all(kept.needed_keys(), "the agent's files")?;
        let scratch = Scratch::new()?;
        let copy = Submission::load(&kept.unpack(&scratch)?.to_string_lossy(), &Rules::own(), None);
        entrant(
            copy.with_context(|| format!("cannot load {}", kept.folder.display()))?,
            &kept.folder,
        )
    }
}
