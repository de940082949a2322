//! `job.yaml` and `serve.yaml`, which run drydock itself in a pod that has no Docker.

use std::process::Command;

use serde_json::{Value, json};

use super::cluster::{kubectl, variable};
use crate::python_projects::index::Release;
use crate::support::{Project, Run, engine, stdout_of, wait_until};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const PORT: u16 = 7374;
const SERVER_POD: &str = "-l app.kubernetes.io/name=drydock-server";

/// This is one test because the image of drydock takes long to build, push and pull.
#[test]
#[ignore = "needs scripts/cluster [kubernetes]"]
fn the_shipped_job_and_server_score_challenges_with_no_docker() {
    let project = Project::new();
    write_job_s_challenge(&project);
    push_drydock();
    apply("job.yaml", "drydock-work", &project);

    check_server();

    let status =
        |field| kubectl(&format!("get job drydock -o jsonpath={{.status.{field}}}"), "").unwrap();
    wait_until("the job's pod ends", || status("succeeded") == "1" || !status("failed").is_empty());
    assert_eq!(status("succeeded"), "1", "{:?}", kubectl("logs job/drydock", ""));
    let report = project.drydock("report results/final --format json");
    assert_eq!(report.exits(0).json()["leaderboard"][0]["score"], 1.0);
}

/// Also pushes the images of its tasks.
fn write_job_s_challenge(project: &Project) {
    project.task("t", "").agent("challenge/in/one", "await environment.exec('touch /app/done')");
    let rules = "name = 'cup'\ntasks = ['../tasks']\nsubmissions = 'in'\nattack = false";
    project.write("challenge/challenge.toml", rules);
    // One task's image has never been pushed.
    let local = format!("{}/only-here", variable("DRYDOCK_REGISTRY"));
    project.task("u", &format!("[environment]\ndocker_image = '{local}'"));
    std::fs::remove_dir_all(project.path("tasks/u/environment")).unwrap();
    engine(&["tag", "drydock-base", &local]);
    let built = project.drydock("batch challenge/challenge.toml --build-only");
    engine(&["rmi", &local]);
    built.exits(0);
    assert!(!project.path("results").exists());
}

/// Follows docs/hosting.md. The task is one of the job's, so its image is in the registry.
fn check_server() {
    let (project, volume) = (Project::new(), Project::new());
    // The pod's pip takes its packages from the volume.
    let wheel = Release::wheel("needed", "1", "WORD = 'done'", "");
    volume.write(&format!("wheels/{}", wheel.file), &wheel.content);
    let pip = "--from-literal PIP_NO_INDEX=1 --from-literal PIP_FIND_LINKS=/work/wheels";
    kubectl(&format!("create secret generic drydock-keys {pip}"), "").unwrap();
    apply("serve.yaml", "drydock-server", &volume);
    let rules = "name = 'cup'\ntasks = ['tasks']\nsubmissions = 'submissions'\nattack = false";
    project.task("t", "").write("challenge.toml", rules).write("submissions/.gitkeep", "");
    wait_until("the pod waits for its files", || {
        kubectl("exec deploy/drydock -c files -- true", "").is_ok()
    });
    let unpack = "mkdir new && tar -xzC new && mv -T new challenge";
    shell(
        &project,
        &format!("tar -cz . | kubectl exec -i deploy/drydock -c files -- sh -c '{unpack}'"),
    );
    wait_for_server();
    let token = kubectl("exec deploy/drydock -- drydock team add challenge.toml ada", "").unwrap();

    // The agent solves the task only if neither its own pod nor the task's has a way to the server.
    let address =
        kubectl(&format!("get pod {SERVER_POD} -o jsonpath={{..status.podIP}}"), "").unwrap();
    let connect = format!(
        "python3 -c \"import errno, socket; \
         print(errno.errorcode.get(socket.socket().connect_ex(('{address}', {PORT})), 'reached'))\""
    );
    assert_eq!(shell(&project, &connect), "reached");
    let body = format!(
        "said = [subprocess.getoutput({connect:?}), (await environment.exec({connect:?})).stdout.strip()]
assert said == ['ENETUNREACH'] * 2, said
import needed
await environment.exec('touch /app/' + needed.WORD)"
    );
    project.agent("agent", &body).write("agent/requirements.txt", "needed");
    let send = |agent: &str| {
        let arguments = format!("submit {agent} --server http://127.0.0.1:{PORT} --wait --json");
        Run::of(project.command(&arguments).env("DRYDOCK_TOKEN", &token))
    };
    project.entry_with_image("built", "FROM drydock-base", "true");
    send("entries/built").exits(1).says("this server builds no images");
    let submit = || send("agent").exits(0).json();
    let entry = submit();
    assert_eq!((&entry["status"], &entry["score"]), (&json!("scored"), &json!(1.0)));

    // Nothing here routes to a Service or enforces a policy, so only their selectors can be checked.
    let slices = "get endpointslices -l kubernetes.io/service-name=drydock -o";
    let endpoint =
        kubectl(&format!("{slices} jsonpath={{..addresses[0]}}:{{..port}}"), "").unwrap();
    assert_eq!(endpoint, format!("{address}:{PORT}"));
    assert_eq!(
        kubectl("get networkpolicy drydock-server -o jsonpath={.spec.podSelector.matchLabels}", ""),
        kubectl("get service drydock -o jsonpath={.spec.selector}", "")
    );

    let kept = "cd challenge && cat challenge.ledger/ledger.jsonl results/*/t__*/result.json";
    let before = shell(&volume, kept);
    kubectl(&format!("delete pod {SERVER_POD}"), "").unwrap();
    wait_for_server();
    wait_until("its first batch is over", || {
        let health = shell(&project, &format!("curl --silent http://127.0.0.1:{PORT}/healthz"));
        serde_json::from_str::<Value>(&health).unwrap()["scoring"] == "idle"
    });
    assert_eq!(submit(), entry);
    assert_eq!(shell(&volume, kept), before);

    let backup =
        format!("kubectl exec -i deploy/drydock -- sh -s . < '{REPOSITORY}/deploy/backup'");
    shell(&project, &format!("mkdir challenge && {backup} | tar -xzC challenge"));
    assert_eq!(shell(&project, kept), before);
}

