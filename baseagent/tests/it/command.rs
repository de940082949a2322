//! The real binary: alone in a folder, and as a submission.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::OnceLock;

use drydock_bridge::{Defaults, Local, rpc};
use serde_json::json;

use crate::harness::Harness;
use crate::model_server::{Answer, ModelServer};

async fn baseagent(folder: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_baseagent"));
    command.args(arguments).current_dir(folder).env_clear().env("PATH", "/usr/bin:/bin");
    // Loopback takes no proxy, and plain HTTP needs no certificates.
    command.envs([("OPENAI_API_KEY", "secret"), ("http_proxy", "http://127.0.0.1:1")]);
    command.envs([("SSL_CERT_FILE", "/dev/null"), ("SSL_CERT_DIR", folder.to_str().unwrap())]);
    tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap()
}

#[tokio::test]
async fn it_works_alone_when_told_not_to_ask() {
    let script = vec![Answer::shell("echo \"made$OPENAI_API_KEY\" > f"), Answer::Say("All done.")];
    let (server, folder) = (ModelServer::scripted(script).await, tempfile::tempdir().unwrap());
    let folder = folder.path();
    fs::write(folder.join(".env"), format!("OPENAI_BASE_URL={}/v1/", server.root)).unwrap();
    fs::create_dir(folder.join("a b")).unwrap();

    let arguments =
        ["--instruction", "Make f.", "-m", "x", "-C", "a b", "--logs-dir", "logs", "--yes"];
    for (arguments, cause) in [
        (&arguments[..8], "pass --yes"),
        (&[], "pass --instruction"),
        (&["-y", "-i", "Go."], "no model is named"),
        (&["-y", "-i", "Go.", "-C", "none"], "none is not a folder"),
    ] {
        let refused = baseagent(folder, arguments).await;
        assert_eq!(refused.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&refused.stderr).contains(cause), "{refused:?}");
    }
    let ran = baseagent(folder, &arguments).await;
    assert_eq!((ran.status.code(), &ran.stdout[..]), (Some(0), &b"All done.\n"[..]), "{ran:?}");
    assert_eq!(fs::read_to_string(folder.join("a b/f")).unwrap(), "made\n");
    assert!(folder.join("logs/trajectory.json").exists());
}

#[tokio::test]
async fn a_submission_reads_its_own_settings_and_sees_only_the_tasks_files() {
    let (submission, task) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::write(submission.path().join("baseagent.toml"), "agent.instructions = 'Be brief.'")
        .unwrap();
    fs::write(task.path().join("of-the-task"), "").unwrap();
    let script = vec![Answer::Call(vec![("list_dir", json!({}))]), Answer::Say("Seen.")];
    let server = ModelServer::scripted(script).await;
    let env = json!({"LLM_MODEL": "x", "OPENAI_BASE_URL": server.root});
    let workdir = task.path().to_str().unwrap().to_owned();
    let harness = Harness {
        handshake: json!({"workdir": workdir, "env": env}),
        local: Local::new(Defaults { workdir, ..Defaults::default() }).unwrap(),
        deadline: Box::new(|| 1e12),
        finish: OnceLock::new(),
    };

    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut agent = Command::new(env!("CARGO_BIN_EXE_baseagent"))
        .current_dir(submission.path())
        .stdin(OwnedFd::from(theirs.try_clone().unwrap()))
        .stdout(OwnedFd::from(theirs))
        .spawn()
        .unwrap();
    ours.set_nonblocking(true).unwrap();
    let (reader, writer) = tokio::net::UnixStream::from_std(ours).unwrap().into_split();
    rpc::serve(reader, writer, 8, &harness).await;

    assert!(agent.wait().unwrap().success());
    assert_eq!(harness.finish.get().unwrap()["summary"], "Seen.");
    let request = &server.requests.lock().unwrap()[1].text;
    assert!(request.contains("Be brief.") && request.contains("of-the-task\\t0"));
    assert!(!request.contains("baseagent.toml"));
}
