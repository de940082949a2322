//! What the viewer refuses.

use std::fs::File;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::reports::fixture::plain;
use crate::support::http::{MAX_ANSWER_BYTES, Server};
use crate::support::{Project, stdout_of};

#[test]
fn it_answers_only_reads_by_loopback_names_from_its_own_page() {
    let project = Project::new();
    plain(&project, "results/job", &[&[1.0]]);
    let server = Server::start(&project, "");
    let own = format!("Host: {}", server.host);
    let (api, link) =
        ("GET /api/jobs HTTP/1.1", "Sec-Fetch-Site: cross-site\nSec-Fetch-Dest: document");
    for (request, status) in [
        (format!("{api}\nHost: LocalHost:9000"), 200),
        (format!("{api}\nHost: [::1]:9000"), 200),
        (format!("{api}\n{own}\nOrigin: {}\nSec-Fetch-Site: same-origin", server.url("")), 200),
        (format!("GET /jobs/job HTTP/1.1\n{own}\n{link}"), 200),
        (format!("{api}\nHost: rebound.example"), 403),
        (format!("{api}\nHost: localhost.rebound.example"), 403),
        (format!("{api}\nHost: 127.0.0.1.rebound.example:80"), 403),
        (format!("{api}\nHost: rebound.example@localhost"), 403),
        ("GET / HTTP/1.1\nHost: rebound.example".to_owned(), 403),
        ("GET /api/jobs HTTP/1.0".to_owned(), 403),
        (format!("GET http://rebound.example/api/jobs HTTP/1.1\n{own}"), 403),
        (format!("{api}\n{own}\nOrigin: http://other.example"), 403),
        (format!("{api}\n{own}\nOrigin: null"), 403),
        (format!("{api}\n{own}\nSec-Fetch-Site: same-site"), 403),
        (format!("{api}\n{own}\n{link}"), 403),
        (format!("POST /api/jobs HTTP/1.1\n{own}"), 405),
        (format!("DELETE /api/jobs/job HTTP/1.1\n{own}"), 405),
    ] {
        let answer = server.send(&request);
        assert_eq!(answer.status, status, "{request}");
        assert_eq!(answer.header("x-frame-options"), "DENY", "{request}");
    }
    project.drydock("view --listen 0.0.0.0:0").exits(2).says("only on loopback");
    project.drydock("view --listen nowhere").exits(2).says("write a port");
    project.drydock(&format!("view --listen {}", server.host)).exits(2).says("cannot listen on");
}

#[test]
fn no_path_link_or_pipe_leads_outside_the_folder() {
    let project = Project::new();
    plain(&project, "results/job", &[&[1.0], &[1.0]]);
    plain(&project, "results/piped", &[&[1.0]]);
    plain(&project, "outside", &[&[1.0], &[1.0], &[1.0]]);
    for file in ["t0__1/commands.jsonl", "t0__1/model-calls.jsonl", "t0__1/result.json"] {
        let file = format!("outside/{file}");
        project.write(&file, project.read(&file).replace("s3cret", "PRIVATE"));
    }
    project.write("outside/t0__1/verifier/test-stdout.txt", "PRIVATE").write("secret", "PRIVATE");
    project.write("results/job/t0__1/artifacts/own", "mine");
    for (link, target) in [
        ("linked", "outside"),
        ("job/t2__1", "outside/t0__1"),
        ("job/.running", "outside"),
        ("job/t0__1/artifacts/file", "secret"),
        ("job/t0__1/artifacts/folder", ""),
        ("job/t0__1/steps", "outside"),
        ("job/t1__1/commands.jsonl", "outside/t0__1/commands.jsonl"),
        ("job/t1__1/model-calls.jsonl", "outside/t0__1/model-calls.jsonl"),
        ("job/t1__1/result.json", "outside/t0__1/result.json"),
    ] {
        let link = project.path("results").join(link);
        drop(std::fs::remove_file(&link));
        symlink(project.path(target), link).unwrap();
    }
    for pipe in ["job/t0__1/artifacts/pipe", "job/t1__1/progress.jsonl", "piped/spending.txt"] {
        stdout_of(Command::new("mkfifo").arg(project.path("results").join(pipe)));
    }

    let server = Server::start(&project, "");
    let files = "job/trials/t0__1/files";
    assert_eq!(server.get(&format!("/api/jobs/{files}/artifacts/own")).text(), "mine");
    let absolute = project.path("secret").to_str().unwrap().replace(' ', "%20");
    for path in [
        format!("{files}/artifacts/file"),
        format!("{files}/artifacts/folder/secret"),
        format!("{files}/artifacts/pipe"),
        format!("{files}/../../../secret"),
        format!("{files}/%2e%2e/%2E%2E/%2e%2e/secret"),
        format!("{files}/..%2f..%2f..%2fsecret"),
        format!("{files}/{absolute}"),
        format!("{files}/artifacts/own%00"),
        "job/trials/t0__1%2f..%2f..%2f../files/secret".to_owned(),
        "job/trials/t2__1".to_owned(),
        "job/trials/t1__1/calls/1".to_owned(),
        "..%2foutside/trials/t0__1".to_owned(),
        "linked/trials/t0__1".to_owned(),
    ] {
        assert_eq!(server.get(&format!("/api/jobs/{path}")).status, 404, "{path}");
    }
    for path in
        ["", "/job", "/job/status", "/job/trials/t0__1", "/job/trials/t1__1", &format!("/{files}")]
    {
        let answer = server.json(&format!("/api/jobs{path}")).to_string();
        assert!(!answer.contains("PRIVATE") && !answer.contains("linked"), "{path}: {answer}");
    }
    let search = server.json("/api/jobs/job/search?phrase=private&scope=everything");
    assert_eq!(search["found"], serde_json::json!({}));
    assert!(server.get("/api/jobs/piped").text().contains("spending.txt is not a regular file"));
}

#[test]
fn a_file_s_type_goes_by_its_content_and_is_never_one_that_runs() {
    let project = Project::new();
    plain(&project, "results/job", &[&[1.0]]);
    let server = Server::start(&project, "");
    let (folder, url) =
        ("results/job/t0__1/artifacts", "/api/jobs/job/trials/t0__1/files/artifacts");
    for (name, content, kind) in [
        (
            "page.html",
            &b"<!doctype html><script>alert(1)</script>"[..],
            "text/plain; charset=utf-8",
        ),
        ("a.svg", b"<svg xmlns='http://www.w3.org/2000/svg'/>", "text/plain; charset=utf-8"),
        ("code.js", b"alert(1)", "text/plain; charset=utf-8"),
        ("picture.html", b"\x89PNG\r\n\x1a\n", "image/png"),
        ("not-a.png", b"%PDF-1.4\0", "application/octet-stream"),
    ] {
        project.write(&format!("{folder}/{name}"), content);
        let answer = server.get(&format!("{url}/{name}"));
        assert_eq!((answer.header("content-type"), &*answer.body), (kind, content));
        assert_eq!(answer.header("x-content-type-options"), "nosniff");
        assert_eq!(answer.header("content-security-policy"), "sandbox; default-src 'none'");
    }

    // A terabyte could not be sent unless it were streamed.
    File::create(project.path(folder).join("huge")).unwrap().set_len(1 << 40).unwrap();
    let answer = server.get(&format!("{url}/huge"));
    assert_eq!(answer.header("content-length"), (1_u64 << 40).to_string());
    assert!(answer.body.len() as u64 > MAX_ANSWER_BYTES / 2);
}
