//! `drydock serve`, `team` and `submit`, over real HTTP.

mod browser;
mod command;
mod limits;
mod queue;
mod routes;
mod uploads;

use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use super::*;
use crate::support::http::{Answer, Server};

/// One task, and a phase that never closes.
const ONE_PHASE: &str = "tasks = ['public']";
const NOBODY: &str = "";

impl Cup {
    /// A challenge with the task `public/a`.
    fn with_task(top: &str, rest: &str) -> Self {
        let cup = Self::new();
        cup.task("public/a", "apple").configure(top, rest);
        cup
    }

    fn serve_command(&self, flags: &str) -> Command {
        let listen = if flags.contains("--listen") { "" } else { "--listen 0" };
        let mut command = self.command(&format!("serve cup.toml --job-name job {listen} {flags}"));
        let log = fs::File::options().create(true).append(true).open(self.path("serve.log"));
        command.stderr(log.unwrap());
        command
    }

    fn serve(&self, flags: &str) -> Server {
        Server::of(&mut self.serve_command(flags))
    }

    /// A server that takes uploads, and can score none.
    fn serve_without_engine(&self) -> Server {
        let missing = format!("unix://{}", self.path("no-engine").display());
        Server::of(self.serve_command("").env("DOCKER_HOST", missing))
    }

    fn add_team(&self, name: &str) -> String {
        let run = Run::of(self.command("team add cup.toml --").arg(name));
        run.exits(0).stdout.strip_suffix('\n').unwrap().to_owned()
    }

    fn add_organizer(&self) -> String {
        self.drydock("team add cup.toml boss --organizer").exits(0).stdout.trim().to_owned()
    }

    /// Writes, as the folder `name`, an agent that knows these words and makes this many calls.
    fn agent(&self, name: &str, known: &str, calls: u32) -> &Self {
        let skills = format!("{name:?}, {known:?}, {calls}");
        self.project.agent(&format!("cup/{name}"), &AGENT.replace("SKILLS", &skills));
        self
    }

    /// The ZIP of the agent in the folder `name`.
    fn pack(&self, name: &str) -> Vec<u8> {
        stdout_of(&mut self.command(&format!("agent pack {name}")));
        fs::read(self.path(&format!("{name}.zip"))).unwrap()
    }

    fn zip(&self, name: &str, known: &str, calls: u32) -> Vec<u8> {
        self.agent(name, known, calls).pack(name)
    }

    fn submit(&self, server: &Server, token: &str, arguments: &str) -> Run {
        let mut command = self.command(&format!("submit {arguments} --server {}", server.url("")));
        Run::of(command.env("DRYDOCK_TOKEN", token))
    }

    /// The ledger's entries, each as its name.
    fn entered(&self) -> Vec<String> {
        let lines = self.drydock("ledger cup.toml --json").json();
        let arrivals = lines.as_array().unwrap().iter().filter(|line| line["event"] == "arrived");
        arrivals.map(|line| line["submission"].as_str().unwrap().to_owned()).collect()
    }

    /// Runs `start`, and returns once that has led to a model call, which gets no answer.
    fn stall_a_call(&self, start: impl FnOnce()) {
        self.stalls.store(true, Ordering::SeqCst);
        start();
        wait_until("a call is stalled", || !self.stalled.lock().unwrap().is_empty());
    }

    fn answer_stalled_calls(&self) {
        self.stalled.lock().unwrap().drain(..).for_each(|call| respond(&call, said("ok")));
    }
}

fn head(request: &str, token: &str) -> String {
    let authorization =
        if token.is_empty() { String::new() } else { format!("\nAuthorization: Bearer {token}") };
    format!("{request} HTTP/1.0\nHost: cup.example{authorization}")
}

/// What the tests do with a challenge's server.
trait Api {
    /// `request` is a method and a path.
    fn ask(&self, request: &str, token: &str, body: impl AsRef<[u8]>) -> Answer;

    fn upload(&self, token: &str, archive: impl AsRef<[u8]>) -> Answer {
        self.ask("POST /api/v1/entries", token, archive)
    }

    #[track_caller]
    fn read(&self, path: &str, token: &str) -> Value {
        self.ask(&format!("GET /api/v1/{path}"), token, "").is(200).json()
    }

    /// Waits until the entry with this `id` is settled, and returns its status.
    fn settled(&self, token: &str, id: &Value) -> String {
        let entry = || self.read(&format!("entries/{id}"), token);
        wait_until("the entry is settled", || entry()["is_settled"] == true);
        entry()["status"].as_str().unwrap().to_owned()
    }

    /// Waits until everything is scored, and returns the leaderboard.
    fn complete_board(&self) -> Vec<String> {
        let mut board = Value::Null;
        wait_until("the leaderboard is complete", || {
            board = self.read("leaderboard", NOBODY);
            board["complete"] == true
        });
        rows_of(&board)
    }
}

impl Api for Server {
    fn ask(&self, request: &str, token: &str, body: impl AsRef<[u8]>) -> Answer {
        let body = body.as_ref();
        let mut stream =
            self.begin(&format!("{}\nContent-Length: {}", head(request, token), body.len()));
        stream.write_all(body).unwrap();
        Answer::read(stream)
    }
}

/// An open status stream.
struct Events(BufReader<TcpStream>);

struct Event {
    name: String,
    id: String,
    data: Value,
}

impl Events {
    fn follow(server: &Server, token: &str, last_id: &str) -> Self {
        let head = format!("{}\nLast-Event-ID: {last_id}", head("GET /api/v1/events", token));
        let mut lines = BufReader::new(server.begin(&head));
        let head = Vec::from_iter(
            (&mut lines).lines().map(Result::unwrap).take_while(|it| !it.is_empty()),
        );
        assert!(
            head[0].contains(" 200 ") && head.contains(&"content-type: text/event-stream".into()),
            "{head:?}"
        );
        Self(lines)
    }

    /// The next event, or `None` if a comment comes first or the stream has ended.
    fn next(&mut self) -> Option<Event> {
        let lines = (&mut self.0).lines().map(Result::unwrap).take_while(|it| !it.is_empty());
        let lines = Vec::from_iter(lines);
        let field = |name| lines.iter().find_map(|line| line.strip_prefix(name).map(str::to_owned));
        let data = serde_json::from_str(&field("data: ")?).unwrap();
        Some(Event { name: field("event: ")?, id: field("id: ")?, data })
    }
}

/// A ZIP that holds these files as they are.
fn zip_of(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let stored =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, content) in files {
        zip.start_file(*name, stored).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// An agent that passes the rules, and differs for each `version`.
fn idle_agent(version: u32) -> Vec<u8> {
    zip_of(&[("agent.py", format!("class Agent:\n    version = {version}\n").as_bytes())])
}
