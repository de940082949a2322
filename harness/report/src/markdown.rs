//! A job as GitHub-flavoured Markdown.

use drydock_core::JobResults;

use crate::rewards;
use crate::sheet::{self, Sheet};
use crate::summary::standings;
use crate::text::{one_line, paragraphs, title};

pub fn markdown(results: &JobResults) -> String {
    let standings = standings(results);
    let scores = if results.plan.challenge.is_some() {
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
    let tables = [rewards::sheet(results), scores, sheet::causes(results)];
    let notes = sheet::ranking_notes(results, &standings).join(" ");
    paragraphs([heading, headline].into_iter().chain(tables.iter().map(draw)).chain([notes]))
}

fn draw(sheet: &Sheet) -> String {
    if sheet.columns.is_empty() {
        return String::new();
    }
    let columns = || sheet.columns.iter();
    let head = [
        columns().map(|column| column.heading.clone()).collect(),
        columns().map(|column| if column.is_numeric { "---:" } else { "---" }.to_owned()).collect(),
    ];
    let rows = head.into_iter().chain(sheet.rows().map(|row| row.map(escape).collect::<Vec<_>>()));
    rows.map(|cells| format!("| {} |", cells.join(" | "))).collect::<Vec<_>>().join("\n")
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
