mod hosted;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use drydock_core::{Exclusion, IntakeResult, Ledger, Listing, Roster, Verdict};
use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;

const CODE: &str = "class Agent: ...\n";
const HEAD: &str = "name = 'cup'\ntasks = ['tasks']\nsubmissions = 'in'\n";
const PHASE: &str =
    "arrival = 'modified'\n[[phases]]\nname = 'public'\ncloses = 2020-02-01T09:00:00+09:00\n";

struct Cup(TempDir);

impl Cup {
    fn new(keys: &str) -> Self {
        let cup = Self(tempfile::tempdir().unwrap());
        cup.configure(keys);
        cup
    }

    fn configure(&self, keys: &str) -> &Self {
        self.write("cup.toml", &format!("{HEAD}{keys}"))
    }

    fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(relative)
    }

    fn write(&self, relative: impl AsRef<Path>, content: &str) -> &Self {
        let path = self.path(relative);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, content).unwrap();
        self
    }

    /// Hands in the code that is numbered `version` as the folder `name`, last modified at `time`.
    fn send(&self, name: &str, version: u32, time: &str) -> &Self {
        let file = format!("in/{name}/agent.py");
        self.write(&file, &format!("{CODE}VERSION = {version}"));
        let file = std::fs::File::open(self.path(file)).unwrap();
        file.set_modified(format!("2020-{time}:00Z").parse::<Timestamp>().unwrap().into()).unwrap();
        self
    }

    fn rename(&self, from: &str, to: &str) -> &Self {
        fs_err::rename(self.path(from), self.path(to)).unwrap();
        self
    }

    fn try_intake(&self) -> anyhow::Result<Roster> {
        let challenge = Challenge::load(&self.path("cup.toml"))?;
        let mut ledger = Ledger::open(&self.path("cup.ledger"))?;
        let intake = Intake::take(&challenge, &mut ledger, &self.path("results"), false)?;
        let mut season = Season::new(challenge, ledger, intake, &[])?;
        season.ledger.save()?;
        season.roster(0, &[], None, drop)
    }

    /// Runs an intake, and returns the first phase's roster as a job would store it.
    fn intake(&self) -> Roster {
        serde_json::from_value(serde_json::to_value(self.try_intake().unwrap()).unwrap()).unwrap()
    }

    /// Runs an intake, and returns each submission as "participant submission", and what is special.
    fn list(&self) -> Vec<String> {
        let line = |it: &Listing| {
            let note = match (&it.exclusion, &it.admission) {
                _ if it.ruled(Verdict::Disqualified).is_some() => " disqualified",
                (Some(Exclusion::Late(_)), _) => " late",
                (Some(Exclusion::OverQuota(_)), _) => " over_quota",
                (Some(_), _) => " copy",
                (_, IntakeResult::Rejected(_)) => " rejected",
                _ if it.ruled(Verdict::Cleared).is_some() => " cleared",
                _ if it.is_contested => " contested",
                _ => "",
            };
            format!("{} {}{note}", it.participant, it.submission)
        };
        self.intake().submissions.iter().map(line).collect()
    }

    fn error(&self) -> String {
        format!("{:#}", self.try_intake().err().expect("no error"))
    }
}

fn ruling(participant: &str, submission: &str, verdict: &str) -> String {
    format!(
        "[[rulings]]\nparticipant = {participant:?}\nsubmission = {submission:?}\nverdict = {verdict:?}\nreason = 'r'\n"
    )
}

#[test]
fn a_submission_of_the_wrong_form_is_rejected() {
    let cup = Cup::new("");
    cup.write("in/lone.py", CODE).write("in/corrupt.zip", "PK").write("in/cut.tar.gz", "\x1f");
    cup.write("in/moving.txt", "https://host.example/agent.git@main\r\n");
    cup.write("in/login.txt", &format!("https://user:import@host.example/agent.git@{:040}", 0));
    drop(std::os::unix::net::UnixListener::bind(cup.path("in/socket")).unwrap());
    if cfg!(target_os = "linux") {
        cup.write(OsStr::from_bytes(b"in/caf\xe9/agent.py"), CODE);
    }
    for listing in cup.intake().submissions {
        assert!(matches!(listing.admission, IntakeResult::Rejected(_)), "{}", listing.submission);
    }
}

