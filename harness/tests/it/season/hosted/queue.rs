//! The order in which entries are scored, and that each is scored once whatever happens meanwhile.

use super::*;
use crate::faults::proxy::{Mode, Proxy};
use crate::support::containers_of;

/// Each model call so far, as the name of the agent that made it.
fn callers(cup: &Cup) -> Vec<String> {
    let requests = cup.model.requests();
    let said = requests.iter().map(|it| it.body["messages"][0]["content"].as_str().unwrap());
    said.map(|it| it.split(' ').next().unwrap().to_owned()).collect()
}

#[test]
#[ignore = "needs a container engine"]
fn a_team_that_comes_later_waits_for_no_backlog() {
    let cup = Cup::with_task(&format!("{ONE_PHASE}\nattempts = 2"), "");
    let [hog, late, organizer] = [cup.add_team("hog"), cup.add_team("late"), cup.add_organizer()];
    let server = cup.serve("-n 1");
    let backlog = Vec::from_iter((1..=6).map(|number| cup.zip(&format!("hog{number}"), "", 1)));
    cup.stall_a_call(|| backlog.iter().for_each(|zip| _ = server.upload(&hog, zip).is(201)));
    let entry = server.upload(&late, cup.zip("late", "apple", 1)).json();
    let is_planned = || server.read("team", &late)["entries"][0]["status"] == "incomplete";
    wait_until("it is planned while a trial runs", is_planned);
    let overview = server.read("organizer", &organizer);
    assert_eq!(overview["queue"].as_array().unwrap().len(), 7);
    assert_eq!(overview["running"][0]["participant"], "hog");

    cup.answer_stalled_calls();
    assert_eq!(server.settled(&late, &entry["id"]), "scored");
    let callers = callers(&cup);
    let last_turn = callers.iter().rposition(|name| name == "late").unwrap();
    assert!(last_turn <= 5, "{callers:?}");

    // It stops in the middle of the backlog, and leaves no container.
    let mut server = server;
    stdout_of(Command::new("kill").arg(server.process.id().to_string()));
    assert_eq!(server.process.wait().unwrap().code(), Some(0));
    assert_eq!(containers_of(server.process.id(), "{{.ID}}"), [""; 0]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_slow_trial_holds_nobody_up_and_runs_once_within_its_budget() {
    let mut cup = Cup::with_task(ONE_PHASE, "[budget]\nparticipant_usd = 4");
    let [slow, quick] = ["slow", "quick"].map(|name| cup.add_team(name));
    cup.task("public/b", "berry");
    let server = cup.serve("-n 3");
    cup.stall_a_call(|| _ = server.upload(&slow, cup.zip("slow", "apple berry", 3)).is(201));

    // The second of these needs a second series, and so a decision while the slow trial runs.
    server.upload(&quick, cup.zip("first", "", 0)).is(201);
    let second = server.upload(&quick, cup.zip("second", "apple", 1)).json();
    assert_eq!(server.settled(&quick, &second["id"]), "scored");
    cup.drydock("batch cup.toml").exits(2).says("another drydock is writing");

    cup.answer_stalled_calls();
    assert_eq!(
        server.complete_board(),
        ["1 quick/v2.zip scored 0.50", "- slow/v1.zip over_budget -"]
    );
    assert_eq!(callers(&cup).iter().filter(|name| *name == "slow").count(), 4);
    assert_eq!(server.read("team", &slow)["budget"], json!({"used_usd": 4.0, "limit_usd": 4.0}));
    cup.calls_seen = 8;
    cup.paid_for("");
}

#[test]
#[ignore = "needs a container engine"]
fn an_entry_is_scored_once_through_an_outage_and_a_kill() {
    let mut cup = Cup::with_task(ONE_PHASE, "");
    let [ada, ben, cleo] = ["ada", "ben", "cleo"].map(|name| cup.add_team(name));
    let engine = Proxy::start();
    let serve = |cup: &Cup, flags| {
        let mut command = cup.serve_command(flags);
        Server::of(command.env("DOCKER_HOST", engine.host()).env("DRYDOCK_ENGINE_TIMEOUT", "10"))
    };
    let is_stalled = |server: &Server| server.json("/healthz")["scoring"] == "stalled";
    engine.set(Mode::Down);
    let server = serve(&cup, "");
    server.upload(&ada, cup.zip("ada", "apple", 1)).is(201);
    wait_until("it has no engine", || is_stalled(&server));
    engine.set(Mode::Open);
    assert_eq!(server.complete_board(), ["1 ada/v1.zip scored 1.00"]);

    engine.set(Mode::Down);
    engine.cut();
    server.upload(&ben, cup.zip("ben", "", 1)).is(201);
    wait_until("it has lost its engine", || is_stalled(&server));
    engine.set(Mode::Open);
    assert_eq!(server.complete_board()[1], "2 ben/v1.zip scored 0.00");
    cup.paid_for("ada apple, ben apple");
    // No standing is settled until a ruling has had its effect.
    let ruling = r#"{"participant": "ben", "verdict": "disqualified", "reason": "r"}"#;
    server.ask("POST /api/v1/rulings", &cup.add_organizer(), ruling).is(201);
    assert_eq!(server.settled(&ben, &json!(1)), "disqualified");

    // `submit --wait` outlasts the server.
    let mut submit = cup
        .agent("cleo", "apple", 1)
        .command(&format!("submit cleo --wait --server {}", server.url("")));
    let mut waiting = None;
    cup.stall_a_call(|| waiting = submit.env("DRYDOCK_TOKEN", &cleo).spawn().ok());
    let listen = format!("--listen {}", server.host);
    server.kill();
    let server = serve(&cup, &listen);
    Run::finish(waiting.unwrap()).exits(0).says("cleo/v1.zip: scored, score 1.000");
    assert_eq!(server.complete_board().len(), 3);
    // Only the trial that was killed is paid for twice.
    cup.paid_for("cleo apple, cleo apple");
    assert_eq!(cup.entered(), ["ada/v1.zip", "ben/v1.zip", "cleo/v1.zip"]);
}

#[test]
#[ignore = "needs a container engine"]
fn others_uploads_do_not_repeat_a_build_that_fails() {
    let cup = Cup::with_task(ONE_PHASE, "");
    let [builder, rival] = ["builder", "rival"].map(|name| cup.add_team(name));
    let server = cup.serve("");
    server.complete_board();
    let dockerfile = format!("FROM drydock-base\nRUN sleep 4; false {}", cup.project.unique());
    let files = [("agent.toml", &b"command = ['true']"[..]), ("Dockerfile", dockerfile.as_bytes())];
    server.upload(&builder, zip_of(&files)).is(201);
    let builds =
        || cup.project.read("cup/serve.log").matches("building the image of builder").count();
    wait_until("the build has begun", || builds() == 1);
    for version in 0..3 {
        let entry = server.upload(&rival, idle_agent(version)).json();
        let path = format!("entries/{}", entry["id"]);
        wait_until("it is planned", || server.read(&path, &rival)["status"] != "queued");
    }
    assert_eq!(server.complete_board()[0], "1 builder/v1.zip scored 0.00");
    assert_eq!(builds(), 1);
}

#[test]
#[ignore = "needs a container engine"]
fn an_agent_with_a_network_gets_no_answer() {
    let cup = Cup::with_task(&format!("{ONE_PHASE}\nnetwork = 'public'"), "");
    let ada = cup.add_team("ada");
    let mut server = cup.serve("--listen 0.0.0.0:0");
    server.host = server.host.replace("0.0.0.0", "127.0.0.1");
    // The container's gateway is this machine.
    let gateway =
        "socket.inet_ntoa(bytes.fromhex(open('/proc/net/route').readlines()[1].split()[2])[::-1])";
    let url = server.url("/api/v1/challenge").replace("127.0.0.1", "%s");
    let look = format!("import socket, urllib.request as it; it.urlopen('{url}' % {gateway})");
    let command =
        format!("python3 -c \"{look}\" 2>&1 | grep -q 'Error 403' && echo apple > answer");
    cup.project.agent("cup/probe", &format!("await environment.exec({command:?})"));
    server.upload(&ada, cup.pack("probe")).is(201);
    assert_eq!(server.complete_board(), ["1 ada/v1.zip scored 1.00"]);
}
