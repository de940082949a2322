//! `drydock team` and `drydock submit`. No engine is needed.

use super::*;

#[test]
fn tokens_are_printed_once_and_stored_as_hashes() {
    let cup = Cup::with_task(ONE_PHASE, "");
    cup.send("by-hand", "apple", 0);
    let token = cup.add_team("Ada Lovelace");
    cup.add_organizer();
    let add = |name: &str| Run::of(cup.command("team add cup.toml --").arg(name));
    add("ada lovelace").exits(2).says("revoke it first");
    add("by-hand").exits(2).says("move it into a folder");
    let unusable = [
        "",
        " a",
        "a/b",
        "..",
        ".git",
        "Thumbs.db",
        "a\\b",
        "a\nb",
        "\u{1b}[2J",
        "\u{202e}a",
        &"a".repeat(101),
    ];
    for name in unusable {
        let run = add(name);
        assert!(run.exits(2).stdout.is_empty() && !run.stderr.contains(['\u{1b}', '\u{202e}']));
    }
    cup.drydock("team revoke cup.toml bos").exits(2).says(r#"did you mean "boss""#);
    cup.drydock("team revoke cup.toml BOSS").exits(0);
    let listed = cup.drydock("team list cup.toml --json").json();
    assert_eq!(
        (&listed[0]["name"], &listed[0]["revoked_at"]),
        (&json!("Ada Lovelace"), &Value::Null)
    );
    cup.drydock("team list cup.toml").says("boss          organizer  revoked 20");

    let server = cup.serve_without_engine();
    server.upload(&token, idle_agent(1)).is(201);
    let found = Command::new("grep").args(["-r", &token[8..]]).arg(cup.project.path("")).output();
    assert_eq!(found.unwrap().status.code(), Some(1));
}

#[test]
fn submit_checks_the_server_s_rules_and_says_why_it_is_refused() {
    let cup = Cup::with_task("", &(phases(OPEN) + "[rules.python]\nmax_files = 1"));
    let (server, ada) = (cup.serve_without_engine(), cup.add_team("ada"));
    cup.agent("one", "", 0).agent("two", "", 0).write("two/more.py", "");
    assert_eq!(cup.submit(&server, &ada, "two --json").exits(1).json()["error"], "too_many_files");
    cup.submit(&server, &ada, "three").exits(2).says("three is not a folder");
    cup.submit(&server, "", "one").exits(2).says("set DRYDOCK_TOKEN");
    cup.submit(&server, "drydock_0", "one").exits(2).says("not known here");
    cup.submit(&server, &cup.add_organizer(), "one").exits(2).says("a team's token");

    let entry = cup.submit(&server, &format!("{ada}\r\n"), "one --json").exits(0).json();
    assert_eq!(entry["hash"], stdout_of(&mut cup.command("agent pack one")));
    cup.submit(&server, &ada, "one.zip --final")
        .exits(0)
        .says("This code was entered as ada/v1.zip");
    assert_eq!(server.read("team", &ada)["choice"]["entry"], entry["id"]);
    assert_eq!(cup.entered(), ["ada/v1.zip"]);
}

#[test]
fn submit_sends_its_token_to_no_other_address() {
    let cup = Cup::with_task(ONE_PHASE, "");
    cup.agent("one", "", 0);
    let submit = |server: &str, proxy: &str| {
        let mut command = cup.command(&format!("submit one --server {server}"));
        Run::of(
            command.env("DRYDOCK_TOKEN", "drydock_0").env("HTTP_PROXY", proxy).env("NO_PROXY", ""),
        )
    };
    let bystander = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let elsewhere = format!("http://{}", bystander.local_addr().unwrap());
    submit("http://cup.invalid", &elsewhere).exits(2).says("would get your token in clear");

    let redirector = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", redirector.local_addr().unwrap());
    let redirect = format!("HTTP/1.1 307 X\r\nLocation: {elsewhere}\r\nContent-Length: 0\r\n\r\n");
    std::thread::spawn(move || {
        let (mut client, _) = redirector.accept().unwrap();
        BufReader::new(&client).lines().map(Result::unwrap).find(String::is_empty);
        client.write_all(redirect.as_bytes()).unwrap();
    });
    submit(&address, &elsewhere).exits(2).says("answered 307");
    bystander.set_nonblocking(true).unwrap();
    assert!(bystander.accept().is_err());
}
