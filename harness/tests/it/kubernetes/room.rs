//! Quotas and nodes that have less room than a job asks for.

use serde_json::json;

use super::cluster::{Namespace, SEPARATE, kubectl};
use crate::support::{Project, Run, WAITS};

const SOLVES: &str = "await environment.exec('touch /app/done')";

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn a_quota_smaller_than_n_is_waited_for_at_no_cost_to_the_agent() {
    let (project, namespace) = (Project::new(), Namespace::new("quota"));
    let brief = "\n[agent]\ntimeout_sec = 10\n";
    project.task("separate", &format!("{SEPARATE}{brief}")).task("shared", brief);
    project.agent("a", SOLVES);
    // An odd number leaves a trial with one pod of its two, and a verifier needs a third.
    namespace.kubectl("create quota few --hard=pods=3");
    for agent in ["a", "oracle"] {
        let run = project.run(&format!("-a {agent} -k 3 -n 6 {}", namespace.flag()));
        run.exits(0).says("waiting for room").ends(&["graded finished 1.0"; 6]).retries_nothing();
    }
    namespace.wait_until_empty();
}

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn trials_of_several_steps_do_not_fill_the_room_that_their_verifiers_need() {
    let (project, namespace) = (Project::new(), Namespace::new("steps"));
    project.task("t", &format!("{SEPARATE}[[steps]]\nname = 'a'\n[[steps]]\nname = 'b'"));
    for step in ["a", "b"] {
        project.write(&format!("tasks/t/steps/{step}/instruction.md"), step);
    }
    namespace.kubectl("create quota few --hard=pods=2");
    let run = project.run(&format!("-a nop -k 2 -n 2 {}", namespace.flag()));
    run.exits(0).ends(&["graded finished 0.0"; 2]).retries_nothing();
    namespace.wait_until_empty();
}

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn a_pod_that_is_larger_than_a_quota_is_not_waited_for() {
    let (project, namespace) = (Project::new(), Namespace::new("narrow"));
    project.task("t", "[environment]\nmemory_mb = 100").agent("a", SOLVES);
    namespace.kubectl("create quota small --hard=requests.memory=2Gi");
    let run = project.run(&format!("-a a {}", namespace.flag()));
    run.exits(3).says("exceeded quota").ends(&["infra_error null null"]);
    namespace.wait_until_empty();
}

/// The node is short of a resource that only this test's pods ask for, by their runtime class.
#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn a_full_node_is_waited_for() {
    let (project, namespace) = (Project::new(), Namespace::new("crowded"));
    project.task("t", "[agent]\ntimeout_sec = 10").agent("a", SOLVES);
    let three = json!({"example.com/seat": "3"});
    let status = json!({"status": {"capacity": three, "allocatable": three}});
    kubectl(&format!("patch node localhost --subresource=status -p {status}"), "").unwrap();
    let class = json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "seated"},
        "handler": "runc", "overhead": {"podFixed": {"example.com/seat": "1"}},
    });
    kubectl("create -f -", &class.to_string()).unwrap();

    let run = project.run(&format!("-a a -k 5 -n 5 --runtime-class seated {}", namespace.flag()));
    run.exits(0)
        .says("Insufficient example.com/seat")
        .ends(&["graded finished 1.0"; 5])
        .retries_nothing();
    namespace.wait_until_empty();
}

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn two_pods_that_fit_a_quota_only_apart_are_not_waited_for() {
    let (project, namespace) = (Project::new(), Namespace::new("apart"));
    project.task("t", "[environment]\nmemory_mb = 2048").agent("a", SOLVES);
    namespace.kubectl("create quota small --hard=requests.memory=3Gi");
    let run = project.run(&format!("-a a {}", namespace.flag()));
    run.exits(3).says("too small for a trial's pods together").ends(&["infra_error null null"]);
    namespace.wait_until_empty();
}

/// The node has no GPU. It is told that it has one, as a device plugin would tell it.
#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn a_task_s_gpus_are_asked_of_a_node() {
    let (project, namespace) = (Project::new(), Namespace::new("gpus"));
    let one = json!({"nvidia.com/gpu": "1"});
    let status = json!({"status": {"capacity": one, "allocatable": one}});
    kubectl(&format!("patch node localhost --subresource=status -p {status}"), "").unwrap();
    project.task("one", "environment.gpus = 1").write("tasks/one/solution/solve.sh", WAITS);
    project.task("two", "environment.gpus = 2");

    let mut job = project.job(&format!("-a oracle -x one {}", namespace.flag()));
    Run::of(job.env("DRYDOCK_ENGINE_TIMEOUT", "20")).exits(2).says("two: it needs 2 GPUs");

    let job = project.job(&format!("-a oracle -x two {}", namespace.flag())).spawn().unwrap();
    let pod = namespace.wait_for_agent(&[]);
    let limits = namespace.kubectl(&format!("get pod {pod} -o jsonpath={{..limits}}"));
    namespace.release(&pod);
    assert!(limits.contains(r#""nvidia.com/gpu":"1""#), "{limits}");
    Run::finish(job).exits(0).ends(&["graded finished 1.0"]);
    namespace.wait_until_empty();
}
