//! A job keeps the code that it ran, and resumes from that copy.

use std::fs;
use std::path::PathBuf;

use crate::support::model::Model;
use crate::support::{Project, Run};

const SOLVES: &str = "await environment.exec('touch done')";

/// The copies that `job` has.
fn copies(project: &Project, job: &str) -> Vec<PathBuf> {
    let folders = fs::read_dir(project.path(job).join(".agents")).unwrap();
    folders.map(|folder| folder.unwrap().path()).collect()
}

/// Removes the results of `job`'s trials, and resumes it.
fn run_again(project: &Project, job: &str) -> Run {
    for entry in fs::read_dir(project.path(job)).unwrap().flatten() {
        if entry.path().join("result.json").exists() {
            fs::remove_dir_all(entry.path()).unwrap();
        }
    }
    project.drydock(&format!("resume {job} --json"))
}

#[test]
#[ignore = "needs a container engine"]
fn a_job_resumes_whatever_became_of_its_agent_unless_the_copy_changed() {
    for flags in ["", "--agent-on-host"] {
        let project = Project::new();
        project.task("t", "").agent("mine", SOLVES);
        project.run(&format!("-a ./mine {flags}")).exits(0);
        project.agent("mine", "pass").write("mine/README.md", "New.");
        run_again(&project, "results/job").exits(0).ends(&["graded finished 1.0"]);
        fs::remove_dir_all(project.path("mine")).unwrap();
        run_again(&project, "results/job").exits(0).ends(&["graded finished 1.0"]);
        assert_eq!(project.record("t__1")["agent"], "mine");

        fs::write(copies(&project, "results/job")[0].join("files/extra.py"), "").unwrap();
        run_again(&project, "results/job").exits(2).says(".agents").says("has changed");
    }
}

#[test]
#[ignore = "needs a container engine"]
fn a_job_inside_its_agent_s_folder_resumes() {
    let project = Project::new();
    project.task("t", "").agent(".", SOLVES);
    project.drydock("run tasks -a . -o recordings --job-name job").exits(0);
    project.write("README.md", "New.");
    run_again(&project, "recordings/job").exits(0).ends(&["graded finished 1.0"]);
}

#[test]
#[ignore = "needs a container engine"]
fn baseagent_resumes_with_the_settings_that_it_had() {
    let (project, model) = (Project::new(), Model::calling(Vec::new()));
    project.task("t", "").write("settings/b.toml", "[agent]\ninstructions = 'Be brief.'");
    project.run(&format!("-a baseagent --ak config=settings/b.toml {}", model.flags())).exits(0);
    fs::remove_dir_all(project.path("settings")).unwrap();
    let before = model.requests().len();
    run_again(&project, "results/job").exits(0).ends(&["graded finished 0.0"]);
    assert!(model.requests()[before].body.to_string().contains("Be brief."));
}

#[test]
#[ignore = "needs a container engine"]
fn a_challenge_keeps_one_copy_of_each_distinct_submission() {
    let project = Project::new();
    project.write(
        "challenge.toml",
        "name = 'c'\ntasks = ['tasks']\nsubmissions = 'all'\nattack = false",
    );
    project.task("t", "").agent("all/ada", SOLVES).agent("all/bob", SOLVES).agent("all/cy", "pass");
    let first = project.drydock("batch challenge.toml --job-name job --json").exits(0).json();
    assert_eq!(copies(&project, "results/job").len(), 2);
    fs::remove_dir_all(project.path("all")).unwrap();
    let again = run_again(&project, "results/job").exits(0).json();
    for row in 0..3 {
        for key in ["submission", "status", "score"] {
            assert_eq!(again["leaderboard"][row][key], first["leaderboard"][row][key]);
        }
    }
    assert_eq!(again["leaderboard"][0]["score"], 1.0);
}
