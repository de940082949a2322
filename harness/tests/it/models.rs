//! Agents that call a model through the gateway, against a scripted server.

mod doctor;

use serde_json::{Value, json};

use crate::support::model::{INPUT_TOKENS, Model, OUTPUT_TOKENS, said};
use crate::support::{Flavor, Project, Run};

/// Calls the model until it is refused, or `CALLS` times, and then hangs if `HANG` is set.
const CALLER: &str = r#"
    import urllib.request
    for _ in range(int(context.env["CALLS"])):
        urllib.request.urlopen(urllib.request.Request(
            context.env["OPENAI_BASE_URL"] + "/chat/completions",
            json.dumps({"model": "m", "messages": [{"role": "user", "content": instruction}]}).encode(),
            {"Authorization": "Bearer " + context.env["OPENAI_API_KEY"]},
        )).read()
    await environment.exec("touch done")
    time.sleep(1000 * ("HANG" in context.env))
"#;

fn all_eight_tools() -> Vec<(&'static str, Value)> {
    // One red pixel, as a PNG.
    let picture = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC";
    vec![
        ("write_file", json!({"file_path": "src/make.sh", "content": "# needle\ntouch wrong\n"})),
        ("list_dir", json!({"path": ".", "recursive": true})),
        ("search_files", json!({"pattern": "**/*.sh"})),
        ("grep_files", json!({"pattern": r"\bneedle\b"})),
        ("read_file", json!({"file_path": "src/make.sh"})),
        (
            "apply_patch",
            json!({"patch": "--- a/src/make.sh\n+++ b/src/make.sh\n@@ -7,2 +7,2 @@\n # needle\n-touch wrong\n+touch done\n"}),
        ),
        (
            "shell_command",
            json!({"command": format!("sh src/make.sh && echo {picture} | base64 -d > dot.png && ls")}),
        ),
        ("view_image", json!({"file_path": "dot.png"})),
    ]
}

#[test]
#[ignore = "needs a container engine"]
fn baseagent_solves_a_task_with_all_eight_tools_and_the_job_replays() {
    let (project, model) = (Project::new(), Model::calling(all_eight_tools()));
    project.task("t", "");
    Flavor::BusyBox.write(&project.path("tasks/t/environment"));
    let run = project.drydock(&format!(
        "run tasks -a baseagent --json --job-name recorded --price 1,0,10 {}",
        model.flags()
    ));
    run.exits(0).ends(&["graded finished 1.0"]);

    let requests = model.requests();
    let messages = requests.last().unwrap().body["messages"].as_array().unwrap();
    let answers: Vec<_> = messages
        .iter()
        .filter(|message| message["role"] == "tool")
        .map(|message| message["content"].to_string())
        .collect();
    let expected = [
        "make.sh",
        "make.sh",
        "make.sh",
        "make.sh",
        "touch wrong",
        "make.sh",
        "dot.png",
        "dot.png",
    ];
    assert!(
        answers.len() == 8
            && answers.iter().zip(expected).all(|(answer, part)| answer.contains(part)),
        "{answers:#?}"
    );
    assert!(json!(messages).to_string().contains("data:image/png;base64,"));
    let (trial, calls) = (&run.json()["trials"][0], requests.len() as u64);
    assert_eq!(
        (&trial["input_tokens"], &trial["output_tokens"]),
        (&json!(calls * INPUT_TOKENS), &json!(calls * OUTPUT_TOKENS))
    );
    assert!((trial["cost_usd"].as_f64().unwrap() - calls as f64 * 0.0002).abs() < 1e-12);

    project.run("-a baseagent --replay results/recorded").exits(0).ends(&["graded finished 1.0"]);
    project.write("tasks/t/instruction.md", "Something else.");
    project
        .run("-a baseagent --replay results/recorded")
        .exits(1)
        .says("the replay departed from its record")
        .says("Something else");
    assert_eq!(model.requests().len(), requests.len());
}

#[test]
#[ignore = "needs a container engine"]
fn a_killed_trial_keeps_its_usage_and_gets_a_trajectory() {
    let (project, model) = (Project::new(), Model::calling(Vec::new()));
    project.task("t", "[agent]\ntimeout_sec = 15").agent("a", CALLER);
    let run = project.run(&format!("-a a --ae CALLS=2 --ae HANG=1 {}", model.flags()));
    run.exits(0).ends(&["graded timeout 1.0"]);
    assert_eq!(
        (&run.json()["trials"][0]["input_tokens"], &run.json()["trials"][0]["cost_usd"]),
        (&json!(2 * INPUT_TOKENS), &json!(null))
    );
    let trajectory = project.read("results/job/t__1/agent/trajectory.json");
    assert!(
        ["ATIF-v1.8", "Done.", "touch done"].iter().all(|part| trajectory.contains(part)),
        "{trajectory}"
    );
}

