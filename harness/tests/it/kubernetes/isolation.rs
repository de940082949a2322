//! What a pod can reach, and what of a trial the cluster gets to see.

use std::io::Write;
use std::net::TcpListener;

use serde_json::{Value, json};

use super::cluster::{Namespace, kubectl, variable};
use crate::support::model::Model;
use crate::support::{Project, Run, WAITS, engine, wait_until};

const LISTS_NETWORKS_AND_SECRETS: &str =
    "ls /sys/class/net; ls -d /var/run/secrets/* 2> /dev/null; true";

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn both_pods_have_only_loopback_and_show_the_cluster_nothing() {
    let (project, namespace, model) =
        (Project::new(), Namespace::new("sealed"), Model::calling(vec![]));
    let toml = "[environment]\ncpus = 0.5\nmemory_mb = 300\nenv = {OF_TASK = 'hush-task'}\n\
                [verifier]\nenv = {OF_TESTS = 'hush-tests'}";
    let body = format!(
        "import urllib.request as http
print(subprocess.getoutput({LISTS_NETWORKS_AND_SECRETS:?}), (await environment.exec({LISTS_NETWORKS_AND_SECRETS:?})).stdout)
call = json.dumps(dict(model='m', messages=[dict(role='user', content='hush-prompt')])).encode()
key = dict(Authorization='Bearer ' + os.environ['OPENAI_API_KEY'])
http.urlopen(http.Request(os.environ['OPENAI_BASE_URL'] + '/chat/completions', call, key))
await environment.exec('echo hush-output; echo hush-forged > /proc/1/fd/2; touch /app/done')"
    );
    project.task("t", toml).agent("a", &body);
    project.write(
        "tasks/t/tests/test.sh",
        format!("echo hush-test; {WAITS}; echo 1 > /logs/verifier/reward.txt"),
    );
    let flags = format!(
        "-a a --ae OF_AGENT=hush-agent --api-key-name KEY {} {}",
        model.flags(),
        namespace.flag()
    );
    // The pod of agent `a` is gone when the test looks. Agent `b` waits, so that its pod is seen too.
    project.agent("b", &format!("await environment.exec({WAITS:?})"));
    let mut seen = String::new();
    for flags in [flags.clone(), flags.replace("-a a", "-a b")] {
        let mut job = project.job(&flags).env("KEY", "hush-key").spawn().unwrap();
        namespace.wait_for_agent(&[]);
        seen += &json!(namespace.pods()).to_string();
        let logs = walkdir::WalkDir::new(variable("CLUSTER_POD_LOGS")).into_iter().flatten();
        let is_own = |log: &walkdir::DirEntry| {
            log.file_type().is_file() && log.path().to_str().unwrap().contains("/sealed_")
        };
        let sizes: Vec<_> =
            logs.filter(is_own).filter_map(|log| Some(log.metadata().ok()?.len())).collect();
        assert!(sizes.len() >= 2 && sizes.iter().all(|size| *size == 0), "{sizes:?}");
        // The tests wait in each copy that is graded too.
        wait_until("the job ends", || {
            namespace.running().iter().for_each(|pod| namespace.release(pod));
            job.try_wait().unwrap().is_some()
        });
        Run::finish(job).exits(0).ends(&["graded finished 1.0"]);
        if flags.contains("-a a") {
            assert_eq!(project.read("results/job/t__1/agent/agent.log").trim(), "lo lo");
        }
        namespace.wait_until_empty();
    }
    assert!(model.requests()[0].head.contains("hush-key"));
    assert!(seen.contains("300Mi") && !seen.contains("hush"), "{seen}");
}

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn the_task_and_the_flags_shape_the_pod() {
    let (project, namespace) = (Project::new(), Namespace::new("shaped"));
    project.task("t", "").drydock("run tasks -a nop --build-only").exits(0);
    let prebuilt = format!("{}/drydock-base", variable("DRYDOCK_REGISTRY"));
    let toml = format!(
        "[environment]\ndocker_image = '{prebuilt}'\ncpus = 0.5\nmemory_mb = 300\nstorage_mb = 700"
    );
    project.task("t", &toml).write("tasks/t/solution/solve.sh", WAITS);
    let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "plain"}, "handler": "runc"});
    kubectl("create -f -", &class.to_string()).unwrap();
    let flags = "--node-selector kubernetes.io/hostname=localhost --toleration pool=evals:NoSchedule \
                 --pull-secret login --runtime-class plain";
    let job = project.job(&format!("-a oracle {flags} {}", namespace.flag())).spawn().unwrap();
    let name = namespace.wait_for_agent(&[]);
    let Value::Object(pod) = namespace.pods().remove(0) else { unreachable!() };
    namespace.release(&name);
    Run::finish(job).exits(0).ends(&["graded finished 1.0"]);

    let (spec, main) = (&pod["spec"], &pod["spec"]["containers"][1]);
    let amounts = json!({"cpu": "500m", "memory": "300Mi", "ephemeral-storage": "700Mi"});
    assert_eq!(main["resources"], json!({"requests": amounts, "limits": amounts}));
    assert!(main["image"].as_str().unwrap().starts_with(&format!("{prebuilt}@sha256:")));
    assert_eq!(spec["nodeSelector"]["kubernetes.io/hostname"], "localhost");
    let taint =
        json!({"key": "pool", "operator": "Equal", "value": "evals", "effect": "NoSchedule"});
    assert_eq!(
        (&spec["tolerations"][0], &spec["imagePullSecrets"]),
        (&taint, &json!([{"name": "login"}]))
    );
    assert_eq!(
        (&spec["runtimeClassName"], &spec["activeDeadlineSeconds"]),
        (&json!("plain"), &json!(2 * 3600 + 600 + 7200))
    );
    assert_eq!(pod["metadata"]["labels"]["app.kubernetes.io/managed-by"], "drydock");
}

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn an_online_verifier_after_an_offline_agent_gets_a_proxy() {
    let (project, namespace) = (Project::new(), Namespace::new("online"));
    let listener = TcpListener::bind("0.0.0.0:0").unwrap();
    let (node, port) = (variable("CLUSTER_NODE_IP"), listener.local_addr().unwrap().port());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            drop(std::io::Read::read(&mut stream, &mut [0; 4096]));
            drop(stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nreached"));
        }
    });
    let fetch = |host: &str| {
        let get =
            format!("import urllib.request as r; print(r.urlopen('http://{host}:{port}').read())");
        format!("no_proxy= NO_PROXY= python3 -c \"{get}\" 2>&1 | tail -1\n")
    };
    let script = format!("ls /sys/class/net\n{}{}", fetch(&node), fetch("127.0.0.1"));
    project.task("t", "[environment]\nallow_internet = true");
    project
        .write("tasks/t/solution/solve.sh", &script)
        .write("tasks/t/tests/test.sh", script + "echo 1 > /logs/verifier/reward.txt");
    let reach = |flags: &str| {
        project.run(&format!("-a oracle {flags} {}", namespace.flag())).exits(0);
        ["agent/oracle.txt", "verifier/test-stdout.txt"].map(|log| {
            let log = project.read(&format!("results/job/t__1/{log}"));
            (log.contains("eth0"), log.matches("reached").count(), log.contains("403"))
        })
    };
    let (direct, none, by_proxy) = ((true, 1, false), (false, 0, false), (false, 1, true));
    // Tests with a network have the download cache's proxy too.
    assert_eq!(reach(""), [direct, (true, 1, true)]);
    assert_eq!(reach("--network no-network"), [none, by_proxy]);
    assert_eq!(reach("--verifier-network no-network"), [by_proxy, none]);
}

