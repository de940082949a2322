//! Finding the engine, and where Docker and Podman differ.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{Project, Run, archive, engine};

/// Starts a relay to the engine. Returns its address, and a count of the connections made to it.
fn relay(project: &Project) -> (String, Arc<AtomicUsize>) {
    let said = project.drydock("doctor").stdout;
    let (_, rest) = said.split_once(" at unix://").expect(&said);
    let (real, _) = rest.split_once(" (").unwrap();
    let (real, path) = (real.to_owned(), project.path("relay.sock"));
    let (listener, connections) =
        (UnixListener::bind(&path).unwrap(), Arc::<AtomicUsize>::default());
    let counter = connections.clone();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            counter.fetch_add(1, Ordering::Relaxed);
            let server = UnixStream::connect(&real).unwrap();
            let back = (server.try_clone().unwrap(), client.try_clone().unwrap());
            for (mut from, mut to) in [(client, server), back] {
                thread::spawn(move || {
                    drop(io::copy(&mut from, &mut to));
                    drop(to.shutdown(std::net::Shutdown::Write));
                });
            }
        }
    });
    (format!("unix://{}", path.display()), connections)
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn a_job_goes_where_docker_host_or_else_the_context_points() {
    let project = Project::new();
    let (host, connections) = relay(&project);
    let point_context_at = |host: &str| {
        // The folder's name is the SHA-256 of "test".
        let folder = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";
        let meta = json!({"Name": "test", "Endpoints": {"docker": {"Host": host}}});
        project.write(&format!("docker/contexts/meta/{folder}/meta.json"), meta.to_string());
    };
    project.task("t", "").write("docker/config.json", r#"{"currentContext": "test"}"#);
    let nowhere = format!("unix://{}", project.path("no.sock").display());
    for (variable, context) in [(host.as_str(), &nowhere), ("", &host)] {
        point_context_at(context);
        let mut job = project.job("-a oracle");
        job.env("DOCKER_HOST", variable).env("DOCKER_CONFIG", project.path("docker"));
        Run::of(job.env_remove("DOCKER_CONTEXT")).exits(0).ends(&["graded finished 1.0"]);
        assert_ne!(connections.swap(0, Ordering::Relaxed), 0);
    }
}

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn an_image_of_another_architecture_gets_a_warning() {
    // Only its label is foreign, so that it runs without an emulator.
    let project = Project::new();
    let name = format!("drydock-test-foreign:{}", std::process::id());
    project.task("t", &format!("[environment]\ndocker_image = \"{name}\""));
    std::fs::remove_file(project.path("tasks/t/environment/Dockerfile")).unwrap();

    let layer = archive(&[("bin/sh", &std::fs::read("/bin/busybox").unwrap())]);
    let digest = format!("sha256:{:x}", Sha256::digest(&layer));
    let rootfs = json!({"type": "layers", "diff_ids": [digest]});
    let config = json!({"os": "linux", "architecture": "s390x", "config": {}, "rootfs": rootfs});
    let manifest = json!([{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [name]}]);
    let image = archive(&[
        ("layer.tar", &layer),
        ("config.json", config.to_string().as_bytes()),
        ("manifest.json", manifest.to_string().as_bytes()),
    ]);
    engine(&[
        "load",
        "--input",
        project.write("image.tar", image).path("image.tar").to_str().unwrap(),
    ]);
    let run = project.run("-a nop");
    engine(&["rmi", &name]);
    run.exits(0).says("the image of t is s390x").says("emulation is slow");
}

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn a_dockerfile_s_shell_is_obeyed() {
    let project = Project::new();
    let dockerfile =
        "FROM drydock-base\nSHELL [\"bash\", \"-c\"]\nRUN mkdir /app && touch /app/{done,x}\n";
    project.task("t", "").write("tasks/t/environment/Dockerfile", dockerfile);
    project.run("-a nop").exits(0).ends(&["graded finished 1.0"]);
}

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn an_entrypoint_is_offline_though_the_verifier_will_not_be() {
    let project = Project::new();
    let dockerfile = "FROM drydock-base\n\
        ENTRYPOINT [\"sh\", \"-c\", \"ls /sys/class/net > /tmp/seen; exec \\\"$@\\\"\", \"-\"]\n";
    project.task("t", "").write("tasks/t/environment/Dockerfile", dockerfile);
    project.write(
        "tasks/t/solution/solve.sh",
        "until [ -s /tmp/seen ]; do sleep 0.1; done; cat /tmp/seen",
    );
    // The second trial's container is started ahead.
    project.run("-a oracle --verifier-network public -k 2 -n 1").exits(0);
    for trial in ["t__1", "t__2"] {
        assert_eq!(project.read(&format!("results/job/{trial}/agent/oracle.txt")), "lo\n");
    }
}

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn clean_can_find_the_guest_s_volume_and_a_kept_image_has_no_owner() {
    let project = Project::new();
    project.task("t", "").run("-a nop --keep").exits(0);
    let kept = project.record("t__1")["kept_image"].take();
    let kept = kept.as_str().unwrap();
    let owner = "{{index .Config.Labels \"drydock.owner\"}}";
    let owner = engine(&["image", "inspect", "--format", owner, kept]);
    engine(&["rmi", kept]);
    assert_eq!(owner, "");
    assert!(
        engine(&["volume", "ls", "--quiet", "--filter", "label=drydock"])
            .contains("drydock-guest-")
    );
}

/// A real Podman shows these states only for a moment, and these containers are years old, so a
/// scripted engine stands in. The one with no owner is a user's own, of a kept image.
#[test]
fn an_old_container_is_swept_in_any_idle_state_unless_it_has_no_owner() {
    let project = Project::new();
    let listener = UnixListener::bind(project.path("engine.sock")).unwrap();
    let (removal, removed) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let request = head.first().map_or("", |line| line.split([' ', '?']).nth(1).unwrap());
            let container = |(state, owner)| json!({"Id": state, "State": state, "Created": 1, "Labels": {"drydock.owner": owner}});
            let foreign = ["stopped", "running", "configured"].map(|state| (state, "elsewhere/1"));
            let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
            let answer = match request.rsplit('/').next().unwrap() {
                "version" => json!({"ApiVersion": "1.41", "Arch": architecture}),
                "info" | "volumes" => json!({}),
                "networks" => json!([]),
                "json" => foreign.into_iter().chain([("exited", "")]).map(container).collect(),
                id => json!(removal.send(id.to_owned()).is_ok()),
            };
            drop(write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{answer}"));
        }
    });
    let host = format!("unix://{}", project.path("engine.sock").display());
    Run::of(project.command("clean").env("DOCKER_HOST", host)).exits(0).says("2 containers");
    assert_eq!(removed.try_iter().collect::<Vec<_>>(), ["stopped", "configured"]);
}

