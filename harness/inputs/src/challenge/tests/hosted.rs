//! What comes through a server means to a batch what it meant to the server.

use std::io::Write;
use std::sync::Arc;

use drydock_core::{Role, Tokens, WrittenRuling, WrittenVerdict};
use jiff::SignedDuration;

use super::*;
use crate::challenge::finalists::{choices, teams_choices};

const FINAL: &str = "[[phases]]\nname = 'final'\nhidden = true\n";

impl Cup {
    fn teams(&self) -> Teams {
        let challenge = Challenge::load(&self.path("cup.toml")).unwrap();
        Teams::new(Arc::new(challenge), Ledger::open(&self.path("cup.ledger")).unwrap())
    }

    /// Uploads the code that is numbered `version`, this many `minutes` into 29 January 2020.
    fn upload(&self, team: &str, version: u32, minutes: i64) -> Result<Receipt, Denial> {
        let challenge = Arc::new(Challenge::load(&self.path("cup.toml")).unwrap());
        let upload = Upload::begin(&challenge, true).unwrap();
        let mut zip = zip::ZipWriter::new(upload.file());
        zip.start_file("agent.py", zip::write::SimpleFileOptions::default()).unwrap();
        write!(zip, "{CODE}VERSION = {team:?}, {version}").unwrap();
        zip.finish().unwrap();
        upload.enter(challenge, &self.path("cup.ledger"), team, time(minutes))
    }

    fn rule(&self, verdict: WrittenVerdict) -> usize {
        let ruling = WrittenRuling {
            participant: "ada".to_owned(),
            submission: Some("v1.zip".to_owned()),
            trial: None,
            phase: None,
            verdict,
            reason: "on the page".to_owned(),
        };
        self.teams().rule(ruling, &[]).unwrap().ledger.rulings.last().unwrap().ruled_in
    }
}

fn time(minutes: i64) -> Timestamp {
    "2020-01-29T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minutes)
}

#[test]
fn the_later_ruling_counts_whether_it_is_the_file_s_or_the_server_s() {
    let cup = Cup::new("");
    cup.upload("ada", 1, 0).unwrap();
    cup.rule(WrittenVerdict::Cleared);
    assert_eq!(cup.list(), ["ada ada/v1.zip cleared"]);
    cup.configure(&ruling("ada", "v1.zip", "disqualified"));
    assert_eq!(cup.list(), ["ada ada/v1.zip disqualified"]);

    let ids = Vec::from_iter(cup.teams().ledger.rulings.iter().map(|it| it.ruled_in));
    assert!(matches!(cup.teams().lift(ids[1]), Err(Denial::Conflict(_))));
    cup.teams().lift(ids[0]).unwrap();
    let again = cup.rule(WrittenVerdict::Cleared);
    assert_eq!(cup.list(), ["ada ada/v1.zip cleared"]);
    cup.teams().lift(again).unwrap();
    assert_eq!(cup.list(), ["ada ada/v1.zip disqualified"]);
}

#[test]
fn a_team_s_choice_outlasts_batches_a_new_name_and_the_roster_s() {
    let keys = format!("roster = 'roster.csv'\n{PHASE}{FINAL}");
    let cup = Cup::new(&keys);
    cup.write("roster.csv", "participant");
    for version in [1, 2] {
        cup.upload("ada", version, 0).unwrap();
    }
    cup.teams().choose("ADA", Some(1), time(1), |_| true).unwrap();
    let chosen = |cup: &Cup| {
        cup.intake();
        cup.teams().choice("ada", time(2)).unwrap().entry
    };
    assert_eq!(chosen(&cup), Some(1));
    assert_eq!(
        chosen(cup.write("roster.csv", "participant,aliases,chosen\nLovelace,ada,v1.zip")),
        Some(0)
    );
    assert!(matches!(cup.teams().choose("ada", None, time(2), |_| true), Err(Denial::Conflict(_))));
    assert_eq!(chosen(cup.write("roster.csv", "participant,aliases\nLovelace,ada")), Some(1));

    let ledger = cup.teams().choose("ada", Some(0), time(3), |_| true).unwrap().ledger;
    let senders = ["Lovelace", "Lovelace"].map(str::to_owned);
    assert_eq!(Vec::from_iter(teams_choices(&ledger, &senders)), [("Lovelace".to_owned(), 0)]);
    assert_eq!(choices(&ledger, true).len(), 1);
}

