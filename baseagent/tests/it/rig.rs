//! Runs the whole agent on this machine against a scripted model.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use baseagent::Config;
use drydock_bridge::{Assignment, Defaults, Environment, Finish, Handshake, Local};
use serde_json::Value;
use tempfile::TempDir;

use crate::model_server::{Answer, ModelServer, Request};

pub const FORMATS: [&str; 3] =
    ["openai_chat_completions", "anthropic_messages", "openai_responses"];

/// This machine, with temporary files in the build's own folder.
pub fn local() -> Environment {
    let env = [("TMPDIR".into(), env!("CARGO_TARGET_TMPDIR").into())].into();
    Environment::new(Local::new(Defaults { workdir: "/".into(), user: None, env }).unwrap())
}

pub struct Rig {
    pub folder: TempDir,
    pub handshake: Handshake,
    pub settings: String,
    pub seconds: f64,
}

pub struct Run {
    pub finish: Finish,
    pub requests: Vec<Request>,
    pub trajectory: Value,
}

impl Rig {
    /// The agent does not check its work unless the settings are replaced.
    pub fn new(format: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name).to_str().unwrap().to_owned();
        fs::create_dir(path("work")).unwrap();
        let handshake =
            Handshake { workdir: path("work"), logs_dir: path("logs"), ..Handshake::default() };
        let rig =
            Self { folder, handshake, settings: "agent.verify = false\n".into(), seconds: 600.0 };
        rig.variable("LLM_API_FORMAT", format).variable("LLM_MODEL", "scripted")
    }

    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.handshake.env.insert(name.into(), value.into());
        self
    }

    pub fn setting(mut self, line: &str) -> Self {
        self.settings += &format!("{line}\n");
        self
    }

    pub async fn script(&self, answers: Vec<Answer>) -> Run {
        self.run(ModelServer::scripted(answers).await).await
    }

    /// Runs to the end, and then kills what the agent still holds, as drydock does.
    pub async fn run(&self, server: ModelServer) -> Run {
        let mut handshake = self.handshake.clone();
        handshake.env.extend([
            ("OPENAI_BASE_URL".into(), format!("{}/v1", server.root)),
            ("ANTHROPIC_BASE_URL".into(), server.root),
            ("OPENAI_API_KEY".into(), "secret".into()),
            ("ANTHROPIC_API_KEY".into(), "secret".into()),
        ]);
        fs::write(self.folder.path().join("baseagent.toml"), &self.settings).unwrap();
        let config = Config::discover(self.folder.path()).unwrap();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        let assignment =
            Assignment { instruction: "Do the thing.".into(), deadline: now + self.seconds };
        let defaults = Defaults { workdir: handshake.workdir.clone(), ..Defaults::default() };
        let local = Local::new(defaults).unwrap();
        let environment = Environment::new(local.clone());
        // Spawning proves that the future is `Send`.
        let work =
            async move { baseagent::solve(environment, &handshake, assignment, config).await };
        let finish = tokio::spawn(work).await.unwrap();
        local.settle().await;
        let trajectory = fs::read(self.folder.path().join("logs/trajectory.json"));
        let trajectory =
            trajectory.map_or(Value::Null, |text| serde_json::from_slice(&text).unwrap());
        Run { finish, requests: std::mem::take(&mut server.requests.lock().unwrap()), trajectory }
    }
}

impl Run {
    #[track_caller]
    pub fn assert_ended(&self, stop: &str, requests: usize) {
        let actual = &self.finish.metadata.as_ref().unwrap()["stop"];
        assert_eq!(
            (actual.as_str(), self.requests.len()),
            (Some(stop), requests),
            "{:?}",
            self.finish
        );
    }

    /// The last message of a request, as JSON text.
    pub fn last_message(&self, request: usize) -> String {
        self.requests[request].messages().last().unwrap().to_string()
    }
}
