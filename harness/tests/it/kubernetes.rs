//! The Kubernetes engine, on the cluster of `scripts/cluster` and under the shipped RBAC.

mod cluster;
mod faults;
mod isolation;
mod manifests;
mod room;

use serde_json::{Value, json};

use self::cluster::{Namespace, variable};
use crate::support::{Flavor, Project, Run};

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn the_example_challenge_has_the_leaderboard_that_it_has_on_docker() {
    let [docker, cluster] = ["docker", "kubernetes"].map(|engine| {
        let project = Project::new();
        let batch = format!("batch example/challenge.toml --json -n 8 --env {engine}");
        let run = project.example_challenge().drydock(&batch);
        let job = run.exits(0).json();
        let record = format!("{}/result.json", job["trials"][0]["dir"].as_str().unwrap());
        let record: Value = serde_json::from_str(&project.read(&record)).unwrap();
        let image = record["drydock"]["image"].as_str().unwrap();
        assert_eq!(image.starts_with(&variable("DRYDOCK_REGISTRY")), engine == "kubernetes");
        let mut board = job["leaderboard"].clone();
        for row in board.as_array_mut().unwrap() {
            drop([row["seconds"].take(), row["arrived_at"].take()]);
        }
        board
    });
    assert_eq!(cluster, docker);
    assert_eq!(
        (&cluster[0]["participant"], &cluster[0]["score"]),
        (&json!("all-rounder"), &json!(0.75))
    );
}

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn doctor_passes_and_names_a_missing_right() {
    let project = Project::new();
    project.drydock("doctor").exits(0).says("ok    pods");
    project.drydock("doctor --namespace default").exits(1).says("cannot list resource \"pods\"");
}

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn a_registry_with_a_login_takes_docker_s_and_the_node_a_pull_secret() {
    let (project, namespace) = (Project::new(), Namespace::new("locked"));
    Flavor::BusyBox.write(&project.task("t", "").path("tasks/t/environment"));
    let registry = variable("CLUSTER_LOCKED_REGISTRY");
    let run = |flags: &str| {
        let flags = format!("-a oracle --registry {registry} {} {flags}", namespace.flag());
        Run::of(project.job(&flags).env("DOCKER_CONFIG", project.path("docker")))
    };
    project.write("docker/config.json", "{}");
    run("").exits(3).says("docker login").ends(&["infra_error null null"]);

    // In base 64, throwaway:throwaway.
    let (host, login) = (registry.split('/').next().unwrap(), "dGhyb3dhd2F5OnRocm93YXdheQ==");
    project.write("docker/config.json", json!({"auths": {host: {"auth": login}}}).to_string());
    run("").exits(3).says("401 Unauthorized").ends(&["infra_error null null"]);

    let user = "--docker-username throwaway --docker-password throwaway";
    namespace.kubectl(&format!("create secret docker-registry key --docker-server {host} {user}"));
    run("--pull-secret key").exits(0).ends(&["graded finished 1.0"]);
    namespace.wait_until_empty();
}
