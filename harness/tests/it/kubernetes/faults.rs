//! What a cluster does to pods, and what a dead drydock leaves.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::cluster::{Namespace, kubectl};
use crate::support::{Project, Run, WAITS, wait_until};

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn a_pod_that_is_deleted_or_evicted_is_retried_and_counted_once() {
    let (project, namespace) = (Project::new(), Namespace::new("deleted"));
    project
        .task("t", "")
        .agent("a", &format!("await environment.exec('echo x >> /app/ran; {WAITS}')"));
    project.write("tasks/t/tests/test.sh", "wc -l < /app/ran > /logs/verifier/reward.txt");
    let job = project.job(&format!("-a a {}", namespace.flag())).spawn().unwrap();

    let first = namespace.wait_for_agent(&[]);
    namespace.kubectl(&format!("delete pod {first} --wait=false"));
    let second = namespace.wait_for_agent(&[&first]);
    let agent = namespace.running().into_iter().find(|pod| *pod != second).unwrap();
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": agent}});
    let path = format!("/api/v1/namespaces/{}/pods/{agent}/eviction", namespace.0);
    kubectl(&format!("create --raw {path} -f -"), &eviction.to_string()).unwrap();
    namespace.release(&namespace.wait_for_agent(&[&first, &second]));

    let run = Run::finish(job);
    run.exits(0).says("deleted from outside").says("was evicted").ends(&["graded finished 1.0"]);
    assert_eq!(project.record("t__1")["retries"], 2);
    namespace.wait_until_empty();
}

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn a_pod_that_falls_silent_is_retried() {
    let (project, namespace) = (Project::new(), Namespace::new("silent"));
    project.task("t", "").write("tasks/t/solution/solve.sh", WAITS);
    let job = project.job(&format!("-a oracle {}", namespace.flag())).spawn().unwrap();
    let first = namespace.wait_for_agent(&[]);
    // Stop every process of the pod, to imitate a node that hangs.
    let uid = namespace.kubectl(&format!("get pod {first} -o jsonpath={{.metadata.uid}}"));
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        let cgroups = std::fs::read_to_string(process.path().join("cgroup")).unwrap_or_default();
        let pid = process.file_name().to_str().unwrap().parse().ok().and_then(Pid::from_raw);
        if let Some(pid) = pid.filter(|_| cgroups.contains(&format!("/pod{uid}/"))) {
            _ = kill_process(pid, Signal::STOP);
        }
    }
    namespace.release(&namespace.wait_for_agent(&[&first]));
    Run::finish(job).exits(0).says("dropped the pod's stream").ends(&["graded finished 1.0"]);
    assert_eq!(project.record("t__1")["retries"], 1);
    namespace.wait_until_empty();
}

