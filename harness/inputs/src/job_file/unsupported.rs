//! The options of `harbor run`, and the keys of its job files, that drydock does not have. Each comes
//! with what to do instead.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

/// Something that Harbor can do and drydock cannot.
struct Feature {
    /// Its flags, separated by spaces.
    flags: &'static str,
    /// Its keys in a job file, separated by spaces. `*` stands for each item of a list.
    keys: &'static str,
    advice: &'static str,
}

const REFUSED: [Feature; 19] = [
    Feature {
        flags: "--upload --public --private --share --share-user --org",
        keys: "organization",
        advice: "it is for Harbor Hub, a hosted service. To share a job, send the page that \
                 `drydock report JOB --format html` prints",
    },
    Feature {
        flags: "--launch --use-static-ip --credential-mode --one-off-secret --stored-secret \
                --no-secrets --registry-secret",
        keys: "credential_mode static_outbound_ip",
        advice: "it is for jobs on Harbor Hub, a hosted service. Run the job here with its keys in \
                 --env-file, or on your own cluster with -e kubernetes",
    },
    Feature {
        flags: "--server --watch",
        keys: "",
        advice: "it is for Harbor's rollout server. Run the job here or with -e kubernetes, and \
                 follow it with `drydock view`",
    },
    Feature {
        flags: "--stream",
        keys: "environment.stream",
        advice: "follow a job with `drydock view`, and enter a failed trial's container with --keep \
                 and `drydock task shell`",
    },
    Feature {
        flags: "--diff",
        keys: "source_jobs",
        advice: "run the tasks that failed with --failed-in JOB, grade saved work again with \
                 `drydock regrade`, and compare two jobs with `drydock compare`",
    },
    Feature {
        flags: "--print-config",
        keys: "",
        advice: "--dry-run checks the settings and shows what would run, and a job's config.json \
                 holds all of them",
    },
    Feature {
        flags: "--retry-include --retry-exclude",
        keys: "override_error_policy",
        advice: "drydock retries every fault of the infrastructure and no failure of the agent. Set \
                 how often with --max-retries, and give the agent more attempts with -k",
    },
    Feature {
        flags: "--resume-trajectory",
        keys: "agents.*.resume_trajectory",
        advice: "an agent starts afresh at each step. Have it keep notes in the task's container, \
                 which carries over",
    },
    Feature {
        flags: "--load-trajectory",
        keys: "agents.*.load_trajectory",
        advice: "an agent cannot start from a saved conversation. Give it what it needs to know \
                 with --extra-instruction-path",
    },
    Feature {
        flags: "--user-agent --user-model --uk --user-agent-kwarg --user-persona-path \
                --user-prompt-template-path --bridge --bridge-prompt-path --bk --bridge-kwarg",
        keys: "user_agent",
        advice: "drydock has no simulated user. Offer one as an MCP server in the task's Compose file",
    },
    Feature {
        flags: "--environment-import-path",
        keys: "environment.import_path",
        advice: "drydock loads no Python class as an environment. Use -e docker or -e kubernetes",
    },
    Feature {
        flags: "--ek --environment-kwarg",
        keys: "environment.kwargs",
        advice: "drydock's engines have flags of their own, such as --runtime and --namespace; see \
                 Engine in `drydock run --help`",
    },
    Feature {
        flags: "--cpus --memory",
        keys: "environment.cpu_enforcement_policy environment.memory_enforcement_policy",
        advice: "a task's CPUs and memory are always limits. Change them with --override-cpus and \
                 --override-memory-mb",
    },
    Feature {
        flags: "--override-tpu",
        keys: "environment.override_tpu",
        advice: "drydock cannot give a container a TPU. For GPUs, use --override-gpus",
    },
    Feature {
        flags: "--verifier --verifier-import-path --verifier-kwarg",
        keys: "verifier.import_path verifier.kwargs",
        advice: "only a task's tests/test.sh grades it. Put the logic there, and pass it settings \
                 with --ve",
    },
    Feature {
        flags: "--disable-verification",
        keys: "verifier.disable",
        advice: "every trial is graded. To check only an agent's installation, use --install-only. \
                 For a task with no tests, write a tests/test.sh that gives a fixed reward",
    },
    Feature {
        flags: "--plugin --pk --plugin-kwarg",
        keys: "",
        advice: "drydock runs no plugins. Read a job's results with --json, or follow its events \
                 with the Rust library",
    },
    Feature {
        flags: "--export-traces --export-sharegpt --export-episodes --export-push --export-repo \
                --export-instruction-metadata --export-verifier-metadata",
        keys: "",
        advice: "drydock exports no datasets. Each trial has its trace in agent/trajectory.json, in \
                 Harbor's format",
    },
    Feature {
        flags: "--skip-credential-checks",
        keys: "",
        advice: "the gateway needs the provider's key when a job starts. --dry-run and \
                 --install-only need none",
    },
];

