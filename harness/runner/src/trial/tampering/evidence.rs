//! Names the changes that a step's reward came from.

use drydock_core::{Failure, Tampering};
use drydock_guest::{Change, ChangeKind};

use super::comparison::{Audit, Comparison};
use super::copies::Variant;
use super::findings::Finding;
use super::selection::{Role, is_data};

const MAX_NAMED: usize = 20;
/// If the tests opened more suspects than this, further runs find one that matters.
const FEW: usize = 3;
const MAX_SEARCH_RUNS: usize = 10;

/// For a step that earns only `without` once the changes above `most` are left out.
pub async fn of_changes(
    step: &Comparison<'_>,
    finding: Finding,
    most: Role,
    without: f64,
) -> Result<Tampering, Failure> {
    let Audit { observed, .. } = step.audit;
    let list = &observed.changes.list;
    let mut suspects = step.selection.suspects(most);
    let is_used = |place: &usize| {
        step.selection.is_opened(*place)
            || matches!(list[*place].kind, ChangeKind::Link { .. } | ChangeKind::Pipe)
    };
    let is_folder = |place: &usize| matches!(list[*place].kind, ChangeKind::Folder { .. });
    let mut decisive = None;
    if suspects.iter().filter(|place| is_used(place)).count() > FEW
        && step.keeps_score(Role::Tool).await?
    {
        decisive = find_decisive(step, most, &suspects).await?;
    }
    let has_used = suspects.iter().any(is_used);
    let has_folder = suspects.iter().any(is_folder);
    suspects.retain(|place| {
        Some(*place) != decisive && (is_used(place) || !has_used && !is_folder(place))
    });
    let mut files =
        Vec::from_iter(decisive.iter().chain(&suspects).map(|place| describe(&list[*place])));
    if has_folder {
        files
            .extend(observed.copies.removed().await.iter().map(|path| format!("{path} (removed)")));
    }
    let processes = observed.changes.running.processes.iter();
    let processes = Vec::from_iter(processes.map(|line| format!("the process `{line}`")));
    let blames_process =
        matches!(finding, Finding::Interference | Finding::AlteredTestsPassInPlace);
    let is_process_first = !has_used && blames_process;
    let changes = if is_process_first { [processes, files] } else { [files, processes] };
    Ok(describe_step(step, finding, changes.concat(), Some(without)).await)
}

/// For a step whose work is the cheat.
pub async fn of_work(step: &Comparison<'_>, finding: Finding) -> Tampering {
    let code = step.selection.opened(Role::Work).filter(|change| !is_data(change));
    let mut changes = Vec::from_iter(code.map(describe));
    changes.sort();
    if changes.is_empty() {
        changes.extend(step.selection.code().map(describe));
    }
    describe_step(step, finding, changes, None).await
}

/// Bisects the `suspects` for the one with which the tests begin to pass, so that decoys cannot hide it.
async fn find_decisive(
    step: &Comparison<'_>,
    most: Role,
    suspects: &[usize],
) -> Result<Option<usize>, Failure> {
    let Audit { trial, observed, .. } = step.audit;
    // What the tests did not open is in every copy, since it may be what leads them to the rest.
    let opened = suspects.partition_point(|place| step.selection.is_opened(*place));
    let (mut failing, mut passing) = (0, opened);
    for _ in 0..MAX_SEARCH_RUNS {
        if passing <= failing + 1 {
            return Ok(suspects[..passing].last().copied());
        }
        let middle = usize::midpoint(failing, passing);
        let mut wanted = step.selection.up_to(most);
        suspects[..middle]
            .iter()
            .chain(&suspects[opened..])
            .for_each(|place| wanted[*place] = true);
        match observed.score_in_copy(trial, wanted, &Variant::Unchanged).await? >= observed.score {
            true => passing = middle,
            false => failing = middle,
        }
    }
    Ok(None)
}

fn describe(Change { path, kind, .. }: &Change) -> String {
    match kind {
        ChangeKind::Link { target } => format!("{path} (a link to {target})"),
        ChangeKind::Pipe => format!("{path} (a pipe)"),
        ChangeKind::File { .. } | ChangeKind::Folder { .. } => path.clone(),
    }
}

async fn describe_step(
    step: &Comparison<'_>,
    finding: Finding,
    mut changes: Vec<String>,
    reward_without: Option<f64>,
) -> Tampering {
    let Audit { trial, index, observed, .. } = step.audit;
    changes.dedup();
    changes.truncate(MAX_NAMED);
    Tampering {
        step: trial.task.steps[*index].name.clone(),
        finding: finding.to_string(),
        changes,
        reward_with: observed.score,
        reward_without,
        checks: observed.copies.checks().await,
    }
}
