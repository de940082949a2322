//! A task's settings as they will be applied. `${NAME}` stays as written, and secrets are redacted.

use drydock_core::{NetworkPolicy, VerifierMode, secret, text};
use serde_json::{Value, json};

use super::config::Artifact;
use super::environment::Environment;
use super::load::Task;
use super::step::{Phase, Step};

/// The settings as JSON.
pub fn json(task: &Task) -> Value {
    task.note_secrets();
    let mut settings = json!({
        "category": task.category,
        "environment": environment(&task.environment),
        "mcp_servers": task.mcp_servers,
        "skills_dir": task.skills_dir,
        "multi_step_reward_strategy": task.reward_strategy,
        "steps": task.steps.iter().map(step).collect::<Value>(),
    });
    secret::redact_value(&mut settings);
    settings["format"] = json!(1);
    settings["name"] = json!(task.name);
    settings["path"] = json!(task.path.to_string_lossy());
    settings["hash"] = json!(task.hash);
    settings
}

/// The settings as text, one to a line. Those that are empty are left out.
pub fn lines(task: &Task) -> String {
    let mut settings = json(task);
    let mut take = |key: &str| settings[key].take();
    let name = take("name");
    let mut steps = take("steps");
    take("format");
    if task.steps.len() == 1 {
        take("multi_step_reward_strategy");
    }
    let mut lines = Vec::new();
    flatten("name", &name, &mut lines);
    flatten("", &settings, &mut lines);
    for step in steps.as_array_mut().into_iter().flatten() {
        lines.push(String::new());
        flatten("step", &step["name"].take(), &mut lines);
        flatten("", step, &mut lines);
    }
    text::printable(&lines.join("\n").replace(&format!("{}/", task.path.display()), ""))
}

fn flatten(key: &str, value: &Value, lines: &mut Vec<String>) {
    match value {
        Value::Null => {}
        Value::Object(members) => {
            for (name, value) in members {
                flatten(format!("{key}.{name}").trim_start_matches('.'), value, lines);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| flatten(key, item, lines)),
        Value::String(words) => {
            let words = words.trim_end().replace('\n', " ");
            let words = if key == "instruction" { text::shorten(&words, 60) } else { words };
            lines.push(format!("{key:<38} {words}"));
        }
        other => lines.push(format!("{key:<38} {other}")),
    }
}

fn environment(environment: &Environment) -> Value {
    let Environment { image, limits, compose, .. } = environment;
    let (network_mode, allowed_hosts) = network(&environment.network);
    json!({
        "docker_image": image.name,
        "build_context": image.context.as_ref().map(|path| path.to_string_lossy()),
        "build_timeout_sec": image.build_timeout.as_secs_f64(),
        "compose_file": compose.as_ref().map(|compose| compose.file.to_string_lossy()),
        "cpus": limits.cpus,
        "gpus": environment.gpus,
        "memory_mb": limits.memory_mb,
        "processes": limits.processes,
        "storage_mb": environment.stated.storage_mb,
        "shm_mb": environment.stated.shm_mb,
        "workdir": environment.workdir,
        "env": environment.env,
        "network_mode": network_mode,
        "allowed_hosts": allowed_hosts,
        "healthcheck": environment.healthcheck,
    })
}

fn step(step: &Step) -> Value {
    let mut verifier = phase(&step.verifier);
    let solution = json!({"path": step.solution.to_string_lossy(), "env": step.agent.env});
    verifier["env"] = json!(step.verifier.env);
    verifier["environment"] = json!(step.separate.as_ref().map(environment));
    verifier["environment_mode"] =
        json!(if step.separate.is_some() { VerifierMode::Separate } else { VerifierMode::Shared });
    verifier["tests"] = step.tests.iter().map(|path| path.to_string_lossy()).collect();
    let hooks = step.collect.iter().map(|hook| {
        let timeout = hook.timeout_sec.map(|seconds| seconds.0.as_secs_f64());
        let user = hook.user.as_ref().map(ToString::to_string);
        json!({"command": hook.command, "service": hook.service, "timeout_sec": timeout, "user": user})
    });
    verifier["collect"] = hooks.collect();
    let artifacts = step.artifacts.iter().map(
        |Artifact { source, destination, exclude, service }| json!({"source": source, "destination": destination, "exclude": exclude, "service": service}),
    );
    json!({
        "name": step.name,
        "instruction": step.instruction,
        "workdir_files": step.files.as_ref().map(|path| path.to_string_lossy()),
        "healthcheck": step.healthcheck,
        "agent": phase(&step.agent),
        "solution": solution,
        "verifier": verifier,
        "artifacts": artifacts.collect::<Value>(),
        "min_reward": step.min_reward,
    })
}

fn phase(phase: &Phase) -> Value {
    let (network_mode, allowed_hosts) = network(&phase.network);
    json!({
        "timeout_sec": phase.timeout.as_secs_f64(),
        "user": phase.user,
        "network_mode": network_mode,
        "allowed_hosts": allowed_hosts,
    })
}

fn network(policy: &NetworkPolicy) -> (&'static str, Value) {
    match policy {
        NetworkPolicy::NoNetwork => ("no-network", json!([])),
        NetworkPolicy::Recorded => ("recorded", json!([])),
        NetworkPolicy::Public => ("public", json!([])),
        NetworkPolicy::Allowlist(hosts) => ("allowlist", json!(hosts)),
    }
}