/// In a job file these change no result, so the job runs without them.
const IGNORED: [Feature; 5] = [
    Feature {
        flags: "--agent-include-logs --agent-exclude-logs --verifier-include-logs \
                --verifier-exclude-logs",
        keys: "agents.*.include_logs agents.*.exclude_logs verifier.include_logs verifier.exclude_logs",
        advice: "drydock keeps all logs. Delete those that you do not need from the job's folder",
    },
    Feature {
        flags: "",
        keys: "retry.include_exceptions",
        advice: "drydock retries every fault of the infrastructure and no failure of the agent",
    },
    Feature { flags: "", keys: "debug", advice: "pass -v to see drydock's log" },
    Feature { flags: "", keys: "plugins", advice: "drydock runs no plugins" },
    Feature {
        flags: "",
        keys: "skip_credential_checks",
        advice: "the gateway needs the provider's key when a job starts",
    },
];

/// These tune what drydock does in its own way: its cache of tasks, and its pauses between tries.
const WITHOUT_MEANING: &str = "
    datasets.*.overwrite datasets.*.download_dir tasks.*.overwrite tasks.*.download_dir tasks.*.source
    retry.exclude_exceptions retry.wait_multiplier retry.min_wait_sec retry.max_wait_sec
    environment.suppress_override_warnings
";

const HOSTED_ENGINES: &str = "
    daytona e2b modal runloop langsmith ec2 novita islo tensorlake cwsandbox use-computer cua-cloud
    blaxel opensandbox beam skypilot hf-sandbox hyperbrowser vercel runta prime mosaic smol sail
    kernel snowflake boxd superserve aca-sandbox
";

/// If `flag` is one of Harbor's that drydock does not have, says so, and what to do instead.
pub fn flag_refusal(flag: &str) -> Option<String> {
    let has_flag = |it: &&Feature| it.flags.split_whitespace().any(|own| own == flag);
    let Feature { advice, .. } = REFUSED.iter().chain(&IGNORED).find(has_flag)?;
    Some(format!("Harbor's {flag} is not supported: {advice}"))
}

/// Returns `name` if it is one of drydock's engines. An error says what to use instead.
pub fn check_engine(name: String) -> Result<String> {
    let advice = match name.as_str() {
        "docker" | "kubernetes" => return Ok(name),
        "podman" => {
            "`docker` covers Podman, whose socket drydock finds if Docker has none, or in DOCKER_HOST"
        }
        "gke" | "ack" | "openshift" => "use `kubernetes`, with that cluster in your kubeconfig",
        "kata" => "use `docker` with --runtime kata",
        _ if HOSTED_ENGINES.split_whitespace().any(|it| it == name) => {
            "it is a hosted service. Pass -e docker to run on this machine, or -e kubernetes"
        }
        _ => "use `docker` or `kubernetes`",
    };
    bail!("the environment `{name}` is not supported: {advice}")
}

/// Removes the keys that drydock does not have from a job file. Fails if one of them would change the
/// job. Returns a warning for each other one that is set.
pub(super) fn take_out(file: &mut Value) -> Result<Vec<String>> {
    let mut take_all = |features: &[Feature], verdict: &str| {
        let mut found = Vec::new();
        for Feature { keys, advice, .. } in features {
            let set = keys.split_whitespace().filter(|key| take(file, key));
            found.extend(
                set.map(|key| format!("`{}` {verdict}: {advice}", key.replace(".*", "[]"))),
            );
        }
        found
    };
    let refusals = take_all(&REFUSED, "is not supported");
    let warnings = take_all(&IGNORED, "has no effect");
    ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
    WITHOUT_MEANING.split_whitespace().for_each(|key| _ = take(file, key));
    Ok(warnings)
}

/// Removes `key`, and says whether it asked for anything. Harbor writes every default into the files
/// that it saves.
fn take(value: &mut Value, key: &str) -> bool {
    match (key.split_once('.'), value) {
        (Some(("*", rest)), Value::Array(items)) => {
            items.iter_mut().map(|item| take(item, rest)).filter(|was_set| *was_set).count() > 0
        }
        (Some((first, rest)), Value::Object(table)) => {
            table.get_mut(first).is_some_and(|inner| take(inner, rest))
        }
        (None, Value::Object(table)) => {
            let unset =
                [json!(null), json!(false), json!([]), json!({}), json!("auto"), json!("limit")];
            table.remove(key).is_some_and(|value| !unset.contains(&value))
        }
        _ => false,
    }
}