/// What only `scripts/test podman` runs.
mod podman {
    use super::*;

    #[test]
    #[ignore = "needs scripts/podman [podman]"]
    fn a_build_that_loses_a_layer_is_run_again() {
        // The race cannot be made to happen at will, so a wrapper gives its error to four builds.
        let wrapper = r#"#!/bin/sh
if [ "$3" = build ] && echo >>"$0.builds" && [ "$(wc -l <"$0.builds")" -le 4 ]; then
  echo 'Error: getting top layer info: layer not known' >&2
  exit 125
fi
PATH=${PATH#*:} exec podman "$@"
"#;
        let project = Project::new();
        let dockerfile = format!("FROM drydock-base\nWORKDIR /app\nENV ID={}\n", project.unique());
        project.task("t", "").write("tasks/t/environment/Dockerfile", dockerfile);
        let path = project.put_on_path("podman", wrapper);
        Run::of(project.job("-a oracle").env("PATH", path)).exits(0).ends(&["graded finished 1.0"]);
        assert!(project.read("bin/podman.builds").len() > 4);
    }

    #[test]
    #[ignore = "needs scripts/podman [podman]"]
    fn is_found_unprompted_and_builds_without_docker() {
        let doctor = Project::new().drydock("doctor");
        doctor.exits(0).says("engine      Podman").says("(Podman's socket)").says("with `podman`");
    }

    #[test]
    #[ignore = "needs scripts/podman [podman]"]
    fn refuses_a_multi_container_task_by_name() {
        let project = Project::new();
        let compose = "services:\n  main: {}\n  web: { image: drydock-base }\n";
        project.task("t", "").write("tasks/t/environment/docker-compose.yaml", compose);
        project.run("-a oracle").exits(2).says("Docker Compose is not supported on Podman");
    }
}
