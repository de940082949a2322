//! The limits on sizes, rates, connections and slow clients. No engine is needed.

use std::io::Read;
use std::thread::{scope, sleep};

use super::*;

fn from(address: &str, path: &str) -> String {
    format!("{}\nX-Forwarded-For: {address}", head(&format!("GET {path}"), NOBODY))
}

#[test]
fn what_is_too_large_is_refused_before_it_is_read() {
    let cup = Cup::with_task(ONE_PHASE, "[rules.program]\nmax_zip_bytes = 2_000_000");
    let (server, ada) = (cup.serve_without_engine(), cup.add_team("ada"));
    let upload = head("POST /api/v1/entries", &ada);
    let refusal = server.send(&format!("{upload}\nContent-Length: 2000001"));
    assert!(refusal.is(413).text().contains("at most 2000000 bytes"));
    // A client that sends it all the same still gets the reason.
    server.upload(&ada, vec![0; 20_000_000]).is(413);
    server.upload("wrong", vec![0; 20_000_000]).is(401);

    let mut endless =
        server.begin(&format!("{upload}\nTransfer-Encoding: chunked").replace("/1.0", "/1.1"));
    (0..31).for_each(|_| write!(endless, "10000\r\n{}\r\n", "x".repeat(1 << 16)).unwrap());
    Answer::read(endless).is(413);
    server.ask("PUT /api/v1/team/choice", &ada, " ".repeat(20_000)).is(413);
    server.send(&format!("{upload}\nPadding: {}", "x".repeat(100_000))).is(431);
    assert_eq!(fs::read_dir(cup.path("in/.uploads")).unwrap().count(), 0);
}

#[test]
fn a_flood_is_refused_and_others_are_served() {
    let cup = Cup::with_task(ONE_PHASE, "");
    let (server, ada, ben) = (cup.serve_without_engine(), cup.add_team("ada"), cup.add_team("ben"));
    let refusal = (0..200).map(|_| server.upload(&ada, "PK")).find(|it| it.status != 422).unwrap();
    assert!(refusal.is(429).header("retry-after").parse::<u32>().unwrap() <= 5);
    server.upload(&ben, idle_agent(1)).is(201);

    // A proxy on this machine says who the client is.
    let mut answers = (0..20_000).map(|_| server.send(&from("192.0.2.1", "/healthz")));
    answers.find(|it| it.status != 200).unwrap().is(429);
    server.send(&from("192.0.2.2", "/healthz")).is(200);

    let open_stream = || {
        let mut stream = server.begin(&from("192.0.2.3", "/api/v1/events"));
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        status.ends_with(b"200").then_some(stream)
    };
    let streams = Vec::from_iter(std::iter::from_fn(open_stream).take(300));
    assert_eq!(streams.len(), 192);
    server.send(&from("192.0.2.3", "/api/v1/leaderboard")).is(200);
    drop(streams);
    wait_until("their places are free", || open_stream().is_some());
}

#[test]
fn connections_beyond_the_limit_are_refused_and_slow_ones_closed() {
    let cup = Cup::with_task(ONE_PHASE, "");
    let ada = cup.add_team("ada");
    // With 250 files, there is room for 100 connections.
    let mut limited = Command::new("sh");
    let serve = cup.serve_command("");
    limited
        .args(["-c", r#"ulimit -n 250 && exec "$0" "$@""#])
        .arg(serve.get_program())
        .args(serve.get_args());
    limited.current_dir(cup.path("")).env("DOCKER_HOST", "unix:///no-engine");
    let server = Server::of(
        limited.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::null()),
    );

    let mut upload =
        server.begin(&format!("{}\nContent-Length: 1000", head("POST /api/v1/entries", &ada)));
    let mut silent = Vec::from_iter((0..99).map(|_| TcpStream::connect(&server.host).unwrap()));
    silent[0].write_all(b"GET / HTTP/1.1\r\nHost: ").unwrap();
    assert_eq!(server.get("/healthz").is(503).json()["error"], "busy");
    let answer = upload.try_clone().unwrap();
    scope(|threads| {
        threads.spawn(move || {
            while upload.write_all(b"x").is_ok() {
                sleep(Duration::from_millis(200));
            }
        });
        silent.iter_mut().for_each(|stream| drop(stream.read_to_end(&mut Vec::new())));
        drop(silent);
        wait_until("there is room again", || server.get("/healthz").status == 200);
        assert_eq!(Answer::read(answer).is(408).json()["error"], "too_slow");
    });
}
