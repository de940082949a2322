//! The summary for a terminal: the scores, what failed, what to do next and where to look.

use std::collections::BTreeMap;

use comfy_table::{CellAlignment, Table, presets};
use drydock_core::text::{count, shorten};
use drydock_core::{AgentStop, Blame, Flag, JobResults, Standing, Status, StoredTrial, why};

use crate::html::PAGE_FILE;
use crate::outcome::Outcome;
use crate::sheet::{self, Sheet};
use crate::summary::{LeaderboardRow, standings};
use crate::text::{job_name, lines, one_line, paragraphs, title};
use crate::{matrix, rewards};

/// How many trials are explained one by one.
const MAX_NOTES: usize = 10;
/// How many submissions are.
const MAX_REMARKS: usize = 50;
/// How many of a replayed trial's drifts are shown.
const MAX_DRIFTS: usize = 3;
const MAX_CELL: usize = 100;

/// The job's summary for a terminal.
pub fn table(results: &JobResults) -> String {
    let standings = standings(results);
    let ending =
        lines([sheet::headline(results)].into_iter().chain(next_steps(results, &standings)));
    if let Some(roster) = &results.plan.challenge {
        let phase = roster.phase.as_ref().map(|_| one_line(&title(results)));
        let board = draw(&sheet::leaderboard(&standings, results.plan.attempts));
        let mut remarks = Vec::from_iter(standings.iter().filter_map(remark));
        if let Some(more @ 1..) = remarks.len().checked_sub(MAX_REMARKS) {
            remarks.truncate(MAX_REMARKS);
            remarks.push(format!("… and {more} more, which the other formats have"));
        }
        let remarks = lines(remarks);
        let notes = lines(sheet::ranking_notes(results, &standings));
        let causes = draw(&sheet::causes(results));
        return paragraphs([
            phase.unwrap_or_default(),
            board,
            notes,
            remarks,
            causes,
            infra_errors(results),
            ending,
        ]);
    }
    let mut notes =
        results.trials.iter().map(|trial| note(results, trial)).filter(|it| !it.is_empty());
    let mut shown: Vec<_> = notes.by_ref().take(MAX_NOTES).flatten().collect();
    let mut causes = String::new();
    if let more @ 1.. = notes.count() {
        shown.push(format!("… and {more} more"));
        causes = draw(&sheet::causes(results));
    }
    let rows = matrix::rows(results);
    let means =
        paragraphs([rewards::sheet(results, &rows), rewards::metrics(results)].iter().map(draw));
    if results.plan.is_matrix() {
        let by_task = draw(&matrix::sheet_by_task(results, &rows));
        let by_row = draw(&matrix::sheet(&rows, results.plan.attempts));
        return paragraphs([
            by_task,
            lines(shown),
            causes,
            means,
            by_row,
            matrix::note(&rows),
            ending,
        ]);
    }
    paragraphs([draw(&sheet::trials(results)), lines(shown), causes, means, ending])
}

