//! What an upload comes to before any trial runs. No engine is needed.

use std::thread::{scope, sleep};

use super::*;

fn with_quota(closes: &str) -> String {
    phases(closes).replace("closes", "entries_per_day = 2\ncloses")
}

#[track_caller]
fn assert_refused(answer: Answer, status: u16, code: &str) {
    assert_eq!(answer.is(status).json()["error"], code);
}

#[test]
fn what_is_refused_uses_no_quota_and_leaves_nothing() {
    let cup = Cup::with_task("", &with_quota(OPEN));
    let (server, ada) = (cup.serve_without_engine(), cup.add_team("ada"));
    assert_refused(server.upload(&ada, ""), 422, "empty_zip");
    assert_refused(server.upload(&ada, "PK"), 422, "invalid_zip");
    assert_refused(server.upload(&ada, [0x1f, 0x8b, 0]), 422, "invalid_tarball");
    assert_refused(
        server.upload(&ada, zip_of(&[("../agent.py", b"class Agent: ...")])),
        422,
        "parent_path",
    );
    assert_refused(
        server.upload(&ada, zip_of(&[("agent.py", &[b'#'; 1 << 20])])),
        422,
        "zip_too_large",
    );
    assert_eq!(server.read("team", &ada)["quota"]["used"], 0);

    server.upload(&ada, idle_agent(1)).is(201);
    cup.agent("second", "", 0);
    stdout_of(Command::new("tar").args(["czf", "second.tgz", "second"]).current_dir(cup.path("")));
    server.upload(&ada, fs::read(cup.path("second.tgz")).unwrap()).is(201);
    let third = server.upload(&ada, idle_agent(3));
    assert!(third.header("retry-after").parse::<u32>().unwrap() <= 24 * 3600);
    assert_refused(third, 429, "over_quota");
    // The same code is the same entry, whatever archive it comes in.
    assert_eq!(
        server.upload(&ada, cup.pack("second")).is(200).json()["submission"],
        "ada/v2.tar.gz"
    );
    assert_eq!(server.read("team", &ada)["quota"]["used"], 2);

    assert_eq!(cup.entered(), ["ada/v1.zip", "ada/v2.tar.gz"]);
    let files = walkdir::WalkDir::new(cup.path("in")).into_iter().flatten();
    assert_eq!(files.filter(|it| it.file_type().is_file()).count(), 2);
    let planned = cup.drydock("batch cup.toml --dry-run --json").json();
    assert_eq!((&planned["left_out"], &planned["changes"]), (&json!([]), &json!([])));
}

#[test]
fn no_url_that_a_team_sends_is_fetched() {
    let cup = Cup::with_task(ONE_PHASE, "");
    let (server, ada) = (cup.serve_without_engine(), cup.add_team("ada"));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/agent.git@{:040}", listener.local_addr().unwrap(), 0);
    for upload in [url.clone(), format!("[InternetShortcut]\r\nURL={url}\r\n")] {
        assert!(server.upload(&ada, upload).is(422).text().contains("the server fetches none"));
    }
    let dockerfile = format!("FROM {}/image", listener.local_addr().unwrap());
    let files = [("agent.toml", &b"command = ['true']"[..]), ("Dockerfile", dockerfile.as_bytes())];
    assert_refused(server.upload(&ada, zip_of(&files)), 422, "image_not_allowed");
    let requirements = format!("thing @ {url}");
    let files =
        [("agent.py", &b"class Agent: ..."[..]), ("requirements.txt", requirements.as_bytes())];
    assert_refused(server.upload(&ada, zip_of(&files)), 422, "unsafe_requirement");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());

    drop(server);
    cup.configure(ONE_PHASE, "[rules]\nimages = ['*']");
    cup.drydock("serve cup.toml --listen 0").exits(2).says("list the images");
}

#[test]
fn uploads_at_once_count_once_and_keep_to_the_quota() {
    let cup = Cup::with_task("", &with_quota(OPEN));
    let server = cup.serve_without_engine();
    let statuses = |token: &str, versions: [u32; 6]| {
        let server = &server;
        let mut statuses = scope(|threads| {
            let upload =
                |version| threads.spawn(move || server.upload(token, idle_agent(version)).status);
            versions.map(upload).map(|thread| thread.join().unwrap())
        });
        statuses.sort_unstable();
        statuses
    };
    assert_eq!(statuses(&cup.add_team("ada"), [0; 6]), [200, 200, 200, 200, 200, 201]);
    assert_eq!(statuses(&cup.add_team("ben"), [1, 2, 3, 4, 5, 6]), [201, 201, 429, 429, 429, 429]);
    assert_eq!(cup.entered(), ["ada/v1.zip", "ben/v1.zip", "ben/v2.zip"]);
}

