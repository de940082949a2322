//! Who is who: the organizer's optional roster, and names that differ only in letter case.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use drydock_core::Ledger;
use drydock_core::text::{self, name_key};

const COLUMNS: [&str; 3] = ["participant", "aliases", "chosen"];

/// The roster. It is empty if the challenge has none.
#[derive(Default)]
pub struct Participants {
    /// The name to show, by the [`name_key`] of that name and of each of its aliases.
    pub names: BTreeMap<String, String>,
    /// The submission that each participant has chosen, by the name to show.
    pub choices: BTreeMap<String, String>,
    /// The columns that mean nothing to drydock, such as `email`.
    pub other_columns: Vec<String>,
}

impl Participants {
    /// Reads the CSV file at `path`.
    pub fn load(path: &Path) -> Result<Self> {
        let text = text::read(path)?;
        let mut reader = csv::ReaderBuilder::new();
        let mut reader = reader.trim(csv::Trim::All).flexible(true).from_reader(text.as_bytes());
        let header = Vec::from_iter(reader.headers()?.iter().map(str::to_lowercase));
        check_header(&header).with_context(|| path.display().to_string())?;
        let is_other = |column: &&String| !column.is_empty() && !COLUMNS.contains(&column.as_str());
        let other_columns = header.iter().filter(is_other).cloned().collect();
        let mut participants = Self { other_columns, ..Self::default() };
        for row in reader.records() {
            let row = row.with_context(|| path.display().to_string())?;
            let line = row.position().map_or(0, csv::Position::line);
            participants
                .add(&header, &row)
                .with_context(|| format!("{}:{line}", path.display()))?;
        }
        Ok(participants)
    }

    fn add(&mut self, header: &[String], row: &csv::StringRecord) -> Result<()> {
        let is_unnamed = |column: usize| header.get(column).is_none_or(String::is_empty);
        if let Some((_, cell)) =
            row.iter().enumerate().find(|(at, it)| is_unnamed(*at) && !it.is_empty())
        {
            bail!("{cell:?} is under no heading; put `;` between aliases");
        }
        let [name, aliases, chosen] = COLUMNS.map(|column| {
            header.iter().position(|it| it == column).and_then(|at| row.get(at)).unwrap_or_default()
        });
        if row.iter().all(str::is_empty) {
            return Ok(());
        }
        ensure!(!name.is_empty(), "the participant's name is empty");
        ensure!(name_key(name) != COLUMNS[0], "the header is there twice");
        // A participant may have several rows, and keeps the spelling of the first.
        let known =
            self.names.get(&name_key(name)).filter(|known| name_key(known) == name_key(name));
        let name = known.map_or(name, String::as_str).to_owned();
        let aliases = aliases.split([';', ',']).map(str::trim).filter(|it| !it.is_empty());
        for alias in [&*name].into_iter().chain(aliases) {
            ensure!(
                !alias.contains(char::is_control),
                "{alias:?} holds a line break or a control character"
            );
            let owner = self.names.entry(name_key(alias)).or_insert_with(|| name.clone());
            ensure!(*owner == name, "{alias:?} stands for both {owner:?} and {name:?}");
        }
        if !chosen.is_empty() {
            let first = self.choices.entry(name.clone()).or_insert_with(|| chosen.to_owned());
            ensure!(first == chosen, "{name:?} has chosen both {first:?} and {chosen:?}");
        }
        Ok(())
    }

    /// The name to show for the sender of each entry of `ledger`.
    pub fn senders(&self, ledger: &Ledger) -> Vec<String> {
        let mut shown = self.names.clone();
        let sender = |name: &String| shown.entry(name_key(name)).or_insert(name.clone()).clone();
        ledger.entries.iter().map(|it| &it.sent.participant).map(sender).collect()
    }

    /// Identifies the participant who uses `name`.
    pub fn key(&self, name: &str) -> String {
        let key = name_key(name);
        self.names.get(&key).map_or(key, |shown| name_key(shown))
    }
}

fn check_header(header: &[String]) -> Result<()> {
    let has = |name: &str| header.iter().any(|column| column == name);
    let mut seen = HashSet::new();
    for column in header.iter().filter(|column| !column.contains([';', '\t', '|'])) {
        let is_known = COLUMNS.contains(&column.as_str());
        ensure!(!is_known || seen.insert(column), "the column `{column}` is there twice");
        if let Some(meant) = text::closest(column, COLUMNS).filter(|meant| !has(meant)) {
            bail!("unknown column `{column}`; did you mean `{meant}`?");
        }
    }
    ensure!(
        has(COLUMNS[0]),
        "the first line must name the columns, with commas: participant,aliases,chosen"
    );
    Ok(())
}
