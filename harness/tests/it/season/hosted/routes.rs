//! Every route, for every kind of caller, on a challenge whose hidden final has been played.

use std::collections::BTreeSet;

use super::*;

const SCHEMATHESIS: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../.tools/schemathesis/bin/schemathesis");
const RULING: &str =
    r#"{"participant": "ada", "verdict": "cleared", "reason": "only-organizers-know"}"#;

/// Each route, and the status that it has for nobody, a revoked team, ben, ada and the organizer. Entry 0
/// is ada's. `{job}` and `{trial}` are of the final.
const ROUTES: [(&str, [u16; 5]); 33] = [
    ("GET /", [200; 5]),
    ("GET /team", [200; 5]),
    ("GET /organizer", [200; 5]),
    ("GET /healthz", [200; 5]),
    ("GET /api/v1/openapi.json", [200; 5]),
    ("GET /api/v1/challenge", [200; 5]),
    ("GET /api/v1/leaderboard", [200; 5]),
    ("GET /api/v1/leaderboard?phase=public", [200; 5]),
    ("GET /api/v1/events?phase=none", [404; 5]),
    ("GET /api/v1/session", [401, 401, 200, 200, 200]),
    ("POST /api/v1/session", [401, 401, 200, 200, 200]),
    ("DELETE /api/v1/session", [204; 5]),
    ("GET /api/v1/team", [401, 401, 200, 200, 403]),
    ("GET /api/v1/team/report?phase=final&format=html", [401, 401, 200, 200, 403]),
    ("GET /api/v1/team/report", [401, 401, 200, 200, 403]),
    ("GET /api/v1/team/report?phase=public&format=html", [401, 401, 200, 200, 403]),
    ("GET /api/v1/team/report?phase=public&participant=ada", [401, 401, 200, 200, 403]),
    ("PUT /api/v1/team/choice", [401, 401, 404, 409, 403]),
    ("POST /api/v1/entries", [401, 401, 409, 409, 403]),
    ("GET /api/v1/entries/{id}", [401, 401, 404, 200, 403]),
    ("POST /api/v1/rulings", [401, 401, 403, 403, 201]),
    ("GET /api/v1/organizer", [401, 401, 403, 403, 200]),
    ("DELETE /api/v1/rulings/{id}", [401, 401, 403, 403, 404]),
    ("GET /metrics", [401, 401, 403, 403, 200]),
    ("GET /jobs", [401, 401, 403, 403, 200]),
    ("GET /jobs/{job}", [401, 401, 403, 403, 200]),
    ("GET /compare", [401, 401, 403, 403, 200]),
    ("GET /api/jobs", [401, 401, 403, 403, 200]),
    ("GET /api/comparison?a={job}&b=job", [401, 401, 403, 403, 200]),
    ("GET /api/jobs/{job}", [401, 401, 403, 403, 200]),
    ("GET /api/jobs/{job}/status", [401, 401, 403, 403, 200]),
    ("GET /api/jobs/{job}/search", [401, 401, 403, 403, 400]),
    ("GET /api/jobs/{job}/trials/{trial}", [401, 401, 403, 403, 200]),
];
/// Below a trial, with the organizer's status.
const OF_A_TRIAL: [(&str, u16); 4] = [
    ("files", 200),
    ("files/verifier/test-stdout.txt", 200),
    ("calls/1", 200),
    ("calls/1/pictures/0", 404),
];

/// It looks for the server from its own container, from the task's, and through the gateway.
const PROBE: &str = r#"
    import urllib.request
    paths = ["http://127.0.0.1:PORT/healthz", context.env["OPENAI_BASE_URL"] + "/../healthz"]
    for url in paths:
        try:
            print("probe:", urllib.request.urlopen(url, timeout=5).read())
        except OSError:
            print("probe: unreachable")
    look = "import urllib.request as it; print(it.urlopen('http://127.0.0.1:PORT/healthz').read())"
    result = await environment.exec(f'python3 -c "{look}" 2>/dev/null || echo unreachable')
    print("probe:", result.stdout.strip())
"#;

#[test]
#[ignore = "needs a container engine"]
fn each_caller_gets_its_own_and_nothing_more() {
    let cup = Cup::with_task("", &phases(OPEN));
    cup.task("secret/xylo", "xylo");
    let [revoked, ben, ada] = ["gone", "ben", "ada"].map(|name| cup.add_team(name));
    let organizer = cup.add_organizer();
    let server = cup.serve("");
    server.upload(&ada, cup.zip("only-ada-knows", "apple xylo", 1)).is(201);
    cup.project.agent("cup/probe", &PROBE.replace("127.0.0.1:PORT", &server.host));
    server.upload(&ben, cup.pack("probe")).is(201);
    cup.drydock("team revoke cup.toml gone").exits(0);
    server.ask("GET /api/v1/leaderboard?phase=final", NOBODY, "").is(404);
    cup.configure("", &phases(&jiff::Timestamp::now().to_string()));
    wait_until("the final has begun", || {
        server.read("leaderboard", NOBODY)["phase"]["hidden"] == true
    });
    assert_eq!(server.complete_board(), ["1 ada/v1.zip scored 1.00", "2 ben/v1.zip scored 0.00"]);

    let probed = server.read("team/report?phase=public", &ben)["details"][0]["logs"].to_string();
    assert_eq!(probed.matches("probe: unreachable").count(), 3, "{probed}");

    let callers = [NOBODY, &revoked, &ben, &ada, &organizer];
    let seen = ask_every_route(&cup, &server, callers);
    let folder = cup.project.path("").display().to_string();
    let of_organizer = ["xylo", TEST_LOG, "only-organizers-know", &folder];
    for (index, seen) in seen.iter().enumerate() {
        let knows = |secret: &str| seen.contains(secret);
        assert_eq!(of_organizer.map(knows), [index == 4; 4], "caller {index}");
        assert_eq!(knows("the log of only-ada-knows"), index >= 3, "caller {index}");
        assert!(callers[1..].iter().all(|token| !knows(token)));
    }
    a_cookie_serves_only_the_server_s_own_page(&server, &organizer);
    cup.project.drydock("serve cup/cup.toml --listen 0").exits(2).says("job is not in ./results");
    server.complete_board();
    cup.configure("", &phases(OPEN));
    schemathesis_finds_no_fault(&cup, &server, [&ada, &organizer]);
}

