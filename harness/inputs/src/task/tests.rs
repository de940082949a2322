use drydock_core::{Limits, NetworkPolicy, VerifierMode};

use super::*;

fn load(toml: &str) -> Result<Task, String> {
    let folder = tempfile::tempdir().unwrap();
    for (path, content) in [
        ("task.toml", toml),
        (
            "instruction.md",
            "\u{feff}<!-- CANARY 1 -->\r\n# canary 2\r\n\r\nDo it.\r\n# canary stays\r\n",
        ),
        ("environment/Dockerfile", "FROM drydock-base"),
        ("tests/test.sh", ""),
    ] {
        let path = folder.path().join(path);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, content).unwrap();
    }
    let prefix = format!("{}/", folder.path().display());
    Task::load(folder.path()).map_err(|error| format!("{error:#}").replace(&prefix, ""))
}

#[test]
fn an_empty_file_gets_the_defaults_and_no_network() {
    let task = load("").unwrap();
    assert_eq!(task.steps[0].instruction, "Do it.\n# canary stays\n");
    assert_eq!(task.environment.limits, Limits { cpus: 1.0, memory_mb: 2048, processes: 2048 });
    assert_eq!(
        (task.steps[0].agent.timeout.as_secs(), task.steps[0].verifier.timeout.as_secs()),
        (3600, 600)
    );
    assert_eq!(
        [&task.steps[0].agent.network, &task.steps[0].verifier.network],
        [&NetworkPolicy::NoNetwork; 2]
    );
    assert_eq!(task.verifier_mode(), VerifierMode::Shared);
}

#[test]
fn old_spellings_mean_the_same_as_new() {
    let old = load(
        "\u{feff}version = \"1.0\"\r\n[environment]\r\nmemory = \"1.5G\"\r\nallow_internet = true",
    )
    .unwrap();
    let new = load(
        "schema_version = \"1.4\"\n[environment]\nmemory_mb = 1536\nnetwork_mode = \"public\"",
    )
    .unwrap();
    for task in [old, new] {
        assert_eq!(
            (task.environment.limits.memory_mb, &task.steps[0].verifier.network),
            (1536, &NetworkPolicy::Public)
        );
    }
}

#[test]
fn a_verifier_environment_inherits_only_the_image() {
    let task = load("[environment]\ncpus = 2\n[verifier.environment]\nmemory_mb = 64").unwrap();
    let separate = task.steps[0].separate.clone().unwrap();
    assert_eq!((separate.limits.cpus, separate.limits.memory_mb), (1.0, 64));
    assert_eq!((separate.image, task.steps[0].tests.is_empty()), (task.environment.image, false));
}

#[test]
fn mistakes_are_named() {
    for (toml, message) in [
        (
            "[agent]\ntimeout_secs = 5",
            "task.toml:2: unknown key `timeout_secs`; did you mean `timeout_sec`?",
        ),
        ("[enviroment]", "task.toml:1: unknown key `enviroment`; did you mean `environment`?"),
        ("[agent]\ntimeout_sec = -1", "task.toml:2: a timeout is a positive number"),
        ("[environment]\nmemory = \"2GB\"", "task.toml:2: a size is spelled like"),
        (
            "[environment]\nmemory = \"1G\"\nmemory_mb = 5",
            "task.toml: [environment] memory and memory_mb disagree",
        ),
        ("[environment]\ngpus = 1", "task.toml: drydock does not support GPUs (gpus)"),
        ("artifacts = [\"/app/../etc\"]", "task.toml: the artifact \"/app/../etc\" must name"),
        (
            "artifacts = [{ sorce = \"/a\" }]",
            "task.toml:1: unknown key `sorce`; did you mean `source`?",
        ),
    ] {
        let error = load(toml).err().unwrap();
        assert!(error.starts_with(message), "{error}");
    }
}