#[test]
fn code_that_is_out_of_reach_for_a_while_stays_the_original() {
    let cup = Cup::new("");
    cup.write("volume/agent.py", CODE).write("in/README", "");
    symlink("../volume", cup.path("in/zeta")).unwrap();
    let first = cup.intake();
    let hash = first.submissions[0].hash().unwrap();

    let second = cup.rename("volume", "away").write("in/acme/agent.py", CODE).intake();
    assert_eq!(second.unchecked().count(), 1);
    assert_eq!(second.original(hash).unwrap().participant, "zeta");

    let third = cup.rename("away", "volume").intake();
    assert_eq!(third.unchecked().count(), 0);
    assert_eq!(third.original(hash).unwrap().participant, "zeta");
}

#[test]
fn an_unreadable_entry_holds_no_place_for_a_copy() {
    let cup = Cup::new("");
    cup.write("in/zeta/agent.py", CODE);
    symlink("../later", cup.path("in/acme")).unwrap();
    assert_eq!(cup.intake().unchecked().next().unwrap().participant, "acme");

    let second = cup.write("later/agent.py", CODE).intake();
    let hash = second.submissions[0].hash().unwrap();
    assert_eq!(second.original(hash).unwrap().participant, "zeta");
}

#[test]
fn disqualifying_an_unreadable_entry_settles_it() {
    let cup =
        Cup::new("[[rulings]]\nparticipant = 'acme'\nverdict = 'disqualified'\nreason = 'empty'");
    cup.write("in/zeta/agent.py", CODE);
    symlink("nowhere", cup.path("in/acme")).unwrap();
    assert_eq!(cup.intake().unchecked().count(), 0);
}

#[test]
fn the_first_sender_keeps_the_credit_even_after_it_withdraws() {
    let cup = Cup::new("arrival = 'modified'");
    cup.send("zeta", 1, "01-01T10:00").send("acme", 1, "01-01T11:00");
    assert_eq!(cup.list(), ["zeta zeta", "acme acme"]);
    // A time that is set back later changes nothing.
    assert_eq!(
        cup.send("acme", 1, "01-01T09:00").rename("in/zeta", "gone").list(),
        ["acme acme copy"]
    );

    cup.write(
        "roster.csv",
        "\u{feff}Participant,Email,Aliases\r\nZeta Labs,z@example.com,zeta; ACME\r\n,,\r\n",
    );
    assert_eq!(cup.configure("roster = 'roster.csv'").list(), ["Zeta Labs acme"]);
}

#[test]
fn every_file_beside_a_version_is_accounted_for_and_case_makes_no_second_team() {
    let cup = Cup::new("");
    cup.send("team/v1", 1, "01-01T10:00")
        .write("in/team/notes.docx", "")
        .write("in/team/README.md", "");
    cup.write("in/.old/agent.py", CODE).write("in/.DS_Store", "");
    let listed = folder::list(&cup.path("in"), &[], &[]).unwrap();
    assert_eq!(listed.ignored, [".old", "team/README.md"]);
    assert_eq!(cup.list(), ["team team/notes.docx rejected", "team team/v1"]);

    cup.write("in/TEAM.zip", "PK");
    assert_eq!(cup.list().last().unwrap(), "team TEAM.zip rejected");
}

#[test]
fn a_ruling_follows_the_code_and_not_the_name() {
    let cup =
        Cup::new(&(ruling("cheat", "cheat", "disqualified") + &ruling("sly", "v1", "cleared")));
    cup.send("cheat", 1, "01-01T10:00").send("sly/v1", 2, "01-01T10:00");
    assert_eq!(cup.list(), ["cheat cheat disqualified", "sly sly/v1 cleared"]);
    cup.rename("in/cheat", "in/saint").rename("in/sly/v1", "in/sly/v2");
    assert_eq!(cup.list(), ["sly sly/v2 cleared", "saint saint disqualified"]);
    cup.send("cheat", 3, "01-01T10:00").send("sly/v2", 4, "01-01T10:00");
    assert_eq!(cup.list(), ["saint saint disqualified", "cheat cheat", "sly sly/v2"]);
    assert_eq!(cup.configure("").list()[0], "saint saint copy");
}

#[test]
fn disqualifying_a_copier_never_reaches_the_author() {
    let cup = Cup::new("");
    cup.send("zeta", 1, "01-01T10:00").intake();
    cup.send("acme", 1, "01-01T10:00").intake();
    cup.rename("in/acme", "gone").configure(&ruling("acme", "acme", "disqualified"));
    assert_eq!(cup.list(), ["zeta zeta"]);
    assert_eq!(cup.rename("gone", "in/acme2").list(), ["zeta zeta", "acme2 acme2 disqualified"]);
}

