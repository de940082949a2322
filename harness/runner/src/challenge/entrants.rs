//! The code of a challenge's entries. An entry's is loaded when it first has a trial to run.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use drydock_core::{Entry, OrLog, Plan, Rules};
use drydock_inputs::challenge::Entrant;
use drydock_inputs::submission::{Scratch, Submission};
use drydock_inputs::variables::VariableSources;

use crate::agent::{self, Agent, KeptAgent};
use crate::job::{JobInputs, Work};

pub struct Entrants {
    /// In the order of the plan's entries.
    agents: Vec<OnceLock<Result<Agent>>>,
    /// The ledger's folder of code.
    code: PathBuf,
    variables: VariableSources,
}

impl Entrants {
    pub fn new(plan: &Plan, code: PathBuf, variables: VariableSources) -> Self {
        Self { agents: plan.entries.iter().map(|_| OnceLock::new()).collect(), code, variables }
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
