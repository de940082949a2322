//! The configuration file and the `.env` beside it.

use std::fs;
use std::path::Path;

use baseagent::{Config, ConfigError};
use drydock_bridge::Handshake;
use serde_json::json;

use crate::model_server::Answer::Say;
use crate::rig::{FORMATS, Rig, local};
use crate::tool_cases::Bench;

fn load(settings: &str, dotenv: &str) -> Result<Config, ConfigError> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("my agent.toml"), settings).unwrap();
    fs::write(folder.path().join(".env"), dotenv).unwrap();
    Config::load(&folder.path().join("my agent.toml"))
}

#[test]
fn mistakes_name_the_file_and_the_cause() {
    for (settings, cause) in [
        ("[tools]\nenabled = []", "unknown field `enabled`"),
        ("tools.enable = ['reed_file']", "Did you mean `read_file`?"),
        ("tools.settings.shell_command.timeout = 1", "shell_command: unknown field `timeout`"),
        ("tools.settings.shell_command.pass_env = ['[']", "unclosed"),
        ("tools.settings.shel_command = {}", "no tool `shel_command`"),
        ("tools.max_output_bytes = 1", "from 1000"),
        ("permissions.shell = 'deny'", "no tool `shell`"),
        ("permissions.default = 'never'", "unknown variant `never`"),
        ("model = { context_window = 8192, max_output_tokens = 8000 }", "must leave 1000"),
        ("model.context_window = 1000", "at least 1250"),
        ("model.extra.stream = true", "may not set `stream`"),
        ("context.compact_at = nan", "from 0.1 to 1"),
        ("[mcp.docs]", "mcp.docs takes either"),
    ] {
        let error = load(settings, "").err().unwrap().to_string();
        assert!(error.contains("my agent.toml: ") && error.contains(cause), "{error}");
    }
    let error = load("", "A=1\nKEY sk-secret").err().unwrap().to_string();
    assert!(error.ends_with(".env: entry 2 is not NAME=value"), "{error}");
    assert!(
        Config::load(Path::new("none.toml")).is_err_and(|e| e.to_string().contains("none.toml"))
    );
}

#[tokio::test]
async fn the_example_file_is_the_default() {
    let mut rig = Rig::new(FORMATS[1]);
    let mut requests = Vec::new();
    for settings in ["", include_str!("../../baseagent.example.toml")] {
        rig.settings = settings.into();
        requests.push(rig.script(vec![Say("ok")]).await.requests.remove(1).text);
    }
    assert_eq!(requests[0], requests[1]);
}

#[tokio::test]
async fn tools_come_by_name_preset_and_implication() {
    for (settings, names) in [
        ("tools.enable = ['read_only']", "read_file grep_files search_files list_dir view_image"),
        ("tools.enable = ['edit_file']", "read_file edit_file"),
        (
            "tools = { enable = ['shell_command'], disable = ['kill_shell_command'] }",
            "shell_command check_shell_command",
        ),
    ] {
        assert_eq!(Bench::new(local(), settings).await.registry.names().join(" "), names);
    }
    assert_eq!(Bench::new(local(), "[tools]").await.registry.names().len(), 12);
}

#[tokio::test]
async fn commands_get_chosen_variables_and_folders() {
    let settings = "\u{FEFF}[tools.settings.shell_command]\r\npass_env = ['MY_*', '*_KEY']\r\npath_prepend = [\"it's\"]\r\n";
    let config =
        load(settings, "\u{FEFF}MY_A='a b'\r\nMY_B=lost\r\nOTHER=c\r\nOPENAI_API_KEY=secret\r\n");
    let handshake =
        Handshake { env: [("MY_B".into(), "given".into())].into(), ..Handshake::default() };
    let bench = Bench::with(local(), &config.unwrap(), handshake).await;
    bench.put("it's/ls", "#!/bin/sh\necho \"$MY_A,$MY_B,$OTHER,$OPENAI_API_KEY\"").await;
    bench.sh("chmod +x */ls").await;
    let output = bench.ok("shell_command", json!({"command": "ls"})).await;
    assert!(output.starts_with("a b,given,,") && !output.contains("secret"), "{output}");
}
