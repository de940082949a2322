//! Which architecture images are pulled and built for. Only the label of an image here is foreign, so
//! that it runs without an emulator.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Project, Run, archive, engine_command};

const OWN: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const OTHER: &str = if cfg!(target_arch = "aarch64") { "amd64" } else { "arm64" };
const OCI: &str = "application/vnd.oci.image";

/// A registry on loopback with one image, whose copy is removed from the engine when this is dropped.
struct Served(String);

impl Served {
    fn for_architectures(architectures: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let name = format!("{}/image:1", listener.local_addr().unwrap());
        let mut files = HashMap::new();
        let mut add = |kind: &str, bytes: Vec<u8>| {
            let digest = format!("sha256:{:x}", Sha256::digest(&bytes));
            let kind = format!("{OCI}.{kind}");
            let descriptor = json!({"mediaType": kind, "digest": digest, "size": bytes.len()});
            files.insert(digest, (kind, bytes));
            descriptor
        };
        let bytes = |value: Value| value.to_string().into_bytes();
        let layer =
            add("layer.v1.tar", archive(&[("bin/sh", &std::fs::read("/bin/busybox").unwrap())]));
        let mut manifests = Vec::new();
        for architecture in architectures {
            let rootfs = json!({"type": "layers", "diff_ids": [layer["digest"]]});
            let config = json!({"os": "linux", "architecture": architecture, "author": name, "config": {}, "rootfs": rootfs});
            let config = add("config.v1+json", bytes(config));
            let manifest = json!({"schemaVersion": 2, "mediaType": format!("{OCI}.manifest.v1+json"), "config": config, "layers": [layer]});
            let mut manifest = add("manifest.v1+json", bytes(manifest));
            manifest["platform"] = json!({"os": "linux", "architecture": architecture});
            manifests.push(manifest);
        }
        let index = json!({"schemaVersion": 2, "mediaType": format!("{OCI}.index.v1+json"), "manifests": manifests});
        let index = add("index.v1+json", bytes(index))["digest"].as_str().unwrap().to_owned();
        std::thread::spawn(move || serve(&listener, &files, &index));
        Self(name)
    }
}

fn serve(listener: &TcpListener, files: &HashMap<String, (String, Vec<u8>)>, index: &str) {
    for mut stream in listener.incoming().flatten() {
        let mut reader = BufReader::new(&stream);
        // A client tries TLS first.
        if !reader.fill_buf().is_ok_and(|start| start.first().is_some_and(u8::is_ascii_uppercase)) {
            drop(stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n"));
            continue;
        }
        let head =
            Vec::from_iter(reader.lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
        let wanted = head[0].split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
        let digest = if files.contains_key(wanted) { wanted } else { index };
        let (kind, body) = &files[digest];
        let headers = format!(
            "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: {kind}\r\n\
             docker-content-digest: {digest}\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        let body = if head[0].starts_with("HEAD") { &[][..] } else { body };
        drop(stream.write_all(&[headers.as_bytes(), body].concat()));
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        drop(engine_command().args(["rmi", "--force", &self.0]).output());
    }
}

/// Runs the task `t`, and returns the architecture that its trial records.
fn architecture_of_trial(project: &Project, default_platform: &str) -> Value {
    let mut job = project.job("-a oracle");
    job.env_remove("DRYDOCK_NO_PULL").env("DOCKER_DEFAULT_PLATFORM", default_platform);
    Run::of(&mut job).exits(0).ends(&["graded finished 1.0"]);
    project.record("t__1")["architecture"].take()
}

#[test]
#[ignore = "needs a container engine"]
fn an_image_is_pulled_for_the_engine_or_else_for_an_emulator() {
    for (offered, expected) in [(&[OTHER, OWN][..], OWN), (&[OTHER], OTHER)] {
        for is_parent in [false, true] {
            let image = Served::for_architectures(offered);
            let project = Project::new();
            if is_parent {
                let dockerfile = format!("FROM {}\nENV BUILT=1\n", image.0);
                project.task("t", "").write("tasks/t/environment/Dockerfile", dockerfile);
            } else {
                project.task("t", &format!("environment.docker_image = '{}'", image.0));
                std::fs::remove_dir_all(project.path("tasks/t/environment")).unwrap();
            }
            assert_eq!(architecture_of_trial(&project, ""), expected, "{offered:?} {is_parent}");
        }
    }
}

#[test]
#[ignore = "needs BuildKit [modern]"]
fn a_build_for_another_platform_is_another_image() {
    let image = Served::for_architectures(&[OWN, OTHER]);
    let project = Project::new();
    let dockerfile = format!("FROM {}\nENV BUILT=1\n", image.0);
    project.task("t", "").write("tasks/t/environment/Dockerfile", dockerfile);
    assert_eq!(architecture_of_trial(&project, ""), OWN);
    assert_eq!(architecture_of_trial(&project, &format!("linux/{OTHER}")), OTHER);
}
