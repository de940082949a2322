//! OpenAI's current models, which take tools only in the Responses API.

use drydock_strict_provider::{Format, Options, Reply, Request, StrictProvider};
use serde_json::json;

use super::{KEY, provider, tool_user};
use crate::support::{Project, Run};

#[test]
#[ignore = "needs a container engine"]
fn both_templates_work_and_an_entrant_that_sends_tools_to_chat_stops_nobody() {
    let call = |request: &Request, command: &str| {
        let tool = if request.offers("shell") { "shell" } else { "shell_command" };
        Reply::call(tool, json!({"command": command}))
    };
    let provider = provider(tool_user(call, |_| Reply::text("Done.")));
    let project = Project::new();
    project.task("one", "").drydock("agent new entries/new").exits(0);
    let url = provider.url();
    let baseagent = format!("-a baseagent -m gpt-5.6 --base-url {url} --api-key-name KEY");
    let mut command = project.job(&format!("{baseagent} --api-format openai_responses"));
    Run::of(command.env("KEY", KEY)).exits(0).ends(&["graded finished 1.0"]);

    project.agent(
        "entries/old",
        r#"
        import urllib.request as web
        tool = {"type": "function", "function": {"name": "shell", "parameters": {}}}
        body = {"messages": [{"role": "user", "content": instruction}], "tools": [tool]}
        key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        web.urlopen(web.Request(url, json.dumps(body).encode(), key))
        "#,
    );
    let model = format!("[model]\nprovider = 'openai'\nname = 'gpt-5.6'\nbase_url = '{url}/v1'\n");
    let challenge = "name = 'c'\ntasks = ['tasks']\nsubmissions = 'entries'\nattack = false\n";
    project.write("challenge.toml", [challenge, &model].concat());
    let mut batch = project.command("batch challenge.toml --yes --json");
    let batch = Run::of(batch.env("OPENAI_API_KEY", KEY));
    batch.exits(0).ends(&["graded finished 1.0", "graded crashed 0.0"]);
    let calls = provider.calls();
    let refused = Vec::from_iter(calls.iter().filter(|call| call.status != 200));
    assert!(!refused.is_empty() && refused.iter().all(|call| call.request.format == Format::Chat));
}

#[test]
#[ignore = "needs a container engine"]
fn baseagent_replays_a_record_of_openai_s_chat_completions_without_streams() {
    let call =
        |_: &Request, command: &str| Reply::call("shell_command", json!({"command": command}));
    let provider = StrictProvider::start(
        Options::new(KEY, 200_000),
        tool_user(call, |_| Reply::text("Done.")),
    );
    let project = Project::new();
    project.task("one", "").write("whole.toml", "[model]\nstream = false\n");
    let model = format!("-m gpt-4o --base-url {} --api-key-name KEY", provider.url());
    let mut record = project
        .command(&format!("run tasks -a baseagent --ak config=whole.toml {model} --job-name old"));
    Run::of(record.env("KEY", KEY)).exits(0);
    project
        .run("-a baseagent -m openai/gpt-4o --replay results/old")
        .exits(0)
        .ends(&["graded finished 1.0"]);
}
