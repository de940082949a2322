//! Our results, as Harbor's own models read them. `scripts/setup` installs those.

use std::process::Command;

use serde_json::json;

use crate::support::model::Model;
use crate::support::{HARBOR_PYTHON, Project};

const VALIDATE: &str = include_str!("harbor_models/validate.py");

#[test]
#[ignore = "needs a container engine, and Harbor from scripts/setup"]
fn harbor_loads_a_job_with_every_kind_of_trial() {
    let project = Project::new();
    project.task("plain", "").task("steps", "[[steps]]\nname = 'a'\n[[steps]]\nname = 'b'\n");
    for step in ["a", "b"] {
        project.write(&format!("tasks/steps/steps/{step}/instruction.md"), "Look around.\n");
    }
    project
        .task("ungraded", "")
        .write("tasks/plain/tests/test.sh", "echo 1 > /logs/verifier/reward.txt\n")
        .write("tasks/steps/tests/test.sh", "echo 0.5 > /logs/verifier/reward.txt\n")
        .write("tasks/ungraded/tests/test.sh", "exit 1\n");
    // The first trajectory is baseagent's own, and the second is made from the gateway's record.
    project.agent(
        "agent",
        r#"
        import urllib.request
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": instruction}]})
        headers = {"Authorization": "Bearer " + context.env["OPENAI_API_KEY"]}
        url = context.env["OPENAI_BASE_URL"] + "/chat/completions"
        urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers)).read()
        "#,
    );
    for agent in ["baseagent", "./agent"] {
        let model = Model::calling(vec![("shell_command", json!({"command": "ls"}))]);
        project.run(&format!("-a {agent} {}", model.flags())).exits(0);

        let mut validate = Command::new(HARBOR_PYTHON);
        validate.args(["-c", VALIDATE]).arg(project.path("results/job"));
        let output = validate.env("HARBOR_TELEMETRY", "0").output().expect("run scripts/setup");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let expected = "3 trials, 1 errored\n\
             plain: reward 1.0, steps [], error None, trajectory True\n\
             steps: reward 0.5, steps ['a', 'b'], error None, trajectory True\n\
             ungraded: reward None, steps [], error RewardFileNotFoundError, trajectory True\n";
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{agent}");
    }
}