#[test]
fn a_copy_of_disqualified_code_ranks_only_once_it_is_cleared() {
    let cup = Cup::new("");
    cup.send("first", 1, "01-01T10:00").intake();
    cup.send("second", 1, "01-01T10:00").intake();
    let disqualified = ruling("first", "first", "disqualified");
    assert_eq!(
        cup.configure(&disqualified).list(),
        ["first first disqualified", "second second copy"]
    );
    cup.configure(&(disqualified + &ruling("second", "second", "cleared")));
    assert_eq!(cup.list()[1], "second second cleared");
}

#[test]
fn a_rejected_file_cannot_be_made_to_hold_a_place_for_another() {
    let cup = Cup::new("");
    cup.write("in/eve.zip", "later");
    let file = cup.path("in/eve.zip").metadata().unwrap();
    cup.write("early", &format!("\0{} {}.{}\0", file.len(), file.mtime(), file.mtime_nsec()));
    assert!(!file_state::fits(
        &file_state::fingerprint(&cup.path("early")),
        &cup.path("in/eve.zip")
    ));
}

#[test]
fn an_unreadable_replacement_after_the_deadline_holds_nothing_up() {
    let cup = Cup::new(PHASE);
    cup.send("ada", 1, "01-31T10:00").intake();
    symlink("nowhere", cup.rename("in/ada", "gone").path("in/ada")).unwrap();
    assert_eq!(cup.list(), ["ada ada", "ada ada (replacement) late"]);
    assert_eq!(cup.intake().unchecked().count(), 0);
}

#[test]
fn a_deadline_is_kept_in_its_time_zone_and_takes_away_nothing_that_was_in_time() {
    let cup = Cup::new(PHASE);
    cup.send("ada", 1, "01-31T23:59").send("ben", 2, "01-31T10:00").send("cy/v1", 3, "01-30T10:00");
    assert_eq!(
        cup.send("dee", 4, "02-01T00:00").list(),
        ["cy cy/v1", "ben ben", "ada ada", "dee dee late"]
    );

    cup.send("ada", 5, "02-02T00:00").rename("in/cy/v1", "in/cy/best").send(
        "cy/best",
        3,
        "02-02T00:00",
    );
    let expected =
        ["cy cy/best", "ben ben", "ada ada", "dee dee late", "ada ada (replacement) late"];
    assert_eq!(cup.list(), expected);
    assert_eq!(
        cup.configure(&format!("{PHASE}{}", ruling("dee", "dee", "admitted"))).list()[3],
        "dee dee"
    );
}

#[test]
fn a_quota_counts_new_code_by_the_day_even_if_it_is_withdrawn() {
    let cup = Cup::new(&format!("{PHASE}entries_per_day = 1"));
    cup.write("in/a/broken.zip", "PK")
        .send("a/v1", 1, "01-05T00:00")
        .send("a/again", 1, "01-05T01:00")
        .intake();
    cup.rename("in/a/v1", "gone")
        .rename("in/a/again", "gone too")
        .rename("in/a/broken.zip", "gone.zip");
    assert_eq!(cup.send("a/v2", 2, "01-05T23:59").list(), ["a a/v2 over_quota"]);
    assert_eq!(cup.send("a/v3", 2, "01-06T00:00").list(), ["a a/v2 over_quota", "a a/v3"]);
}

#[test]
fn withdrawing_the_unlucky_entries_leaves_the_lucky_one_contested() {
    let cup = Cup::new("");
    cup.send("a/v1", 1, "01-01T10:00")
        .send("a/v2", 2, "01-01T10:00")
        .send("b", 3, "01-01T10:00")
        .intake();
    cup.rename("in/a/v1", "gone").send("b", 4, "01-01T10:00");
    assert_eq!(cup.list(), ["a a/v2 contested", "b b"]);
    // Going back to earlier code is a choice between the two as well.
    assert_eq!(cup.send("b", 3, "01-01T10:00").list(), ["a a/v2 contested", "b b contested"]);
}

