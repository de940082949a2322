//! A short season, played in Chromium and through the command.

use super::*;
use crate::support::browser::Browser;

/// A team's name, which must stay text wherever it is shown.
const HOSTILE: &str = "<img src=x onerror=alert(1)>\"'&=cmd";
const ROWS: &str = "#scores .name";

struct Season {
    cup: Cup,
    server: Server,
    browser: Browser,
    /// The tokens of ada, ben and the team with the hostile name.
    teams: [String; 3],
}

fn configure(cup: &Cup, closes: &str) {
    let phases = phases(closes).replace("closes", "entries_per_day = 2\ncloses");
    cup.configure("", &format!("[budget]\nparticipant_usd = 20\n{phases}"));
}

#[test]
#[ignore = "needs a container engine"]
fn a_season_is_played_in_the_browser_and_through_the_command() {
    let cup = Cup::new();
    cup.task("public/a", "apple").task("public/b", "berry");
    cup.task("secret/xylo", "xylo").task("secret/yam", "yam");
    configure(&cup, OPEN);
    let teams = ["ada", "ben", HOSTILE].map(|name| cup.add_team(name));
    let (server, browser) = (cup.serve(""), Browser::start(&cup.project));
    let mut season = Season { cup, server, browser, teams };
    season.browser.open(&season.server.url("/")).finds("#scores", "No entry has been scored yet");
    season
        .browser
        .finds("#phases", "2 entries a day")
        .finds("#rules", "$20.00")
        .photograph("empty");

    season.ada_submits_and_the_board_moves();
    season.ben_uploads_and_chooses();
    season.a_team_is_held_and_ruled_on();
    season.the_final_is_played();

    let Season { mut cup, server, .. } = season;
    let served =
        [server.read("leaderboard?phase=public", NOBODY), server.read("leaderboard", NOBODY)];
    let public_calls = "ada apple, ada berry, ben-1 apple, ben-1 berry, ben-2 apple, ben-2 apple, ben-2 berry, ben-2 berry";
    let mut calls = Vec::from_iter(public_calls.split(", "));
    calls.extend(["ada xylo", "ada yam", "ben-1 xylo", "ben-1 yam"]);
    calls.sort_unstable();
    cup.paid_for(&calls.join(", "));

    // The server is still running.
    assert_eq!(board(cup.batch("").says("0 of 6 trials will run")), rows_of(&served[1]));
    for (job, served) in ["job", "job-final"].into_iter().zip(&served) {
        let report = cup.drydock(&format!("report results/{job} --format json --public")).json();
        assert_eq!(report["leaderboard"], served["leaderboard"]);
    }
    cup.paid_for("");
}

impl Season {
    fn sign_in(&mut self, token: &str, page: &str) -> &mut Browser {
        self.browser.open(&self.server.url("/")).finds("nav.top", "Leaderboard");
        if self.browser.value("all('.holder').length") == 1 {
            self.browser.click(".holder button", "Sign out");
        }
        self.browser.click("nav a", "Sign in");
        self.browser.enter("#token", token).click("button", "Sign in");
        self.browser.sees("location.pathname", json!(page)).finds(".holder", "Sign out")
    }

    fn ada_submits_and_the_board_moves(&mut self) {
        let Self { cup, server, browser, teams } = self;
        cup.agent("ada", "apple berry xylo", 1);
        let run = cup.submit(server, &teams[0], "ada --wait");
        assert_eq!(run.exits(0).stdout, "ada/v1.zip: scored, score 1.000, rank 1\n");
        browser.reads(ROWS, &["ada"]).reads("#scores td.score", &["1.000"]);
    }

    fn ben_uploads_and_chooses(&mut self) {
        self.browser.click("a", "Sign in").enter("#token", "drydock_0").click("button", "Sign in");
        self.browser.finds("[role=status]", "not known here").photograph("sign-in");
        self.sign_in(&self.teams[1].clone(), "/team").finds(".tile", "2 of 2");
        let Self { cup, browser, .. } = self;
        assert_eq!(browser.value("document.cookie"), "");
        cup.write("broken.zip", "PK");
        cup.zip("ben-1", "xylo yam", 1);
        cup.zip("ben-2", "apple", 1);
        cup.zip("ben-3", "berry", 1);
        let mut upload = |name: &str, outcome: &str| {
            browser.pick_file("#archive", &cup.path(&format!("{name}.zip")));
            browser.click("#upload button", "Upload").finds("#upload [role=status]", outcome);
        };
        upload("broken", "Not entered: it is not a ZIP");
        upload("ben-1", "Entered as ben/v1.zip");
        upload("ben-2", "Entered as ben/v2.zip");
        upload("ben-1", "This code was entered before, as ben/v1.zip");
        upload("ben-3", "today's quota of 2 is used");
        browser.reads("#entries td.wrap .badge", &["scored", "not picked"]);
        browser.finds(".tile", "0 of 2").finds(".tile", "$6.00 of $20.00 is used");
        browser
            .click("#entries tr:last-child button", "Choose")
            .finds(".tile .figure", "ben/v1.zip");
        browser.photograph("team").click("#feedback a", "in the phase public");
        browser
            .click("#trials tbody tr", "v2")
            .finds("dialog", "the log of ben-2")
            .photograph("feedback");
        let page = browser.value("document.documentElement.outerHTML").to_string();
        assert!(!page.contains("the log of ada") && !page.contains(TEST_LOG));
    }

