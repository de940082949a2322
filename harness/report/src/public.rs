//! Prepares results for `--public`. The text is removed from the results themselves, so that no
//! format can leak it.

use drydock_core::{IntakeResult, JobResults};

use crate::text::job_name;

const RULED: &str = "by the organizer's ruling";

/// Removes all that an agent, a test or the host wrote. Names, outcomes and figures stay.
pub fn redact(results: &mut JobResults) {
    results.path = job_name(results).into();
    for record in results.trials.iter_mut().filter_map(|trial| trial.record.as_mut()) {
        (record.reason, record.agent_message, record.agent_metadata) = (None, None, None);
        record.call_failures.last_error = None;
        record.limits_reached.clear();
        record.rewards.clear();
        record.steps.clear();
        for tampering in &mut record.tampering {
            tampering.changes.clear();
            tampering.checks.clear();
        }
        record.flags.values_mut().for_each(Vec::clear);
    }
    for ruling in results.trials.iter_mut().filter_map(|trial| trial.ruling.as_mut()) {
        RULED.clone_into(&mut ruling.reason);
    }
    let Some(roster) = &mut results.plan.challenge else { return };
    roster.trial_rulings.clear();
    roster.file = roster.file.file_name().unwrap_or_default().into();
    for listing in &mut roster.submissions {
        if let IntakeResult::Rejected(reason) = &mut listing.admission {
            reason.truncate(reason.find(':').unwrap_or(0));
        }
        if let IntakeResult::Unchecked { reason, .. } = &mut listing.admission {
            "a fault of the infrastructure".clone_into(reason);
        }
        if let Some(ruling) = &mut listing.ruling {
            RULED.clone_into(&mut ruling.reason);
        }
        listing.findings.clear();
    }
}