#[test]
#[ignore = "needs a container engine"]
fn limits_stop_the_agent_or_the_job() {
    let (project, model) = (Project::new(), Model::calling(Vec::new()));
    project.task("t", "").agent("a", CALLER);
    let flags = format!("-a a --ae CALLS=5 {}", model.flags());
    project.run(&format!("{flags} --cost-limit 1")).exits(2).says("price");
    project.run(&format!("{flags} --call-limit 3")).exits(0).ends(&["graded budget 0.0"]);
    assert_eq!(model.requests().len(), 3);

    // Each call costs a dollar.
    let run = project.run(&format!("{flags} --price 10000,0,0 --job-cost-limit 7 -k 2 -n 1"));
    run.exits(3).says("the job stopped");
    assert_eq!(model.requests().len(), 3 + 7);
    project
        .drydock("resume results/job --job-cost-limit 20 --json")
        .exits(0)
        .ends(&["graded finished 1.0"; 2]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_wrong_key_stops_the_job_at_its_first_trial() {
    let project = Project::new();
    project.task("t", "").agent("a", CALLER).write(".env", "THE_KEY=wrong");
    let failing = |status| Model::start(move |_, _| (status, json!({"error": {"message": "no"}})));
    let locked = project.run(&format!(
        "-a a --ae CALLS=1 -k 3 -n 1 --api-key-name THE_KEY {}",
        failing(401).flags()
    ));
    locked.exits(3).says("the job stopped").says("THE_KEY");
    assert_eq!(
        locked.json()["trials"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|trial| !trial["dir"].is_null())
            .count(),
        1
    );
}

#[test]
#[ignore = "needs a container engine"]
fn the_official_openai_package_is_installed_offline_and_works() {
    let (project, model) = (Project::new(), Model::calling(Vec::new()));
    project.task("t", "").write("a/requirements.txt", "openai\r\n").agent(
        "a",
        r#"
        import openai
        reply = await openai.AsyncOpenAI().chat.completions.create(model=os.environ["LLM_MODEL"], messages=[{"role": "user", "content": "hi"}])
        return reply.choices[0].message.content
        "#,
    );
    project.run(&format!("-a a {}", model.flags())).exits(0).ends(&["graded finished 0.0"]);
    let record = project.record("t__1");
    assert_eq!(
        (&record["agent_message"], &record["usage"]["output_tokens"]),
        (&json!("Done."), &json!(OUTPUT_TOKENS))
    );
}

#[test]
#[ignore = "needs a container engine"]
fn the_providers_own_cost_is_shown_with_its_source_and_settings_outlast_a_resume() {
    let model = Model::start(|_, _| {
        let (status, mut body) = said("Done.");
        body["usage"]["cost"] = 0.25.into();
        (status, body)
    });
    let project = Project::new();
    project.task("t", "").agent("a", CALLER).write(".env", "PROXY=proxy-secret-0123456789");
    let settings =
        r#"--effort high --model-header X-Auth=${PROXY} --model-field provider={"only":["a"]}"#;
    let run = project.run(&format!("-a a --ae CALLS=2 {settings} {}", model.flags()));
    let report = run.exits(0).json();
    assert_eq!(report["spent_usd"], 0.5);
    let stored: serde_json::Value =
        serde_json::from_str(&project.read("results/job/result.json")).unwrap();
    let record = project.record("t__1");
    for figures in
        [&report, &report["summary"], &report["trials"][0], &stored["drydock"], &record["usage"]]
    {
        assert_eq!(figures["cost_source"], "provider", "{figures}");
    }
    for format in ["table", "html"] {
        project
            .drydock(&format!("report results/job -f {format}"))
            .says("Costs come from the provider");
    }

    std::fs::remove_dir_all(project.path("results/job/t__1")).unwrap();
    project.drydock("resume results/job").exits(0);
    assert_eq!(model.requests().len(), 4);
    for request in model.requests() {
        assert!(request.head.contains("x-auth: proxy-secret-0123456789"), "{}", request.head);
        assert_eq!(request.body["reasoning_effort"], "high");
        assert_eq!(request.body["provider"], json!({"only": ["a"]}));
    }
    for entry in walkdir::WalkDir::new(project.path("results")) {
        let bytes = std::fs::read(entry.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("proxy-secret"));
    }
}

#[test]
fn a_cost_limit_needs_no_price_where_a_cost_can_be_known() {
    let project = Project::new();
    project.task("t", "").agent("a", "pass").agent("submissions/ada", "pass");
    let plan =
        |model| project.drydock(&format!("run tasks -a a --dry-run --cost-limit 1 -m {model}"));
    plan("anthropic/claude-sonnet-4-5").exits(0);
    plan("openrouter/unheard/of").exits(0);
    plan("anthropic/unheard-of").exits(2).says("needs a price");
    plan("claude-sonnet-4-5 --base-url http://127.0.0.1:1").exits(2).says("needs a price");

    for (name, error) in [("gemini-2.5-pro", "needs a key"), ("unheard-of", "needs a price")] {
        let rules = format!(
            "name = 'cup'\ntasks = ['tasks']\nsubmissions = 'submissions'\n\
             [model]\nprovider = 'gemini'\nname = '{name}'\ncost_limit_usd = 1\neffort = 'low'\n\
             allow_tools = ['codeExecution']\nheaders = {{X-Team = 'cup'}}\nfields = {{store = false}}"
        );
        let mut plan =
            project.write("challenge.toml", rules).command("batch challenge.toml --dry-run");
        Run::of(plan.env_remove("GEMINI_API_KEY")).exits(2).says(error);
    }
}
