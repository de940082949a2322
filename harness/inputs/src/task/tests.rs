use drydock_core::{Limits, NetworkPolicy, VerifierMode};
use proptest::collection::btree_map;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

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
        [&NetworkPolicy::NoNetwork, &NetworkPolicy::Recorded]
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
fn numbers_and_flags_are_read_in_any_spelling_that_harbor_takes() {
    let task = load(
        "agent.timeout_sec = ' 1_500.5 '\nverifier.timeout_sec = inf\n[environment]\ncpus = '2'\n\
         memory_mb = 512.0\nstorage_mb = '1024'\ngpus = false\nallow_internet = 'Yes'\n\
         docker_image = ''\nhealthcheck = { command = 'true', retries = '7', timeout_sec = '1e1' }",
    )
    .unwrap();
    let Environment { stated, healthcheck, image, network, .. } = task.environment;
    assert_eq!(
        (stated.cpus, stated.memory_mb, stated.storage_mb),
        (Some(2.0), Some(512), Some(1024))
    );
    assert_eq!(healthcheck.map(|it| (it.retries, it.timeout_sec)), Some((7, 10.0)));
    assert_eq!((image.name, network), (None, NetworkPolicy::Public));
    let Step { agent, verifier, .. } = &task.steps[0];
    assert_eq!((agent.timeout.as_secs_f64(), verifier.timeout.as_secs()), (1500.5, 100_000_000));
}

#[test]
fn unknown_keys_are_listed_wherever_they_are_and_the_rest_is_read() {
    let task = load(
        "artifacts = [{ source = '/a', exclud = [] }]\n[enviroment.env]\nA = 'a'\n[environment]\n\
         memory = 2048\nx.y = 1\ncpus = 3\n[[verifier.collect]]\ncommand = 'true'\nzzz = 1\n\
         [metadata]\nanything = 1",
    )
    .unwrap();
    let line = |it: &Ignored| format!("{}: {}", it.place.rsplit('/').next().unwrap(), it.what);
    assert_eq!(
        task.ignored.iter().map(line).collect::<Vec<_>>(),
        [
            "task.toml:1: unknown key `artifacts.exclud`; did you mean `exclude`?",
            "task.toml:2: unknown key `enviroment`; did you mean `environment`?",
            "task.toml:6: unknown key `environment.x`",
            "task.toml:10: unknown key `verifier.collect.zzz`",
            "task.toml: `memory` is not a size in quotes, such as \"2G\"; use `memory_mb`",
        ]
    );
    assert_eq!(
        (task.environment.stated.cpus, task.environment.stated.memory_mb),
        (Some(3.0), None)
    );
}

#[test]
fn a_later_mcp_server_replaces_one_of_its_name() {
    let servers =
        "{ name = 'a', url = 'old' }, { name = 'b', url = 'b' }, { name = 'a', url = 'new' }";
    let task = load(&format!("environment.mcp_servers = [{servers}]")).unwrap();
    let urls: Vec<_> = task.mcp_servers.iter().flat_map(|server| &server.url).collect();
    assert_eq!(urls, ["new", "b"]);
}

#[test]
fn a_service_that_does_not_exist_is_named() {
    let mut task = load("artifacts = [{ source = '/a', service = 'db' }]").unwrap();
    assert!(task.read_compose_files().unwrap_err().to_string().contains("the service \"db\""));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn unknown_keys_change_no_setting(keys in btree_map("z[a-zé ]{0,6}", 0..3usize, 0..6)) {
        let mut tables = ["[agent]\ntimeout_sec = 7\n", "[environment]\n", "[verifier]\n"].map(String::from);
        keys.iter().for_each(|(key, table)| tables[*table] += &format!("'{key}' = [{{ a = 1 }}]\n"));
        let task = load(&tables.concat()).unwrap();
        prop_assert_eq!((task.ignored.len(), task.steps[0].agent.timeout.as_secs()), (keys.len(), 7));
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
            "[environment]\ncpus = 'two'",
            "task.toml:2: invalid value: string \"two\", expected a number",
        ),
        ("[environment]\nmemory_mb = 1.5", "task.toml:2: expected a whole number"),
        ("[environment]\nallow_internet = 2", "task.toml:2: expected true or false"),
        ("[agent]\ntimeout_sec = -1", "task.toml:2: a timeout is a positive number"),
        ("[environment]\nmemory = \"2GB\"", "task.toml:2: a size is spelled like"),
        (
            "[environment]\nmemory = \"1G\"\nmemory_mb = 5",
            "task.toml: [environment] memory and memory_mb disagree",
        ),
        ("[environment]\nos = 'windows'", "task.toml: drydock does not support Windows"),
        ("artifacts = [\"/app/../etc\"]", "task.toml: the artifact \"/app/../etc\" must name"),
        (
            "artifacts = [{ sorce = \"/a\" }]",
            "task.toml:1: unknown key `artifacts.sorce`; did you mean `source`?",
        ),
    ] {
        let error = load(toml).err().unwrap();
        assert!(error.starts_with(message), "{error}");
    }
}
