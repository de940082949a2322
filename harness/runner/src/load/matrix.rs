//! The rows of a job: each is one agent with one model. A job with several rows is a matrix.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use drydock_core::{AgentSpec, MatrixRow, Plan, Settings, Timeouts, text};

use crate::agent::Agent;
use crate::request::Run;

/// A label is part of a folder's name, so each of its two parts has at most this many characters.
const MAX_LABEL_PART: usize = 40;

/// A row whose agent has not been loaded yet.
#[derive(Clone)]
pub struct Row {
    pub spec: AgentSpec,
    pub settings: Settings,
    /// In a replay of a matrix, the label of the row that was recorded.
    pub replays: Option<String>,
}

/// The rows of `run`. Each has the `shared` settings, but for those that can differ between rows.
pub fn rows(run: &Run, shared: &Settings) -> Result<Vec<Row>> {
    let more = run.more_agents.iter().map(|(spec, own)| (spec, own));
    let row = |(spec, own): (&AgentSpec, &Settings)| {
        let Timeouts { agent, agent_setup, .. } = own.timeouts;
        let settings = Settings {
            model: own.model.clone(),
            network: own.network.clone(),
            timeouts: Timeouts { agent, agent_setup, ..shared.timeouts },
            ..shared.clone()
        };
        settings.timeouts.validate()?;
        Ok(Row { spec: spec.clone(), settings, replays: None })
    };
    [(&run.agent, shared)].into_iter().chain(more).map(row).collect()
}

/// Gives each row of a matrix its label and its settings. Also returns the settings for the plan.
pub fn label(mut rows: Vec<(Agent, Settings)>) -> (Vec<Agent>, Settings) {
    if rows.len() == 1 {
        let (agent, settings) = rows.remove(0);
        return (vec![agent], settings);
    }
    let shared = Settings { model: None, ..rows[0].1.clone() };
    let names = rows.iter().map(|(agent, settings)| {
        (agent.entry.name.as_str(), settings.model.as_ref().map(|model| model.name.as_str()))
    });
    let labels = labels(&Vec::from_iter(names));
    let with_row = |((mut agent, settings), label): ((Agent, Settings), String)| {
        agent.entry.row = Some(Box::new(MatrixRow { label, settings }));
        agent
    };
    (rows.into_iter().zip(labels).map(with_row).collect(), shared)
}

/// A label for each agent and model. It has the model only if the agent has several, and a number only
/// if it would otherwise be another's.
fn labels(rows: &[(&str, Option<&str>)]) -> Vec<String> {
    let plain = |name: &str| -> String {
        let keep = |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' };
        name.chars().map(keep).take(MAX_LABEL_PART).collect()
    };
    let mut taken = HashSet::new();
    let mut label = |&(agent, model): &(&str, Option<&str>)| {
        let has_several = rows.iter().any(|other| other.0 == agent && other.1 != model);
        let name = match model.filter(|_| has_several) {
            Some(model) => format!("{}+{}", plain(agent), plain(model)),
            None => plain(agent),
        };
        let mut label = name.clone();
        for number in 2.. {
            // On some file systems, names that differ only in case are the same.
            if taken.insert(text::name_key(&label)) {
                break;
            }
            label = format!("{name}-{number}");
        }
        label
    };
    rows.iter().map(&mut label).collect()
}

/// Refuses a matrix in which two trials would have one folder, as the task `a__b` with the agent `c`
/// and the task `a` with the agent `b__c` would.
pub fn check_trial_names(plan: &Plan) -> Result<()> {
    let mut names = HashSet::new();
    for entry in plan.entries.iter().filter(|_| plan.is_matrix()) {
        for task in 0..plan.tasks.len() {
            let name = plan.name_of_attempt(task, Some(entry.label()), 1);
            ensure!(
                names.insert(name.clone()),
                "two trials would be named {name}; rename an agent"
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::labels;

    #[test]
    fn a_label_is_short_unique_and_a_folder_s_name() {
        assert_eq!(labels(&[("a", Some("m")), ("b", Some("n")), ("nop", None)]), ["a", "b", "nop"]);
        assert_eq!(labels(&[("a", Some("x/m:1")), ("a", Some("n"))]), ["a+x_m_1", "a+n"]);
        assert_eq!(labels(&[("a", None), ("A", None), ("a-2", None)]), ["a", "A-2", "a-2-2"]);
        let long = "m".repeat(300);
        assert_eq!(labels(&[("a", Some(&long)), ("a", Some(&long[1..]))])[1].len(), 44);
    }
}
