use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use drydock_core::{IntakeResult, Roster};
use tempfile::TempDir;

use super::*;

const CODE: &str = "class Agent: ...\n";

struct Cup(TempDir);

impl Cup {
    fn new() -> Self {
        let cup = Self(tempfile::tempdir().unwrap());
        cup.write("cup.toml", "name = 'cup'\ntasks = ['tasks']\nsubmissions = 'in'");
        cup
    }

    fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(relative)
    }

    fn write(&self, relative: impl AsRef<Path>, content: &str) {
        let path = self.path(relative);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, content).unwrap();
    }

    /// Runs an intake after `before`, and returns its roster as a job would store it.
    fn intake(&self, before: Option<&Roster>) -> Roster {
        let file = self.path("cup.toml");
        let (roster, _) = intake(&Challenge::load(&file).unwrap(), &file, before).unwrap();
        serde_json::from_value(serde_json::to_value(roster).unwrap()).unwrap()
    }
}

#[test]
fn a_submission_of_the_wrong_form_is_rejected() {
    let cup = Cup::new();
    cup.write("in/lone.py", CODE);
    cup.write("in/corrupt.zip", "PK");
    drop(std::os::unix::net::UnixListener::bind(cup.path("in/socket")).unwrap());
    if cfg!(target_os = "linux") {
        cup.write(OsStr::from_bytes(b"in/caf\xe9/agent.py"), CODE);
    }
    for listing in cup.intake(None).submissions {
        assert!(matches!(listing.admission, IntakeResult::Rejected(_)), "{}", listing.submission);
    }
}

#[test]
fn code_that_is_out_of_reach_for_a_while_stays_the_original() {
    let cup = Cup::new();
    cup.write("volume/agent.py", CODE);
    cup.write("in/README", "");
    symlink("../volume", cup.path("in/zeta")).unwrap();
    let first = cup.intake(None);
    let hash = first.submissions[0].hash().unwrap();

    fs_err::rename(cup.path("volume"), cup.path("away")).unwrap();
    cup.write("in/acme/agent.py", CODE);
    let second = cup.intake(Some(&first));
    assert_eq!(second.unchecked().count(), 1);
    assert_eq!(second.original(hash).unwrap().participant, "zeta");

    fs_err::rename(cup.path("away"), cup.path("volume")).unwrap();
    let third = cup.intake(Some(&second));
    assert_eq!(third.unchecked().count(), 0);
    assert_eq!(third.original(hash).unwrap().participant, "zeta");
}

#[test]
fn an_unreadable_entry_holds_no_place_for_a_copy() {
    let cup = Cup::new();
    cup.write("in/zeta/agent.py", CODE);
    symlink("../later", cup.path("in/acme")).unwrap();
    let first = cup.intake(None);
    assert_eq!(first.unchecked().next().unwrap().participant, "acme");

    cup.write("later/agent.py", CODE);
    let second = cup.intake(Some(&first));
    let hash = second.submissions[0].hash().unwrap();
    assert_eq!(second.original(hash).unwrap().participant, "zeta");
}

#[test]
fn disqualifying_an_unreadable_entry_settles_it() {
    let cup = Cup::new();
    cup.write("in/zeta/agent.py", CODE);
    symlink("nowhere", cup.path("in/acme")).unwrap();
    let ruling = "\n[[rulings]]\nparticipant = 'acme'\nverdict = 'disqualified'\nreason = 'empty'";
    cup.write("cup.toml", &(fs_err::read_to_string(cup.path("cup.toml")).unwrap() + ruling));
    assert_eq!(cup.intake(None).unchecked().count(), 0);
}
