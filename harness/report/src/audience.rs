//! Prepares results for a reader who is not the organizer. Text and numbers are removed from the results
//! themselves, so that no format can leak them.

use anyhow::{Context, Result, bail};
use drydock_core::text::{closest, name_key};
use drydock_core::{Exclusion, IntakeResult, JobResults, Roster, TimeSpan, TrialRecord};

use crate::text::{job_name, owners};

const RULED: &str = "by the organizer's ruling";

/// Whom a report is for.
#[derive(Clone, PartialEq)]
pub enum Audience {
    /// Whoever ran the job. The report has everything.
    Owner,
    /// Anybody. It has names, outcomes and scores, but no text or number that an agent chose.
    Public,
    /// One participant of a challenge. It has that team's results and logs, and nothing of the tests or
    /// of its rivals.
    Participant(String),
}

impl Audience {
    /// Removes from `results` all that this audience may not see.
    pub(crate) fn restrict(&self, results: &mut JobResults) -> Result<()> {
        match self {
            Self::Owner => return Ok(()),
            Self::Public => remove_what_agents_chose(results),
            Self::Participant(name) => keep_only(results, name)?,
        }
        self.remove_what_is_the_owner_s(results);
        Ok(())
    }

    /// The part of [`Self::restrict`] that is the same for every participant.
    pub(crate) fn remove_what_is_the_owner_s(&self, results: &mut JobResults) {
        results.visibility.is_restricted = true;
        results.path = job_name(results).into();
        results
            .trials
            .iter_mut()
            .flat_map(|trial| &mut trial.record)
            .for_each(remove_what_tests_wrote);
        for ruling in results.trials.iter_mut().flat_map(|trial| &mut trial.ruling) {
            RULED.clone_into(&mut ruling.reason);
        }
        if results.plan.challenge.as_ref().is_some_and(Roster::is_hidden) {
            remove_tasks(results);
        }
        results.plan.challenge.iter_mut().for_each(|roster| remove_organizer_s_notes(roster, self));
    }
}

/// An agent can spell out its task in any figure that it has a say in, even in how long it takes. So a
/// challenge shows none. Another job's agent is its owner's, and only its own claims are left out.
fn remove_what_agents_chose(results: &mut JobResults) {
    let is_challenge = results.plan.challenge.is_some();
    results.visibility.hides_usage = is_challenge;
    results.metered.take_if(|_| is_challenge);
    for record in results.trials.iter_mut().flat_map(|trial| &mut trial.record) {
        record.agent_message = None;
        record.call_failures.last_error = None;
        record.limits_reached.clear();
        if is_challenge || record.usage_is_self_reported {
            record.usage = Default::default();
        }
        if is_challenge {
            let started_at = results.plan.started_at;
            record.time = TimeSpan { started_at, finished_at: started_at };
            record.call_failures = Default::default();
        }
    }
}

fn keep_only(results: &mut JobResults, name: &str) -> Result<()> {
    let job = results.path.display();
    let roster = results.plan.challenge.as_ref();
    let roster = roster
        .with_context(|| format!("{job} is no challenge's job, so it has no participants"))?;
    let key = name_key(roster.aliases.get(&name_key(name)).map_or(name, String::as_str));
    let participants = || roster.submissions.iter().map(|listing| &*listing.participant);
    let Some(participant) =
        participants().find(|it| *it == name).or(participants().find(|it| name_key(it) == key))
    else {
        let hint = closest(name, participants()).map(|meant| format!("; did you mean `{meant}`?"));
        bail!("{job} has no participant `{name}`{}", hint.unwrap_or_default());
    };
    let is_own = owners(results)
        .into_iter()
        .map(|owner| owner.is_some_and(|it| it.participant == participant));
    let is_own = Vec::from_iter(is_own);
    results.visibility.only_for = Some(participant.to_owned());
    results.trials.retain(|trial| is_own[trial.planned.entry]);
    results.metered = None;
    Ok(())
}

fn remove_what_tests_wrote(record: &mut TrialRecord) {
    record.reason = None;
    record.agent_metadata = None;
    record.rewards.clear();
    record.steps.clear();
    for tampering in &mut record.tampering {
        tampering.changes.clear();
        tampering.checks.clear();
    }
    record.flags.values_mut().for_each(Vec::clear);
}

/// Leaves only the scores of a hidden phase.
fn remove_tasks(results: &mut JobResults) {
    results.visibility.hides_usage = true;
    results.visibility.hides_tasks = true;
    results.trials.clear();
    results.is_abridged = true;
}

fn remove_organizer_s_notes(roster: &mut Roster, audience: &Audience) {
    roster.file = roster.file.file_name().unwrap_or_default().into();
    for ruling in roster.trial_rulings.values_mut() {
        RULED.clone_into(&mut ruling.reason);
    }
    for listing in &mut roster.submissions {
        match &mut listing.admission {
            IntakeResult::Rejected(reason) if *audience == Audience::Public => {
                reason.truncate(reason.find(':').unwrap_or(0));
            }
            IntakeResult::Unchecked { reason, .. } => {
                "its files could not be read or fetched".clone_into(reason)
            }
            IntakeResult::Rejected(_) | IntakeResult::Hash(_) => {}
        }
        if let Some(ruling) = &mut listing.ruling {
            RULED.clone_into(&mut ruling.reason);
        }
        listing.findings.clear();
        if let Some(Exclusion::TwinOfDisqualified(name)) = &mut listing.exclusion {
            "an earlier entry".clone_into(name);
        }
    }
}
