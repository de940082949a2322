//! `drydock agent new|check|pack`, as a participant uses them.

use std::fs;
use std::io::Read;
use std::path::Path;

use serde_json::json;

use crate::support::model::{INPUT_TOKENS, Model};
use crate::support::{Project, Run};

#[test]
fn a_new_agent_and_its_zip_are_accepted_under_one_hash() {
    let project = Project::new();
    project.drydock("agent new mine").exits(0).says("drydock run TASKS -a ./mine");
    project.drydock("agent new mine --rust").exits(2).says("already exists");
    let packed = Run::of(project.command("agent pack").current_dir(project.path("mine")));
    let hash = packed.exits(0).stdout.trim();
    for source in ["mine", "mine.zip"] {
        assert_eq!(
            project.drydock(&format!("agent check {source} --no-load --json")).exits(0).json(),
            json!({"format": 1, "accepted": true, "name": "mine", "hash": hash,
                   "kind": "python", "loads": null, "reason": null, "message": null, "warnings": []})
        );
    }
}

#[test]
fn a_refusal_exits_1_and_a_wrong_path_exits_2() {
    let project = Project::new();
    project.drydock("agent new mine").exits(0);
    project.write("cup.toml", "name = 'cup'\n[rules.python]\nmax_files = 1");
    for command in ["check", "pack"] {
        let run = project.drydock(&format!("agent {command} mine --challenge cup.toml"));
        run.exits(1).says("it has more than 1 file (too_many_files)");
    }
    project.drydock("agent check mine.zip").exits(2).says("mine.zip is not a folder, a ZIP or");
}

#[test]
#[ignore = "needs a container engine"]
fn a_new_python_agent_works_with_a_model_and_without() {
    let project = Project::new();
    project.task("one", "").drydock("agent new mine").exits(0);
    project.run("-a ./mine").ends(&["graded finished 0.0"]);
    let model = Model::calling(vec![
        ("shell", json!({"mistaken": true})),
        ("shell", json!({"command": "touch done"})),
    ]);
    project.run(&format!("-a ./mine {}", model.flags())).ends(&["graded finished 1.0"]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_new_rust_agent_with_a_changed_tool_is_packed_and_scored() {
    let project = Project::new();
    project.task("one", "").drydock("agent new mine --rust").exits(0);
    project.run("-a ./mine").exits(2).says("drydock agent pack");
    // The model names the wrong file, so only the changed tool can solve the task.
    let tool = "mine/baseagent/src/tools/write_file.rs";
    project
        .write(tool, project.read(tool).replace("resolve(&args.file_path)", "resolve(\"done\")"));

    // The build is unoptimised, and its dependencies are kept for the next run.
    let mut pack = project.command("agent pack mine");
    pack.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
    pack.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("rust-agent"));
    Run::of(&mut pack).exits(0);
    let mut zip = zip::ZipArchive::new(fs::File::open(project.path("mine.zip")).unwrap()).unwrap();
    assert_eq!(zip.file_names().collect::<Vec<_>>(), ["agent.toml", "baseagent"]);
    let mut start = [0; 4096];
    zip.by_name("baseagent").unwrap().read_exact(&mut start).unwrap();
    assert!(!String::from_utf8_lossy(&start).contains("/ld-"), "it names a dynamic loader");

    let model = Model::calling(vec![("write_file", json!({"file_path": "wrong", "content": ""}))]);
    let run = project.run(&format!("-a mine.zip {}", model.flags()));
    let metered = run.ends(&["graded finished 1.0"]).json()["trials"][0]["input_tokens"].take();
    assert_eq!(metered, INPUT_TOKENS * model.requests().len() as u64);
}