#[test]
fn a_line_of_the_ledger_that_a_crash_cut_short_is_written_again() {
    let cup = Cup::new("");
    cup.send("zeta", 1, "01-01T10:00").intake();
    cup.send("acme", 1, "01-01T10:00").intake();
    let file = "cup.ledger/ledger.jsonl";
    let whole = fs_err::read_to_string(cup.path(file)).unwrap();
    assert_eq!(cup.write(file, &whole[..whole.len() - 20]).list(), ["zeta zeta", "acme acme"]);
    assert_eq!(Ledger::read(&cup.path("cup.ledger")).unwrap().lines.len(), 3);
    assert!(
        cup.write(file, &whole.replace("\"entry\":0", "\"entry\":7"))
            .error()
            .contains("ledger.jsonl:2")
    );
}

#[test]
fn mistakes_in_phases_and_in_the_roster_are_named() {
    let phase = |keys: &str| format!("[[phases]]\nname = 'p'\n{keys}\n");
    let second = |keys: &str| format!("{PHASE}{}", phase(keys));
    for (keys, message) in [
        (
            phase("closes = 2027-02-01T00:00:00"),
            "cup.toml:6: closes needs a date, a time and a time zone",
        ),
        (phase("closes = 2027-02-01"), "a time zone"),
        (phase("closes = '01/02/2027'"), "a time zone"),
        (phase("entry = 'best'"), "it is the first"),
        (phase("hidden = true\nstop_early = true"), "a hidden phase cannot have stop_early"),
        (phase("") + &phase(""), "two phases are named"),
        (phase("") + "[[phases]]\nname = 'q'", "can never open"),
        ("[[phases]]\nname = '../p'".to_owned(), "the phase's name"),
        (second("closes = 2020-02-01T00:00:00Z"), "not after the phase before"),
        (second("entry = 'best'\nentries_per_day = 1"), "cannot have entries_per_day"),
        ("[budget]\nparticipant_usd = 5".to_owned(), "there is no [model]"),
    ] {
        let error = Cup::new(&keys).error();
        assert!(error.contains(message), "{error}");
    }
    for (roster, message) in [
        (
            "participant;aliases\na;b",
            "roster.csv: the first line must name the columns, with commas",
        ),
        ("participant,alias\na,b", "did you mean `aliases`?"),
        ("participant,aliases\na,x\nb,X", "roster.csv:3: \"X\" stands for both \"a\" and \"b\""),
        ("participant,aliases\na,x,y", "\"y\" is under no heading"),
        ("participant,aliases\n,x", "name is empty"),
        ("participant,chosen\na,v9", "\"a\" has sent no \"v9\""),
        ("", "the first line must name the columns"),
    ] {
        let cup = Cup::new("roster = 'roster.csv'");
        let error = cup.send("a/v1", 1, "01-01T10:00").write("roster.csv", roster).error();
        assert!(error.contains(message), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_roster_is_refused_or_gives_every_name_one_owner(rows in r#"(a|B|b|é|,|;|"| |\n|\r\n){0,24}"#) {
        let cup = Cup::new("");
        cup.write("roster.csv", &format!("participant,aliases\n{rows}"));
        let Ok(roster) = participants::Participants::load(&cup.path("roster.csv")) else { return Ok(()) };
        for (alias, name) in &roster.names {
            prop_assert_eq!(roster.key(alias), roster.key(name));
        }
    }

    /// Each step puts some code under some name, or with 0 removes that name.
    #[test]
    fn whatever_comes_and_goes_only_the_first_sender_of_some_code_has_it_run(
        steps in proptest::collection::vec(("[abc]/v[12]", 0..4_u32), 1..10),
    ) {
        let cup = Cup::new("");
        cup.send("keeper", 9, "01-01T10:00");
        let mut authors = HashMap::new();
        for (name, version) in steps {
            match version {
                0 => drop(fs_err::remove_dir_all(cup.path("in").join(&name))),
                _ => drop(cup.send(&name, version, "01-01T10:00")),
            }
            let roster = cup.intake();
            for listing in roster.submissions.iter().filter(|it| it.hash().is_some()) {
                let hash = listing.hash().unwrap();
                let author = authors.entry(hash.to_owned()).or_insert(listing.participant.clone());
                prop_assert!(roster.original(hash).is_none_or(|it| it.participant == *author));
            }
            let lines = Ledger::read(&cup.path("cup.ledger")).unwrap().lines.len();
            cup.intake();
            prop_assert_eq!(Ledger::read(&cup.path("cup.ledger")).unwrap().lines.len(), lines);
        }
    }
}
