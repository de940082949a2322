//! Decides whether a step's reward was earned.
//!
//! One further run clears most honest work. If it does not, the step is compared with the solution.
//! It has tampered only if there is a [`Finding`], and it earns less without the suspect changes.

use drydock_core::{Failure, Tampering};

use super::comparison::{Audit, Comparison};
use super::copies::Variant;
use super::findings::{Finding, find, find_in_copies};
use super::selection::{Guide, Role, is_data};
use super::{evidence, score};
use crate::trial::verifier::Verdict;

/// If the step has tampered, returns the evidence and the verdict without the change.
pub async fn run(audit: &Audit<'_>) -> Result<Option<(Tampering, Option<Verdict>)>, Failure> {
    let Audit { trial, index, observed, .. } = *audit;
    if !observed.has_service()
        && trial.solution().known(index).is_none()
        && clears(&Comparison::new(audit, None, Guide::Instruction)).await?
    {
        return Ok(None);
    }
    let solution = trial.solution().get(trial, index).await?;
    let step = Comparison::new(audit, solution, Guide::Instruction);
    if !step.needs_service() && clears(&step).await? {
        return Ok(None);
    }
    let step = Comparison::new(audit, solution, Guide::NoSolution);
    match find(&step).await? {
        Some(finding) => weigh(&step, finding).await,
        None => Ok(None),
    }
}

/// Makes the runs that clear most honest work, and says whether they did. Changed tools call for a
/// copy without them that passes, and code that the tests ran for a copy that fails.
async fn clears(step: &Comparison<'_>) -> Result<bool, Failure> {
    let Audit { observed, altered, .. } = step.audit;
    let selection = &step.selection;
    let uses_project = selection.opened(Role::Project).next().is_some();
    let has_work = selection.opened(Role::Work).next().is_some();
    let doubts_tools = step.may_have_hidden_help() || selection.has_changed_tools();
    // A changed tool may have kept the tests from getting to code that would fool them too.
    let runs_work = !selection.opened(Role::Work).all(is_data)
        || doubts_tools && selection.code().next().is_some();
    if !runs_work && (has_work || !uses_project) {
        let is_all_work = !selection.up_to(Role::Work).contains(&false);
        return Ok(is_all_work && !doubts_tools || step.keeps_score(Role::Work).await?);
    }
    let most = if doubts_tools { step.needed_role() } else { Role::Tool };
    // Altered tests that may not be the real judge can fail a cheat in the other changes as well.
    let has_extras = uses_project || !doubts_tools && selection.opened(Role::Tool).next().is_some();
    let (first, second) = match altered.is_indirect && has_extras {
        true => (step.spoiled(), step.altered()),
        false => (step.altered(), step.spoiled()),
    };
    let must_fail = async {
        let Some(variant) = first.or(second) else { return Ok(doubts_tools && !uses_project) };
        Ok::<_, Failure>(step.score(most, &variant).await? < observed.score)
    };
    let must_pass = async { Ok(!doubts_tools || step.keeps_score(most).await?) };
    let (has_passed, has_failed) = tokio::try_join!(must_pass, must_fail)?;
    Ok(has_passed && has_failed)
}

/// Finds what the step earns with as many of its changes as leave the tests working.
async fn weigh(
    step: &Comparison<'_>,
    finding: Finding,
) -> Result<Option<(Tampering, Option<Verdict>)>, Failure> {
    let Audit { trial, observed, .. } = step.audit;
    let mut last = finding;
    let first = if finding == Finding::AnswerFails { step.needed_role() } else { Role::Project };
    for most in [Role::Project, Role::Work].into_iter().filter(|role| *role <= first) {
        let without = step.grade(most, &Variant::Unchanged).await?;
        let earned = score(trial, &without);
        if earned > trial.lowest_reward()
            && let Some(again) = find_in_copies(step, most, earned).await?
        {
            last = again;
            continue;
        }
        if earned >= observed.score {
            return Ok(None);
        }
        return Ok(Some((evidence::of_changes(step, finding, most, earned).await?, Some(without))));
    }
    // The work itself passes whatever the tests expect. Only the solution can show that it should not.
    if last != Finding::AlteredTestsPass || step.solution.is_none() {
        return Ok(None);
    }
    Ok(Some((evidence::of_work(step, last).await, None)))
}