pub fn draw(sheet: &Sheet) -> String {
    if sheet.columns.is_empty() {
        return String::new();
    }
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_header(sheet.columns.iter().map(|it| one_line(&it.heading)));
    for row in sheet.rows() {
        table.add_row(row.map(|cell| shorten(&one_line(cell), MAX_CELL)));
    }
    for (drawn, column) in table.column_iter_mut().zip(&sheet.columns) {
        drawn.set_padding((0, 2));
        if column.is_numeric {
            drawn.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

fn remark(LeaderboardRow { row, .. }: &LeaderboardRow) -> Option<String> {
    let trials = match row.held_trials.as_slice() {
        [] => String::new(),
        [only] => format!(" (trial {only})"),
        [first, rest @ ..] => format!(" (trial {first} and {} more)", rest.len()),
    };
    Some(format!("{} ({}): {}{trials}", row.submission, row.status, row.reason.as_ref()?))
}

/// Why trials could not be scored, with one line for those of a task that have the same reason.
fn infra_errors(results: &JobResults) -> String {
    let mut counts = BTreeMap::new();
    for record in results.records().filter(|record| record.status == Status::InfraError) {
        if let Some(reason) = why(record) {
            *counts.entry((&record.task, reason)).or_insert(0) += 1;
        }
    }
    let more = counts.len().saturating_sub(MAX_NOTES);
    let shown = counts
        .into_iter()
        .take(MAX_NOTES)
        .map(|((task, reason), trials)| format!("{task} ({}): {reason}", count(trials, "trial")));
    lines(shown.chain((more > 0).then(|| format!("… and {more} more"))))
}

/// The lines that say why a trial failed or was flagged, and which log says more. There are none
/// for a clean pass or an unfinished trial.
fn note(results: &JobResults, trial: &StoredTrial) -> Vec<String> {
    let ended = Outcome::of(results, trial) != Outcome::Unfinished;
    let Some(record) = trial.record.as_ref().filter(|_| ended) else { return Vec::new() };
    let flags = record.flags.iter().flat_map(|(flag, examples)| flag_lines(*flag, examples));
    let mut facts = why(record).into_iter().chain(flags);
    let Some(first) = facts.next() else { return Vec::new() };
    let folder = results.path.join(&trial.planned.name);
    let agent_finished = record.agent_stop == Some(AgentStop::Finished);
    let logs: &[&str] = match record.status {
        Status::Graded | Status::NoReward if agent_finished => &["verifier/test-stdout.txt"],
        Status::Graded => &["agent/agent.log", "agent/oracle.txt", "agent"],
        _ => &[],
    };
    let log = logs.iter().map(|log| folder.join(log)).find(|log| log.exists()).unwrap_or(folder);
    let rest = facts.chain([format!("see {}", log.display())]).map(|line| format!("  {line}"));
    [format!("{}: {first}", trial.planned.name)].into_iter().chain(rest).collect()
}

fn flag_lines(flag: Flag, examples: &[String]) -> Vec<String> {
    if flag != Flag::ReplayDrift || examples.is_empty() {
        return vec![format!("flagged {flag}: {}", shorten(&examples.join(", "), 200))];
    }
    let shown = examples.iter().take(MAX_DRIFTS).map(|drift| format!("flagged {flag}: {drift}"));
    let more = examples.len().saturating_sub(MAX_DRIFTS);
    shown.chain((more > 0).then(|| format!("… and {more} more in its result.json"))).collect()
}

fn next_steps(results: &JobResults, standings: &[LeaderboardRow]) -> Vec<String> {
    let mut steps = Vec::new();
    let roster = results.plan.challenge.as_ref();
    if roster.is_some() && results.visibility.is_restricted {
        return steps;
    } else if let Some(roster) =
        roster.filter(|_| results.plan.regrade_of.is_some() && !results.is_complete())
    {
        let batch =
            format!("drydock batch {} --job-name {}", roster.file.display(), job_name(results));
        steps.push(format!(
            "Old and new grades are never ranked together. To run what a regrade cannot: {batch}"
        ));
    } else if results.plan.unchecked() > 0 {
        let unchecked = count(results.plan.unchecked(), "unchecked submission");
        steps.push(format!("Mend, remove or disqualify {unchecked}, and run the batch again."));
    } else if results.has_unloadable_agent() {
        steps.push(
            "Mend the agent until `drydock agent check` loads it, and start a new job.".to_owned(),
        );
    } else if !results.is_complete() && !results.is_rescored {
        let resume = format!("drydock resume {}", results.path.display());
        let has_broken_task = results.records().any(|record| record.blame == Some(Blame::Task));
        steps.push(match has_broken_task {
            true if roster.is_some() => "Mend the task, and run the batch again.".to_owned(),
            true => format!(
                "Mend the task and start a new job or, if this machine was the cause: {resume}"
            ),
            false => format!("Unless the job is still running, finish it with: {resume}"),
        });
    }
    let held = standings.iter().filter(|it| it.row.status == Standing::Held).count();
    if let Some(roster) = results.plan.challenge.as_ref().filter(|_| held > 0) {
        steps.push(format!(
            "Clear or disqualify {} in {}, then run the batch again.",
            count(held, "held submission"),
            roster.file.display()
        ));
    }
    let over_budget = standings.iter().filter(|it| it.row.status == Standing::OverBudget).count();
    if over_budget > 0 {
        let submissions = count(over_budget, "submission");
        steps.push(format!(
            "To finish {submissions} over budget, raise participant_usd and run the batch again."
        ));
    }
    let page = results.path.join(PAGE_FILE);
    steps.extend(
        (page.exists() && !results.is_rescored).then(|| format!("Report: {}", page.display())),
    );
    steps
}
