//! Trials and the leaderboard for a spreadsheet.

use std::collections::BTreeSet;

use anyhow::Result;
use drydock_core::JobResults;

use crate::json::{TrialRow, trial_rows};
use crate::rewards::MAX_KEYS;
use crate::summary::LeaderboardRow;
use crate::text::{flag_counts, flag_names, one_line};

/// A heading, and how to fill a row's cell under it.
type Column<Row> = (&'static str, fn(&Row) -> String);

pub fn trials(results: &JobResults) -> Result<String> {
    let whose: &[Column<TrialRow>] = if results.plan.challenge.is_some() {
        &[("participant", |row| text(row.participant)), ("submission", |row| text(row.submission))]
    } else if results.plan.is_matrix() {
        &[("agent", |row| text(row.agent)), ("model", |row| text(row.model.as_deref()))]
    } else {
        &[]
    };
    let columns: [Column<TrialRow>; 13] = [
        ("task", |row| text(Some(row.task))),
        ("attempt", |row| row.attempt.to_string()),
        ("status", |row| if row.dir.is_some() { row.status.to_string() } else { "pending".into() }),
        ("agent_stop", |row| optional(row.agent_stop)),
        ("reward", |row| optional(row.reward)),
        ("flags", |row| flag_names(&row.flags)),
        ("input_tokens", |row| row.input_tokens.to_string()),
        ("cached_tokens", |row| row.cached_tokens.to_string()),
        ("output_tokens", |row| row.output_tokens.to_string()),
        ("cost_usd", |row| optional(row.cost_usd)),
        ("seconds", |row| optional(row.seconds)),
        ("reason", |row| text(row.reason.as_deref())),
        ("dir", |row| text(row.dir.as_deref())),
    ];
    let columns = [whose, &columns].concat();
    // Where there is no single reward, each of the numbers that the tests wrote gets a column.
    let lacking = results.records().filter(|record| record.lacks_single_reward());
    let keys: BTreeSet<_> = lacking.flat_map(|record| record.rewards.keys()).collect();
    let keys = || keys.iter().take(MAX_KEYS);
    let header = columns.iter().map(|(heading, _)| heading.to_string());
    let rows = trial_rows(results).map(|row| {
        let rewards = keys().map(|key| optional(row.rewards.get(*key)));
        columns.iter().map(|(_, cell)| cell(&row)).chain(rewards).collect()
    });
    write(header.chain(keys().map(|key| format!("reward:{}", one_line(key)))).collect(), rows)
}

pub fn leaderboard(standings: &[LeaderboardRow]) -> Result<String> {
    let columns: [Column<LeaderboardRow>; 14] = [
        ("rank", |it| optional(it.row.rank)),
        ("participant", |it| text(Some(&it.row.participant))),
        ("submission", |it| text(Some(&it.row.submission))),
        ("status", |it| it.row.status.to_string()),
        ("reason", |it| text(it.row.reason.as_deref())),
        ("score", |it| optional(it.row.score)),
        ("interval_low", |it| optional(it.summary.interval.map(|interval| interval.low))),
        ("interval_high", |it| optional(it.summary.interval.map(|interval| interval.high))),
        ("input_tokens", |it| it.summary.input_tokens.to_string()),
        ("cached_tokens", |it| it.summary.cached_tokens.to_string()),
        ("output_tokens", |it| it.summary.output_tokens.to_string()),
        ("cost_usd", |it| optional(it.summary.cost_usd)),
        ("seconds", |it| it.summary.seconds.to_string()),
        ("flags", |it| optional(flag_counts(&it.row.flags))),
    ];
    let last_columns: [Column<LeaderboardRow>; 3] = [
        ("entries", |it| it.row.entries.to_string()),
        ("too_close_to_next", |it| optional(it.row.too_close_to_next)),
        ("estimate", |it| optional(it.row.estimate)),
    ];
    let summaries = || standings.iter().map(|ranked| &ranked.summary);
    let ks: BTreeSet<_> = summaries().flat_map(|summary| summary.pass_at_k.keys()).collect();
    let categories: BTreeSet<_> =
        summaries().flat_map(|summary| summary.categories.keys()).collect();

    let mut header = Vec::from(columns.map(|(heading, _)| heading.to_owned()));
    header.extend(ks.iter().flat_map(|k| [format!("pass@{k}"), format!("pass^{k}")]));
    header.extend(categories.iter().map(|name| format!("category:{}", one_line(name))));
    header.extend(last_columns.map(|(heading, _)| heading.to_owned()));
    let rows = standings.iter().map(|ranked| {
        let summary = &ranked.summary;
        let passes = ks.iter().flat_map(|k| [summary.pass_at_k.get(k), summary.pass_hat_k.get(k)]);
        let figures = passes.chain(categories.iter().map(|name| summary.categories.get(*name)));
        let cell = |(_, cell): &Column<LeaderboardRow>| cell(ranked);
        columns
            .iter()
            .map(cell)
            .chain(figures.map(optional))
            .chain(last_columns.iter().map(cell))
            .collect()
    });
    write(header, rows)
}

fn write(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    std::iter::once(header).chain(rows).try_for_each(|row| writer.write_record(row))?;
    let mut written = String::from_utf8(writer.into_inner()?)?;
    written.pop();
    Ok(written)
}

/// A cell of untrusted text. If a spreadsheet would run it as a formula, it gets a leading `'`.
fn text(untrusted: Option<&str>) -> String {
    let line = one_line(untrusted.unwrap_or_default());
    let is_formula = line.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{line}") } else { line }
}

fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