/// Checks each status, and returns all that each caller was told.
fn ask_every_route(cup: &Cup, server: &Server, callers: [&str; 5]) -> [String; 5] {
    let hash = server.read("entries/0", callers[3])["hash"].as_str().unwrap()[..16].to_owned();
    let of_trial = OF_A_TRIAL.map(|(path, status)| {
        (format!("GET /api/jobs/{{job}}/trials/{{trial}}/{path}"), [401, 401, 403, 403, status])
    });
    let routes = ROUTES.map(|(route, statuses)| (route.to_owned(), statuses));
    let late = cup.zip("late", "", 0);
    let mut seen = [const { String::new() }; 5];
    for (route, statuses) in routes.iter().chain(&of_trial) {
        let request = route.replace("{id}", "0").replace("{job}", "job-final");
        let request = request.replace("{trial}", &format!("xylo__{hash}__1"));
        let body = match route.as_str() {
            "PUT /api/v1/team/choice" => br#"{"entry": 0}"#,
            "POST /api/v1/entries" => &late[..],
            "POST /api/v1/rulings" => RULING.as_bytes(),
            _ => b"",
        };
        let answers = callers.map(|token| server.ask(&request, token, body));
        assert_eq!(answers.each_ref().map(|it| it.status), *statuses, "{route}: {answers:?}");
        seen.iter_mut().zip(answers).for_each(|(seen, answer)| *seen += &answer.text());
    }
    server.complete_board();
    for ((token, own), seen) in
        callers.iter().zip(["", "", "team", "team", "organizer"]).zip(&mut seen)
    {
        let mut stream = Events::follow(server, token, "");
        for name in ["challenge", "leaderboard", own].into_iter().filter(|it| !it.is_empty()) {
            let event = stream.next().unwrap();
            assert_eq!(event.name, name);
            *seen += &event.data.to_string();
        }
        // Another event would have come with those.
        assert!(stream.0.buffer().is_empty());
        *seen += &server.ask("GET /api/v1/team/report?phase=public", token, "").text();
    }

    let tested = BTreeSet::from_iter(ROUTES.map(|(route, _)| route.split('?').next().unwrap()));
    for (path, methods) in server.read("openapi.json", NOBODY)["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let route = format!("{} {path}", method.to_uppercase());
            assert!(tested.contains(&*route), "{route} has no line in ROUTES");
        }
    }
    seen
}

fn a_cookie_serves_only_the_server_s_own_page(server: &Server, token: &str) {
    let signed_in = server
        .send(&format!("{}\nOrigin: https://cup.example", head("POST /api/v1/session", token)));
    let (cookie, attributes) = signed_in.header("set-cookie").split_once(';').unwrap();
    assert!(["HttpOnly", "SameSite=Strict", "Secure"].iter().all(|it| attributes.contains(it)));
    let status = |request: &str, site: &str| {
        server.send(&format!("{}\nCookie: a=b; {cookie}{site}", head(request, NOBODY))).status
    };
    let sites = [
        "",
        "\nSec-Fetch-Site: same-origin",
        "\nSec-Fetch-Site: same-site",
        "\nSec-Fetch-Site: cross-site",
    ];
    assert_eq!(sites.map(|site| status("GET /api/v1/organizer", site)), [200, 200, 401, 401]);
    assert_eq!(sites.map(|site| status("DELETE /api/v1/rulings/0", site)), [401, 404, 401, 401]);
}

/// It also holds each answer against the OpenAPI document. The stream never ends, so it is left out.
fn schemathesis_finds_no_fault(cup: &Cup, server: &Server, tokens: [&str; 2]) {
    let examples = std::env::var("DRYDOCK_API_EXAMPLES").unwrap_or("15".to_owned());
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    for token in tokens {
        let mut command = Command::new(SCHEMATHESIS);
        command.current_dir(cup.path("")).env("NO_PROXY", "127.0.0.1");
        command.args([
            "run",
            &server.url("/api/v1/openapi.json"),
            "--exclude-path",
            "/api/v1/events",
        ]);
        command.args([
            "--checks",
            checks,
            "--phases",
            "coverage,fuzzing",
            "--seed",
            "1",
            "-n",
            &examples,
        ]);
        command.args([
            "--suppress-health-check",
            "all",
            "-H",
            &format!("Authorization: Bearer {token}"),
        ]);
        let output = command.output().expect("scripts/setup installs schemathesis");
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && said.contains("Tested: 15"), "{said}");
    }
}