#[test]
fn the_deadline_goes_by_an_upload_s_last_byte_and_ends_the_choice() {
    let cup = Cup::with_task("", &phases(OPEN));
    cup.task("secret/xylo", "xylo");
    let (server, ada) = (cup.serve_without_engine(), cup.add_team("ada"));
    let choose = |entry: &str| {
        server.ask("PUT /api/v1/team/choice", &ada, format!(r#"{{"entry": {entry}}}"#))
    };
    server.upload(&ada, idle_agent(1)).is(201);
    assert_eq!(choose("0").is(200).json()["choice"]["entry"], 0);
    assert_refused(server.ask("PUT /api/v1/team/choice", &ada, "{}"), 400, "invalid");

    let slow = idle_agent(2);
    let mut stream = server.begin(&format!(
        "{}\nContent-Length: {}",
        head("POST /api/v1/entries", &ada),
        slow.len()
    ));
    stream.write_all(&slow[..10]).unwrap();
    sleep(Duration::from_millis(100));
    cup.configure("", &phases(&jiff::Timestamp::now().to_string()));
    stream.write_all(&slow[10..]).unwrap();
    assert_refused(Answer::read(stream), 409, "late");
    server.upload(&ada, idle_agent(1)).is(200);
    assert_refused(choose("null"), 409, "conflict");
    assert_eq!(cup.entered(), ["ada/v1.zip"]);
}

#[test]
fn a_kill_between_the_file_and_the_ledger_doubles_nothing() {
    let cup = Cup::with_task(ONE_PHASE, "");
    let (server, ada) = (cup.serve_without_engine(), cup.add_team("ada"));
    let first = server.upload(&ada, idle_agent(1)).is(201).json();
    server.kill();
    cup.write("in/ada/v2.zip", idle_agent(2)).write("in/.uploads/half", "PK");
    let mut ledger =
        fs::File::options().append(true).open(cup.path("cup.ledger/ledger.jsonl")).unwrap();
    ledger.write_all(br#"{"at":"2027-01-01T00:00:00Z","event":"arr"#).unwrap();

    let server = cup.serve_without_engine();
    assert_eq!(server.upload(&ada, idle_agent(2)).json()["submission"], "ada/v2.zip");
    assert_eq!(server.upload(&ada, idle_agent(1)).is(200).json(), first);
    assert_eq!(cup.entered(), ["ada/v1.zip", "ada/v2.zip"]);
    assert!(!cup.path("in/.uploads/half").exists());
}

#[test]
fn a_mistake_in_the_challenge_s_file_stops_scoring_and_no_upload() {
    let cup = Cup::with_task(ONE_PHASE, "");
    let (ada, organizer) = (cup.add_team("ada"), cup.add_organizer());
    let server = cup.serve_without_engine();
    cup.drydock("serve cup.toml --listen 0").exits(2).says("another drydock is serving cup.toml");
    cup.configure("atempts = 2", "");
    server.upload(&ada, idle_agent(1)).is(201);
    let problem = || server.read("organizer", &organizer)["problem"].to_string();
    wait_until("the organizer is told", || problem().contains("did you mean `attempts`"));
    assert_eq!(server.json("/healthz")["scoring"], "stalled");
    assert_eq!(server.read("organizer", &organizer)["queue"][0]["submission"], "ada/v1.zip");
    drop(server);
    cup.drydock("serve cup.toml --listen 0").exits(2).says("atempts");
}

#[test]
fn a_stream_resumes_across_a_restart_and_ends_with_its_token() {
    let cup = Cup::with_task(ONE_PHASE, "");
    let (server, ada) = (cup.serve_without_engine(), cup.add_team("ada"));
    let mut stream = Events::follow(&server, &ada, "not an id");
    let events = [(); 3].map(|()| stream.next().unwrap());
    assert_eq!(events.each_ref().map(|it| &*it.name), ["challenge", "leaderboard", "team"]);
    assert!(Events::follow(&server, &ada, &events[2].id).next().is_none());
    server.upload(&ada, idle_agent(1)).is(201);
    assert_eq!(stream.next().unwrap().data["entries"][0]["status"], "queued");

    drop(server);
    let server = cup.serve_without_engine();
    let mut resumed = Events::follow(&server, &ada, &events[2].id);
    let missed = resumed.next().unwrap();
    assert_eq!((&*missed.name, &missed.data["entries"][0]["id"]), ("team", &json!(0)));

    cup.drydock("team revoke cup.toml ada").exits(0);
    server.upload(&cup.add_team("ada"), idle_agent(2)).is(201);
    assert!(resumed.next().is_none() && resumed.0.fill_buf().unwrap().is_empty());
}

#[test]
fn each_phase_that_takes_entries_has_its_own() {
    let rounds = |closes: &str| {
        format!("[[phases]]\nname = 'one'\ncloses = {closes}\n[[phases]]\nname = 'two'")
    };
    let cup = Cup::with_task(ONE_PHASE, &rounds(OPEN));
    let (server, ada) = (cup.serve_without_engine(), cup.add_team("ada"));
    assert_eq!(server.upload(&ada, idle_agent(1)).is(201).json()["phase"], "one");
    cup.configure(ONE_PHASE, &rounds(&jiff::Timestamp::now().to_string()));
    for status in [201, 200] {
        assert_eq!(server.upload(&ada, idle_agent(1)).is(status).json()["phase"], "two");
    }
}
