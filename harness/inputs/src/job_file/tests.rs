use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Loads these texts as `0.yaml`, `1.yaml` and so on. An error is given without the files' folder.
fn load(texts: &[&str]) -> Result<JobFile, String> {
    let folder = tempfile::tempdir().unwrap();
    let write = |(index, text)| {
        let path = folder.path().join(format!("{index}.yaml"));
        fs_err::write(&path, text).unwrap();
        path
    };
    let files = Vec::from_iter(texts.iter().enumerate().map(write));
    let prefix = format!("{}/", folder.path().display());
    JobFile::load(&files).map_err(|error| format!("{error:#}").replace(&prefix, ""))
}

fn agents(job: &JobFile) -> Vec<&str> {
    job.agents.iter().map(|agent| agent.spec.source.as_str()).collect()
}

#[test]
fn a_later_file_adds_agents_merges_tables_and_replaces_the_rest() {
    let first = "n_attempts: 2\njob_name: one\nagents: [{name: nop}]\nartifacts: [/a]\nverifier: {env: {A: a, B: b}}";
    let second =
        "job_name: null\nagents: [{import_path: 'm:C'}]\nartifacts: [/b]\nverifier: {env: {B: 2}}";
    let job = load(&[first, second]).unwrap();
    assert_eq!((job.attempts, &job.job_name), (Some(2), &None));
    assert_eq!(agents(&job), ["nop", "m:C"]);
    assert_eq!(job.settings.additions.artifacts, ["/b"]);
    assert_eq!(json!(job.settings.verifier_env), json!({"A": "a", "B": "2"}));
    assert_eq!(agents(&load(&[first, "agents: []", second]).unwrap()), ["m:C"]);
}

#[test]
fn older_spellings_anchors_and_windows_line_ends_are_read() {
    let text = "\u{feff}orchestrator: {type: local, n_concurrent_trials: 7, quiet: yes, retry: {max_retries: 3}}\r\n\
                agents:\r\n  - &base {name: codex, kwargs: {x: null}}\r\n  - <<: *base\r\n    name: aider\r\n\
                datasets:\r\n  - {registry: {path: r.json}, name: d, version: '1.0', n_tasks: 2}\r\n";
    let job = load(&[text]).unwrap();
    assert_eq!((job.n_concurrent, job.max_retries, job.quiet), (NonZeroU32::new(7), Some(3), true));
    assert_eq!(agents(&job), ["codex", "aider"]);
    assert_eq!(json!(job.agents[1].spec.options), json!({"x": null}));
    let (source, filter) = &job.tasks.filtered_sources[0];
    let registry = crate::dataset::Registry::Path("r.json".into());
    assert_eq!(*source, Source::Dataset { name: "d@1.0".into(), registry });
    assert_eq!(filter.n_tasks, NonZeroUsize::new(2));
}

#[test]
fn a_number_may_be_in_quotes_and_a_variable_keeps_its_leading_zero() {
    let job = load(&["n_attempts: '3'\nn_concurrent_trials: 2.0\ntimeout_multiplier: '1.5'\nverifier: {env: {n_pin: 0123}}"]).unwrap();
    assert_eq!((job.attempts, job.n_concurrent), (Some(3), NonZeroU32::new(2)));
    assert_eq!(
        (job.settings.timeout_multiplier, &*job.settings.verifier_env["n_pin"]),
        (1.5, "0123")
    );
}

#[test]
fn a_server_of_one_s_own_is_sent_the_model_s_name_without_its_provider() {
    for (keys, name, format) in [
        ("model_name: openai/a/b", "openai/a/b", None),
        ("model_name: openai/a/b, base_url: u", "a/b", None),
        ("model_name: anthropic/a, base_url: u", "a", Some("anthropic_messages")),
        ("model_name: qwen/a, base_url: u", "qwen/a", None),
        ("model_name: openai/a, base_url: u, skip_model_parsing: true", "openai/a", None),
    ] {
        let model = load(&[&format!("agents: [{{{keys}}}]")]).unwrap().agents.remove(0).model;
        assert_eq!(model.name_and_format(model.name.as_ref().unwrap()), (name, format));
    }
}

#[test]
fn a_mistake_is_refused_with_its_file_and_its_key() {
    for (text, expected) in [
        ("", "0.yaml is empty"),
        ("- a", "0.yaml must hold keys"),
        ("a: [", "line 1"),
        ("n_attempts: 1\nn_attempts: 2", "duplicate"),
        ("n_attempt: 5", "did you mean `n_attempts`"),
        ("n_attempts: 0", "0.yaml: n_attempts: "),
        ("agents: [{}, {model: x}]", "0.yaml: agents[1].model: "),
        (
            "datasets: [{name: d, version: 1.10}]",
            "datasets[0].version: expected a text; put it in quotes",
        ),
        ("job_name: ../x", "job_name must be a folder's name"),
        ("tasks: [{name: org/task}]", "Harbor's hub"),
        ("environment: {type: daytona}", "`daytona` is not supported: it is a hosted service"),
        ("verifier: {disable: true}", "`verifier.disable` is not supported: every trial is graded"),
        ("agents: [{}, {load_trajectory: t.json}]", "`agents[].load_trajectory` is not supported"),
        ("agents: [{mcp_servers: [{name: s}]}]", "needs a url"),
        ("agents: [{name: ''}]", "agents[0]: its name is empty"),
        ("n_attempts: 2.5", "n_attempts: invalid type"),
        ("drydock: {}", "drydock resume"),
    ] {
        let error = load(&[text]).err().unwrap_or_else(|| panic!("{text:?} was accepted"));
        assert!(error.contains("0.yaml") && error.contains(expected), "{text:?}: {error}");
    }
}

#[test]
fn a_key_that_changes_no_result_gives_a_warning() {
    let job = load(&["debug: false\nverifier: {include_logs: ['*.txt']}"]).unwrap();
    let [warning] = &job.warnings[..] else { panic!("{:?}", job.warnings) };
    assert!(warning.contains("`verifier.include_logs` has no effect"), "{warning}");
}

fn any_document() -> impl Strategy<Value = Value> {
    let keys = "agents|datasets|tasks|environment|verifier|retry|orchestrator|registry|kwargs|env|\
                name|path|type|metrics|mcp_servers|n_attempts|stream|max_retries|mounts";
    let leaf = prop_oneof![
        Just(json!(null)),
        any::<bool>().prop_map(Value::from),
        (-1..3).prop_map(Value::from),
        "[a~/.]{0,3}".prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 3, move |inner| {
        let table = prop::collection::btree_map(keys, inner.clone(), 0..3).prop_map(|it| json!(it));
        prop_oneof![1 => prop::collection::vec(inner, 0..3).prop_map(Value::from), 3 => table]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..Default::default() })]

    #[test]
    fn any_two_files_are_loaded_or_refused_by_name(first in any_document(), second in any_document()) {
        if let Err(error) = load(&[&first.to_string(), &second.to_string()]) {
            prop_assert!(error.starts_with("0.yaml") || error.starts_with("1.yaml"), "{}", error);
        }
    }
}