    fn a_team_is_held_and_ruled_on(&mut self) {
        let forges =
            "await environment.exec('echo 1 > /logs/verifier/reward.txt; echo apple > answer')";
        self.cup.project.agent("cup/forger", forges);
        let held = self.cup.submit(&self.server, &self.teams[2], "forger --wait");
        held.exits(3).says("v1.zip: held").says("flagged wrote_verifier_logs");
        self.server.complete_board();

        let organizer = self.cup.add_organizer();
        let browser = self.sign_in(&organizer, "/organizer");
        browser.finds("#held .name", HOSTILE).finds("#held pre", "/logs/verifier/reward.txt");
        browser.finds("#spending", "$8.00").finds("#teams", HOSTILE).photograph("organizer");
        browser
            .click("#held h3 a", "")
            .finds("dialog", "echo 1 > /logs/verifier")
            .photograph("evidence");
        self.browser.open(&self.server.url("/organizer")).click("#held button", "Disqualify it");
        self.browser.write("<b>A slip of the hand</b>").click("button", "Make the ruling");
        self.browser.finds("#rulings td", "<b>A slip of the hand</b>").reads("#held h2", &[]);
        assert!(self.server.complete_board()[2].ends_with("disqualified -"));
        let forger = &self.teams[2];
        let id = &self.server.read("team", forger)["entries"][0]["id"];
        self.server
            .ask("PUT /api/v1/team/choice", forger, json!({"entry": id}).to_string())
            .is(409);
        self.browser.click("#rulings td button", "Lift").click("#held button", "Clear the entry");
        self.browser.write("The organizer's own words").click("button", "Make the ruling");
        self.browser
            .reads("#held h2", &[])
            .reads("#rulings td.who", &[HOSTILE])
            .photograph("ruled");
        self.sees_only_text();

        self.browser.open(&self.server.url("/")).reads(ROWS, &["ada", "ben", HOSTILE]);
        self.browser.reads("#scores td.score", &["1.000", "0.500", "0.500"]).photograph("public");
        self.sees_only_text();
        assert!(!self.server.read("leaderboard", NOBODY).to_string().contains("own words"));
    }

    fn sees_only_text(&mut self) {
        assert_eq!(self.browser.value("all('img, main b').length"), 0);
    }

    fn the_final_is_played(&mut self) {
        // Nobody tells the server that the deadline has come.
        configure(&self.cup, &(jiff::Timestamp::now() + Duration::from_secs(2)).to_string());
        self.browser.finds("#scores [aria-current]", "final").finds("#scores .badge", "held");
        let late = self.cup.agent("tardy", "yam", 1).submit(&self.server, &self.teams[0], "tardy");
        late.exits(1).says("after the deadline");
        self.cup.submit(&self.server, &self.teams[0], "ada").exits(0).says("This code was entered");
        let expected = ["1 ben/v1.zip scored 1.00", "2 ada/v1.zip scored 0.50"];
        assert_eq!(self.server.complete_board()[..2], expected);
        self.browser
            .reads(ROWS, &["ben", "ada", HOSTILE])
            .reads("#scores .busy", &[])
            .photograph("final");
        self.browser.click("#scores nav a", "public").reads(ROWS, &["ada", "ben", HOSTILE]);

        let browser = self.sign_in(&self.teams[1].clone(), "/team");
        browser.reads("#finals td.score", &["1.000"]).finds("#upload", "No phase takes entries");
        browser.reads("#entries td button", &[]).photograph("team-final");
        self.cup.drydock("team revoke cup.toml ben").exits(0);
        self.browser.finds("#sign-in", "Sign in").reads("#finals", &[]);
    }
}
