//! Tasks that ask for GPUs, on machines that have none.

use crate::support::{Project, on_podman};

#[test]
#[ignore = "needs a container engine with no GPU [docker, podman, brief]"]
fn a_task_that_needs_a_gpu_is_refused_by_name() {
    let project = Project::new();
    project.task("plain", "").task("train", "environment.gpus = 999");
    // Docker's own words show that it was asked for a device.
    let why = if on_podman() {
        "train: GPUs are not supported on Podman"
    } else {
        "train: it needs 999 GPUs"
    };
    let run = project.run("-a oracle");
    run.exits(2).says(why).says("add: -x train\n");
    assert!(on_podman() || run.stderr.contains("device"), "{}", run.stderr);
    assert!(!project.path("results").exists());

    project.task("windows", "environment.os = 'Windows'");
    project.run("-a oracle").exits(2).says("add: -x train -x windows\n");
}
