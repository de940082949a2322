//! Every option of `harbor run` and every key of a job file, as Harbor itself lists them.

use std::process::Command;

use serde::Deserialize;

use crate::support::{HARBOR_PYTHON, Project, stdout_of};

const LIST_OPTIONS: &str = include_str!("harbor_options/list_options.py");
const MANUAL: &str = include_str!("../../../docs/job-files.md");

/// A job file with every key that Harbor has, as Harbor saves one.
const SAVE_JOB: &str = r#"
import json
from harbor.models.job.config import JobConfig
job = {"datasets": [{"path": "tasks"}], "tasks": [{"path": "tasks/a"}], "metrics": [{}], "agents": [{"name": "nop"}]}
print(JobConfig.model_validate(job).model_dump_json())
"#;

/// The path of each key that a job file can have.
const LIST_KEYS: &str = r#"
from harbor.models.job import config as job
from harbor.models.trial import config as trial
for prefix, model in {"": job.JobConfig, "retry.": job.RetryConfig, "datasets.": job.DatasetConfig,
                      "tasks.": trial.TaskConfig, "agents.": trial.AgentConfig,
                      "environment.": trial.EnvironmentConfig, "verifier.": trial.VerifierConfig}.items():
    for name in model.model_fields:
        print(prefix + name)
"#;

#[derive(Deserialize)]
struct HarborOption {
    names: Vec<String>,
    takes_value: bool,
}

fn ask_harbor(program: &str) -> String {
    stdout_of(Command::new(HARBOR_PYTHON).args(["-c", program]).env("HARBOR_TELEMETRY", "0"))
}

#[test]
#[ignore = "needs Harbor from scripts/setup [brief]"]
fn each_option_of_harbor_run_is_taken_or_refused_by_name_and_the_manual_says_which() {
    let options: Vec<HarborOption> = serde_json::from_str(&ask_harbor(LIST_OPTIONS)).unwrap();
    assert_eq!(options.len(), 109);
    let (taken_part, refused_part) = MANUAL.split_once("### Refused").unwrap();
    let project = Project::new();
    for HarborOption { names, takes_value } in &options {
        let mut is_documented = false;
        for name in names {
            // With no value, a flag that needs one fails, and any other goes on to --help.
            let run = project.drydock(&format!("run {name} --help"));
            let said = format!("{}{}", run.stdout, run.stderr);
            let is_refused =
                said.starts_with(&format!("error: Harbor's {name} is not supported: "));
            if is_refused {
                assert!(run.code == 2 && said.lines().count() == 1, "{said}");
            } else if *takes_value && name != "--extra-instruction" {
                assert!(said.starts_with("error: a value is required for"), "{name}: {said}");
            } else {
                assert!(said.contains("Usage: drydock run") || *takes_value, "{name}: {said}");
                assert!(!said.contains("unexpected argument"), "{name}: {said}");
            }
            let part = if is_refused { refused_part } else { taken_part };
            is_documented |= part.contains(&format!("`{name}`"));
        }
        assert!(is_documented, "docs/job-files.md does not have {names:?} in the right place");
    }
}

#[test]
#[ignore = "needs Harbor from scripts/setup [brief]"]
fn each_key_of_a_job_file_is_known_and_harbor_s_defaults_need_no_warning() {
    let project = Project::new();
    project.task("a", "").task("b", "").write("saved.json", ask_harbor(SAVE_JOB));
    let run = project.drydock("run -c saved.json --dry-run");
    assert_eq!(run.exits(0).says("nop").says("2 of 2 trials would run").stderr, "");

    for key in ask_harbor(LIST_KEYS).lines() {
        let yaml = match key.split_once('.') {
            Some((list @ ("datasets" | "tasks" | "agents"), key)) => {
                format!("{list}: [{{{key}: [[1]]}}]")
            }
            Some((table, key)) => format!("{table}: {{{key}: [[1]]}}"),
            None => format!("{key}: [[1]]"),
        };
        let run = project.write("job.yaml", &yaml).drydock("run -c job.yaml --dry-run");
        assert!(!run.stderr.contains("unknown key"), "{yaml}: {}", run.stderr);
    }
}

#[test]
fn a_hosted_service_is_refused_by_name_and_a_typo_still_gets_its_hint() {
    let project = Project::new();
    for (arguments, expected) in [
        ("run -p t -e daytona", "`daytona` is not supported: it is a hosted service"),
        ("run -p t --env=gke", "use `kubernetes`"),
        ("run -p t --org=team", "Harbor's --org is not supported: it is for Harbor Hub"),
        ("run -c https://example.invalid/job.yaml", "takes none from a URL"),
        ("jobs start -p t", "is `drydock run`"),
        ("trials start -p t", "drydock run -p TASK"),
    ] {
        let run = project.drydock(arguments);
        assert!(!run.exits(2).says(expected).stderr.contains("similar"), "{}", run.stderr);
    }
    project.drydock("run t --n-attempt 2").exits(2).says("--n-attempts");
}