fn wait_for_server() {
    wait_until("the server is ready", || {
        let query = format!("get pod {SERVER_POD} -o jsonpath={{..containerStatuses[0]}}");
        let status: Value = serde_json::from_str(&kubectl(&query, "").unwrap()).unwrap_or_default();
        let restarts = status["restartCount"].as_u64().unwrap_or(0);
        assert_eq!(restarts, 0, "{:?}", kubectl("logs deploy/drydock", ""));
        status["ready"] == true
    });
}

fn image_of_drydock() -> String {
    format!("{}/drydock:test", variable("DRYDOCK_REGISTRY"))
}

fn push_drydock() {
    let context = Project::new();
    std::fs::copy(env!("CARGO_BIN_EXE_drydock"), context.path("drydock")).unwrap();
    let recipe = format!("{REPOSITORY}/deploy/kubernetes/Dockerfile");
    engine(&[
        "build",
        "-t",
        &image_of_drydock(),
        "-f",
        &recipe,
        context.path("").to_str().unwrap(),
    ]);
    engine(&["push", &image_of_drydock()]);
}

/// Applies a shipped manifest, with `volume` as the volume of its `claim`.
fn apply(manifest: &str, claim: &str, volume: &Project) {
    // Kubernetes changes the modes of a real volume like this when a pod has an `fsGroup`.
    shell(volume, "chown -R 65532 . && chmod -R g+rws .");
    let spec = json!({
        "capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": volume.path("")},
        "claimRef": {"namespace": "drydock", "name": claim},
    });
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": claim}, "spec": spec});
    kubectl("create -f -", &format!("{volume}\n")).unwrap();

    let shipped = std::fs::read_to_string(format!("{REPOSITORY}/deploy/kubernetes/{manifest}"));
    // The registry is on the node's loopback, so the pod needs the node's network.
    let account = "serviceAccountName: drydock";
    let filled_in = shipped
        .unwrap()
        .replace("registry.example/team/drydock:0.1.0", &image_of_drydock())
        .replace("registry.example/team", &variable("DRYDOCK_REGISTRY"))
        .replace(account, &format!("{account}\n      hostNetwork: true"));
    kubectl("create -f -", &filled_in).unwrap();
}

/// Runs a command line in the folder of `project`, as the cluster's administrator.
#[track_caller]
fn shell(project: &Project, line: &str) -> String {
    let mut bash = Command::new("bash");
    bash.args(["-o", "pipefail", "-c", line]).current_dir(project.path(""));
    stdout_of(bash.env("KUBECONFIG", variable("CLUSTER_ADMIN_KUBECONFIG")))
}