#[test]
fn a_lower_quota_takes_no_upload_back_and_an_emptied_folder_is_no_entry() {
    let cup = Cup::new(&format!("{PHASE}entries_per_day = 2\n"));
    Tokens::add(&cup.path("cup.ledger"), "ada", Role::Team).unwrap();
    assert!(cup.upload("ada", 1, 0).is_ok() && cup.upload("ada", 2, 1).is_ok());
    cup.configure(&format!("{PHASE}entries_per_day = 1\n"));
    assert_eq!(cup.list(), ["ada ada/v1.zip contested", "ada ada/v2.zip contested"]);
    assert!(matches!(cup.upload("ada", 3, 2), Err(Denial::OverQuota(_))));

    for file in ["in/ada/v1.zip", "in/ada/v2.zip"] {
        fs_err::remove_file(cup.path(file)).unwrap();
    }
    assert_eq!(cup.list(), [""; 0]);
    // Code that has counted before uses no more of the quota.
    cup.upload("ada", 2, 3).unwrap();
    assert_eq!(cup.list(), ["ada ada/v3.zip contested"]);
}

#[test]
fn a_phase_with_no_quota_takes_only_so_much_in_a_day() {
    let cup = Cup::new("");
    assert!((0..100).all(|version| cup.upload("ada", version, 0).is_ok()));
    assert!(matches!(cup.upload("ada", 100, 24 * 60 - 1), Err(Denial::NoRoom(_))));
    assert!(cup.upload("ben", 0, 1).is_ok() && cup.upload("ada", 100, 24 * 60).is_ok());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// The phase closes after three days.
    #[test]
    fn a_batch_counts_exactly_the_uploads_that_were_acknowledged(
        uploads in prop::collection::vec((0..2_usize, 0..6_u32, 0..600_i64), 1..20),
    ) {
        let cup = Cup::new(&format!("{PHASE}entries_per_day = 2\n"));
        let mut entered = Vec::<((&str, u32), i64)>::new();
        let mut minutes = 0;
        for (team, version, pause) in uploads {
            minutes += pause;
            let (team, day) = (["ada", "ben"][team], minutes / (24 * 60));
            let known = entered.iter().position(|(sent, _)| *sent == (team, version));
            let today = entered.iter().filter(|(sent, when)| sent.0 == team && *when == day).count();
            let used = cup.teams().quota(team, time(minutes)).map(|it| it.used as usize);
            prop_assert_eq!(used, (day < 3).then_some(today));
            match (cup.upload(team, version, minutes), known) {
                (Ok(receipt), Some(entry)) => prop_assert!(!receipt.is_new && receipt.entry == entry),
                (Ok(receipt), None) => {
                    prop_assert!(receipt.is_new && day < 3 && today < 2);
                    entered.push(((team, version), day));
                }
                (Err(Denial::Late(_)), None) => prop_assert!(day >= 3),
                (Err(Denial::OverQuota(_)), None) => prop_assert_eq!(today, 2),
                (Err(denial), _) => prop_assert!(false, "{denial}"),
            }
        }
        let lines = cup.teams().ledger.lines.len();
        let listed = cup.intake().submissions;
        prop_assert!(listed.iter().all(|it| it.is_in_the_running() && it.hash().is_some()));
        let senders = Vec::from_iter(entered.iter().map(|(sent, _)| sent.0));
        prop_assert_eq!(Vec::from_iter(listed.iter().map(|it| &*it.participant)), senders);
        prop_assert_eq!(cup.teams().ledger.lines.len(), lines);
    }
}