#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn a_pod_that_keeps_its_network_runs_nothing() {
    let (project, namespace) = (Project::new(), Namespace::new("leaky"));
    project.task("t", "");
    let registry = format!("{}/leaky", variable("DRYDOCK_REGISTRY"));
    let flags = format!("--registry {registry} {}", namespace.flag());
    let doctor = project.drydock(&format!("doctor {flags}"));
    let guest =
        doctor.stdout.split_whitespace().find(|word| word.contains("/drydock-guest@")).unwrap();
    let (host, path) = registry.split_once('/').unwrap();
    let tags = format!("http://{host}/v2/{path}/drydock-guest/tags/list");
    let tags =
        std::process::Command::new("curl").args(["--silent", &tags]).output().unwrap().stdout;
    let tags: Value = serde_json::from_slice(&tags).unwrap();
    let tag = format!("{registry}/drydock-guest:{}", tags["tags"][0].as_str().unwrap());

    // The guest's image is replaced by one whose link leaves the network alone.
    let recipe = format!(
        "FROM drydock-base\nCOPY --from={guest} /guest /real\nCOPY guest /\nRUN chmod +x /guest"
    );
    project
        .write("fake/Dockerfile", recipe)
        .write("fake/guest", "#!/bin/bash\nexec /real \"${@/offline/online}\"");
    engine(&["build", "--force-rm", "-t", &tag, project.path("fake").to_str().unwrap()]);
    engine(&["push", &tag]);
    let run = project.run(&format!("-a oracle {flags}"));
    run.exits(3).says("still has eth0").ends(&["infra_error null null"]);
    namespace.wait_until_empty();
}
