//! The real binary, alone in a folder.

use std::{
    fs,
    path::Path,
    process::{Command, Output},
};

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
