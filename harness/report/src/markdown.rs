//! A job as GitHub-flavoured Markdown.

use drydock_core::JobResults;

use crate::sheet::{self, Sheet};
use crate::summary::standings;
use crate::text::{one_line, paragraphs, title};
use crate::{matrix, rewards};

pub fn markdown(results: &JobResults) -> String {
    let standings = standings(results);
    let rows = matrix::rows(results);
    let scores = if results.plan.is_matrix() {
        matrix::sheet_by_task(results, &rows)
    } else if results.plan.challenge.is_some() {
        let board = sheet::leaderboard(&standings, results.plan.attempts);
        board.text("reason", &standings, |it| it.row.reason.clone())
    } else {
        sheet::trials(results)
    };
    let heading = format!("## {}", escape(&title(results)));
    // The advice names tasks and keys, which the rest of the headline does not.
    let mut headline = sheet::headline(results);
    if let Some(advice) = rewards::reward_advice(results) {
        headline = headline.replace(&advice, &escape(&advice));
    }
    let tables = [
        matrix::sheet(&rows, results.plan.attempts),
        rewards::sheet(results, &rows),
        rewards::metrics(results),
        scores,
        sheet::causes(results),
    ];
    let notes = sheet::ranking_notes(results, &standings).join(" ") + &matrix::note(&rows);
    paragraphs([heading, headline].into_iter().chain(tables.iter().map(draw)).chain([notes]))
}

fn draw(sheet: &Sheet) -> String {
    if sheet.columns.is_empty() {
        return String::new();
    }
    let columns = || sheet.columns.iter();
    let head = [
        columns().map(|column| escape_heading(&column.heading)).collect(),
        columns().map(|column| if column.is_numeric { "---:" } else { "---" }.to_owned()).collect(),
    ];
    let rows = head.into_iter().chain(sheet.rows().map(|row| row.map(escape).collect::<Vec<_>>()));
    rows.map(|cells| format!("| {} |", cells.join(" | "))).collect::<Vec<_>>().join("\n")
}

/// A heading may be an agent's name. drydock's own, such as `pass@2`, stay as they are.
fn escape_heading(heading: &str) -> String {
    let is_own = heading.strip_prefix("pass@").is_some_and(|k| k.parse::<u32>().is_ok());
    if is_own { heading.to_owned() } else { escape(heading) }
}

/// Escapes text so that it cannot make markup, a link, a formula or a new cell.
fn escape(untrusted: &str) -> String {
    let mut safe = String::new();
    for character in one_line(untrusted).chars() {
        match character {
            '<' => safe += "&lt;",
            '>' => safe += "&gt;",
            '&' => safe += "&amp;",
            '\\' | '`' | '*' | '_' | '~' | '[' | ']' | '|' | '#' | '$' | '@' | ':' => {
                safe.extend(['\\', character]);
            }
            _ => safe.push(character),
        }
    }
    safe.replace("www.", "www\\.")
}