/// Runs a trial while the API server asks a webhook that never answers about each `operation`,
/// until it has been asked this many `times`.
fn with_unresponsive_webhook(
    namespace: &Namespace,
    operation: &str,
    resource: &str,
    times: usize,
) -> Run {
    let (project, name) = (Project::new(), namespace.0);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let rule = |operation, resource| json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]});
    let hook = json!({
        "name": "deaf.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": format!("https://{}", listener.local_addr().unwrap())},
        "timeoutSeconds": 5,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
        "rules": [rule(operation, resource), rule("CREATE", "secrets")],
    });
    let hooks = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": name}, "webhooks": [hook],
    });
    kubectl("create -f -", &hooks.to_string()).unwrap();
    wait_until("the webhook is in force", || {
        kubectl(&format!("-n {name} create secret generic probe --dry-run=server"), "").is_err()
    });
    listener.set_nonblocking(true).unwrap();
    while listener.accept().is_ok() {}

    let job =
        project.task("t", "").job(&format!("-a oracle {}", namespace.flag())).spawn().unwrap();
    let mut held = Vec::new();
    wait_until("the webhook has been asked", || {
        held.extend(listener.accept());
        held.len() >= times
    });
    kubectl(&format!("delete validatingwebhookconfiguration {name}"), "").unwrap();
    let run = Run::finish(job);
    run.exits(0).ends(&["graded finished 1.0"]);
    namespace.wait_until_empty();
    run
}

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn a_creation_that_fails_slowly_is_named_and_retried() {
    with_unresponsive_webhook(&Namespace::new("unborn"), "CREATE", "pods", 5)
        .says("trying again")
        .says("failed calling webhook");
}

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn an_exec_that_is_refused_for_a_while_costs_no_try() {
    with_unresponsive_webhook(&Namespace::new("unreachable"), "CONNECT", "pods/exec", 2)
        .retries_nothing();
}

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn after_kill_9_pods_end_by_themselves_and_resume_loses_nothing() {
    let (project, namespace) = (Project::new(), Namespace::new("killed"));
    project.task("a", "").task("b", "").write("tasks/b/solution/solve.sh", WAITS);
    let mut job = project.job(&format!("-a oracle {}", namespace.flag())).spawn().unwrap();
    let orphan = namespace.wait_for_agent(&[]);
    wait_until("one trial is done", || project.path("results/job/a__1").exists());
    let finished = project.read("results/job/a__1/result.json");
    project.drydock(&format!("clean {}", namespace.flag())).exits(0).says("Removed 0 pods");
    job.kill().unwrap();
    job.wait().unwrap();
    let killed = Instant::now();
    wait_until("its pod has ended", || namespace.running().is_empty());
    assert!(killed.elapsed() < Duration::from_secs(120), "only a deadline ended it");
    project.drydock(&format!("doctor {}", namespace.flag())).says("of killed jobs");

    // The job knows its engine, registry and namespace.
    let mut resume = project.command("resume results/job --json");
    let resumed = resume.env_remove("DRYDOCK_ENV").env_remove("DRYDOCK_REGISTRY").spawn().unwrap();
    namespace.release(&namespace.wait_for_agent(&[&orphan]));
    Run::finish(resumed).exits(0).ends(&["graded finished 1.0"; 2]);
    assert_eq!(project.read("results/job/a__1/result.json"), finished);
    namespace.wait_until_empty();
}

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn an_agent_that_gets_its_pod_evicted_earns_no_retry() {
    let (project, namespace) = (Project::new(), Namespace::new("greedy"));
    project.task("t", "[environment]\nstorage_mb = 20");
    project.agent("a", "await environment.exec('head -c 50M /dev/zero > /app/big; sleep 600')");
    let run = project.run(&format!("-a a {}", namespace.flag()));
    run.exits(0).says("outgrew its storage").ends(&["sandbox_lost crashed null"]);
    assert_eq!(project.record("t__1")["retries"], 0);
    namespace.wait_until_empty();
}

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn an_image_that_the_node_cannot_pull_is_no_score() {
    let (project, namespace) = (Project::new(), Namespace::new("unpullable"));
    let image = vanishing_image();
    project.task("t", "").write("a/agent.toml", format!("command = ['true']\nimage = '{image}'"));
    let mut job = project.job(&format!("-a a {}", namespace.flag()));
    let run = Run::of(job.env_remove("DRYDOCK_NO_PULL"));
    run.exits(3).says("not found").ends(&["infra_error null null"]);
    assert_eq!(project.record("t__1")["retries"], 2);
    namespace.wait_until_empty();
}

/// Names an image whose registry, on loopback, has it by its tag but not by its digest.
fn vanishing_image() -> String {
    let config = json!({"architecture": "amd64", "os": "linux"}).to_string();
    let digest = format!("sha256:{:x}", Sha256::digest(&config));
    let kind = "application/vnd.oci.image.config.v1+json";
    let described = json!({"mediaType": kind, "digest": digest, "size": config.len()});
    let manifest = json!({"schemaVersion": 2, "config": described, "layers": []}).to_string();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let name = format!("{}/vanishing:1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            // A client that tries TLS first sends no whole line.
            let mut reader = BufReader::new(&stream);
            let is_tls = reader.fill_buf().is_ok_and(|bytes| bytes.first() == Some(&22));
            let lines = reader.lines().take(if is_tls { 0 } else { 99 }).map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let (status, body) = match head {
                _ if head.contains("/manifests/1 ") => (200, manifest.as_str()),
                _ if head.contains(&digest) => (200, config.as_str()),
                _ => (404, ""),
            };
            let headers = format!("Connection: close\r\nContent-Length: {}", body.len());
            drop(write!(stream, "HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{body}"));
        }
    });
    name
}
