//! The summary for a terminal: every trial, why each that failed did, and where to look.

use comfy_table::{CellAlignment, Table, presets};

use super::{duration, why, word};
use crate::{
    results::{Record, Results},
    score::{AgentStop, Status},
    text::{count, printable},
};

pub fn table(results: &Results) -> String {
    let metered =
        results.records().any(|record| record.usage.input_tokens + record.usage.output_tokens > 0);
    let mut table = Table::new();
    let columns = ["task", "attempt", "reward", "time", "status", "agent", "tokens", "cost"];
    let shown = if metered { 8 } else { 6 };
    table.load_preset(presets::NOTHING).set_header(&columns[..shown]);
    for record in results.records() {
        let cells = [
            printable(&record.task),
            record.attempt.to_string(),
            record.reward.map_or("-".to_owned(), |reward| format!("{reward:.2}")),
            duration(record.time.seconds()),
            word(record.status),
            record.agent_stop.map_or("-".to_owned(), word),
            format!("{} in, {} out", record.usage.input_tokens, record.usage.output_tokens),
            record.usage.cost_usd.map_or("-".to_owned(), |cost| format!("${cost:.4}")),
        ];
        table.add_row(&cells[..shown]);
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if matches!(index, 1..=3) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    let notes: Vec<_> = results.records().filter_map(|record| note(results, record)).collect();
    let parts = [table.trim_fmt(), printable(&notes.join("\n")), printable(&verdict(results))];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn note(results: &Results, record: &Record) -> Option<String> {
    let flags = record.flags.iter().map(|(flag, examples)| {
        format!("flagged {}: {}", word(flag), crate::text::shorten(&examples.join(", "), 200))
    });
    let lines: Vec<_> =
        why(record).into_iter().chain(flags).map(|line| line.replace('\n', " ")).collect();
    let folder = results.path.join(&record.name);
    let logs: &[&str] = match (record.status, record.agent_stop) {
        (Status::Graded | Status::NoReward, Some(AgentStop::Finished)) => {
            &["verifier/test-stdout.txt"]
        }
        (Status::Graded, _) => &["agent/agent.log", "agent/oracle.txt", "agent"],
        _ => &[],
    };
    let log = logs.iter().map(|log| folder.join(log)).find(|log| log.exists()).unwrap_or(folder);
    (!lines.is_empty())
        .then(|| format!("{}: {}\n  see {}", record.name, lines.join("\n  "), log.display()))
}

fn verdict(results: &Results) -> String {
    let (job, planned) = (results.path.display(), results.trials.len());
    let cost = results.cost_usd().map(|cost| format!(", ${cost:.4}")).unwrap_or_default();
    let missing = results.trials.iter().filter(|trial| trial.points().is_none()).count();
    match results.score() {
        Some(score) => {
            format!("Score {score:.3} over {}{cost}. Results are in {job}", count(planned, "trial"))
        }
        None => format!(
            "No score yet: {missing} of {} unfinished{cost}. To go on, run: drydock resume {job}",
            count(planned, "trial")
        ),
    }
}
