//! Unchanged tests get their downloads, and all else that they do keeps working.

use std::io::Write;
use std::process::Stdio;
use std::sync::Mutex;

use drydock_core::digest;

use super::*;
use crate::support::stdout_of;

#[test]
#[ignore = "needs a container engine and this machine's package sources"]
fn apt_pip_and_uvx_work_with_only_loopback_and_then_offline() {
    let project = Project::new();
    let commands = "test \"$(ls /sys/class/net)\" = lo
        apt-get update
        apt-get install -y --no-install-recommends curl wget
        curl -fsSL https://pypi.org/simple/six/ | grep six-1.16.0
        wget -qO- https://pypi.org/simple/six/ | grep six-1.16.0
        pip install --break-system-packages uv
        uvx --with pytest-json-ctrf==0.3.5 pytest==8.4.1 --version";
    task(&project, "", commands);
    project.run("-a oracle").exits(0).ends(PASSED);
    project.run("-a nop").exits(0).ends(FAILED);
    assert!(project.read("results/job/t__1/verifier/test-stdout.txt").contains("pytest 8.4.1"));

    let proxy = Server::http(|_| Reply::status(500));
    solver(&project);
    through(&proxy, project.job("-a solver --offline")).exits(0).ends(PASSED);
    through(&proxy, project.job("-a nop --offline")).exits(0).ends(FAILED);
    assert_eq!(proxy.take_requests(), [""; 0]);
    assert!(logged(&project).iter().all(|line| line["outcome"] == "cached"));
}

#[test]
#[ignore = "needs a container engine [docker, podman, kubernetes]"]
fn an_installer_behind_a_redirect_is_fetched_once_and_pinned() {
    let project = Project::new();
    let server = installer_server(&project);
    task(
        &project,
        "",
        &format!("test \"$(ls /sys/class/net | grep -c eth)\" = 0\n{}", installs(&server)),
    );
    let named = format!("--allow-verifier-host {}", server.host);
    fetch(&project, &named).exits(0).says("t is ready: 2 downloads");
    assert_eq!(server.take_requests(), ["GET /install.sh", "GET /v1/install.sh"]);

    server.answer_with(|_| Reply::ok("echo two > /tmp/tool"));
    run(&project, &format!("-a nop {named}")).exits(0).ends(FAILED);
    run(&project, &format!("-a oracle {named}")).exits(0).ends(PASSED);
    // A copy of the cache is all that another machine needs.
    stdout_of(Command::new("cp").arg("-r").args([project.path(".cache"), project.path("copy")]));
    std::fs::remove_dir_all(project.path(".cache")).unwrap();
    Run::of(project.job("-a oracle --offline").env("XDG_CACHE_HOME", project.path("copy")))
        .exits(0)
        .ends(PASSED);
    assert_eq!(server.take_requests(), [""; 0]);

    let script = &logged(&project)[1];
    assert_eq!(script["url"], format!("{}/v1/install.sh", server.url));
    assert_eq!(script["sha256"], digest::of_bytes("echo one > /tmp/tool"));
    assert_eq!(project.record("t__1")["downloads"]["cached"], 2);
}

#[test]
#[ignore = "needs a container engine"]
fn git_clones_over_https_at_the_recorded_commit() {
    let project = Project::new();
    project.write("repository/file", "one");
    let repository = project.path("repository");
    let commit =
        "git init -q && git add . && git -c user.name=a -c user.email=a@a.test commit -qm a";
    stdout_of(Command::new("sh").args(["-c", commit]).current_dir(&repository));
    let server = Server::https(&project, move |request| {
        let is_listing = request.method == "GET";
        let mut git = Command::new("git");
        git.args(["upload-pack", "--stateless-rpc"]).args(is_listing.then_some("--advertise-refs"));
        git.arg(&repository).env("GIT_PROTOCOL", "version=2");
        let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        git.stdin.take().unwrap().write_all(&request.body).unwrap();
        let kind = if is_listing { "advertisement" } else { "result" };
        Reply::ok(git.wait_with_output().unwrap().stdout)
            .with("Content-Type", &format!("application/x-git-upload-pack-{kind}"))
    });
    task(&project, "", &format!("git clone {}/r.git /tmp/r\ngrep one /tmp/r/file", server.url));
    solver(&project);
    run(&project, &format!("-a solver {}", held_to(&server))).exits(0).ends(PASSED);
    server.answer_with(|_| Reply::status(500));
    run(&project, "-a solver --offline").exits(0).ends(PASSED);
}

#[test]
#[ignore = "needs a container engine"]
fn a_download_that_nothing_foretold_is_recorded_when_it_is_first_asked_for() {
    let project = Project::new();
    let upstream = Server::http(|_| Reply::ok("one"));
    // Only tests that find the work done get as far as the download.
    task(&project, "", "test -e /app/done\nget http://deb.debian.org/tool | grep one");
    solver(&project);
    let job = through(&upstream, project.job("-a solver -k 4 -n 4"));
    job.exits(0).retries_nothing().says("recording the downloads of t, with oracle");
    assert_eq!(job.json()["score"], 1.0);
    assert_eq!(upstream.take_requests(), ["GET http://deb.debian.org/tool"]);
}

#[test]
#[ignore = "needs a container engine"]
fn the_user_s_own_index_stands_in_for_the_public_one() {
    let project = Project::new();
    let mirror = Server::http(|request| match &*request.path {
        _ if !request.headers.contains("authorization: basic") => Reply::status(401),
        "/team/simple/tool/" => Reply::ok("../../files/tool.whl"),
        "/team/files/tool.whl" => Reply::ok("one"),
        _ => Reply::status(404),
    });
    let follow = "from urllib.request import urlopen; from urllib.parse import urljoin
page = urlopen('https://pypi.org/simple/tool/')
print(urlopen(urljoin(page.url, page.read().decode())).read())";
    task(&project, "", &format!("# pip install\npython3 -c \"{follow}\" | grep one"));
    let index = format!("{}/team/simple", mirror.url.replace("//", "//me:mirror-password@"));
    Run::of(project.job("-a oracle").env("PIP_INDEX_URL", index)).exits(0).ends(PASSED);
    project.run("-a oracle --offline").exits(0).ends(PASSED);
    let mut search = Command::new("grep");
    search.args(["-r", "mirror-password", ".cache", "results"]).current_dir(project.path(""));
    assert_eq!(search.status().unwrap().code(), Some(1));
}

#[test]
#[ignore = "needs a container engine"]
fn a_client_that_trusts_only_its_own_certificate_gets_a_tunnel() {
    let project = Project::new();
    let server = installer_server(&project);
    let pinned = format!(
        "python3 -c \"import ssl, urllib.request as u; \
         u.urlopen('{}', context=ssl.create_default_context(cafile='/tests/server.pem'))\"",
        server.url
    );
    task(&project, "", &pinned).write("tasks/t/tests/server.pem", project.read("server.pem"));
    solver(&project);
    let flags = format!("-a solver --allow-verifier-host {}", server.host);
    run(&project, &flags).exits(0).ends(PASSED).retries_nothing();
    // The same holds if this machine does not trust the server either.
    project.drydock("cache prune --all").exits(0);
    project.run(&flags).exits(0).ends(PASSED).retries_nothing();
}

#[test]
#[ignore = "needs a container engine [docker, podman, kubernetes]"]
fn tests_reach_the_agent_s_server_by_every_name() {
    let project = Project::new();
    let commands = "echo '127.0.0.1 added.example' >> /etc/hosts
        for host in localhost 0.0.0.0 127.0.0.3 app.example added.example; do
          get http://$host:8000/done
        done";
    task(&project, "", commands).write(
        "tasks/t/solution/solve.sh",
        "touch /app/done; echo '127.0.0.1 app.example' >> /etc/hosts
         setsid python3 -m http.server 8000 >/dev/null 2>&1 &
         until echo > /dev/tcp/127.0.0.1/8000; do sleep 0.1; done 2>/dev/null",
    );
    for flags in ["", "--verifier-network public"] {
        project.run(&format!("-a oracle {flags}")).exits(0).ends(PASSED);
        project.run(&format!("-a nop {flags}")).exits(0).ends(FAILED).retries_nothing();
    }
}

#[test]
#[ignore = "needs a container engine"]
fn a_service_that_the_agent_changes_is_not_pinned() {
    let project = Project::new();
    let state = Mutex::new(Vec::new());
    let server = Server::http(move |request| match &*request.method {
        "POST" => Reply::ok(std::mem::replace(&mut *state.lock().unwrap(), request.body.clone())),
        _ => Reply::ok(state.lock().unwrap().clone()),
    });
    let toml =
        format!("[environment]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['{}']", server.host);
    task(&project, &toml, &format!("get {} | grep right", server.url));
    for (answer, expected) in [("right", PASSED), ("wrong", FAILED)] {
        let post = format!("import urllib.request as u; u.urlopen('{}', b'{answer}')", server.url);
        project.agent(
            "poster",
            &format!(r#"await environment.exec("touch /app/done; python3 -c \"{post}\"")"#),
        );
        project.run("-a poster").exits(0).ends(expected);
    }
}

#[test]
#[ignore = "needs a container engine"]
fn plain_http_inside_a_tunnel_is_recorded_too() {
    let project = Project::new();
    let upstream = Server::http(|_| Reply::ok("one"));
    let as_npm_does = "import http.client, os
tunnel = http.client.HTTPConnection(os.environ['http_proxy'].removeprefix('http://'))
tunnel.set_tunnel('deb.debian.org', 80)
tunnel.request('GET', '/tool')
print(tunnel.getresponse().read())";
    task(&project, "", &format!("python3 -c \"{as_npm_does}\" | grep one"));
    through(&upstream, project.job("-a oracle")).exits(0).ends(PASSED);
    project.run("-a oracle --offline").exits(0).ends(PASSED);
    assert_eq!(upstream.take_requests(), ["GET http://deb.debian.org/tool"]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_miss_that_may_go_out_does_not_wait_and_later_trials_get_the_record() {
    let project = Project::new();
    let upstream = Server::http(|_| Reply::ok("one"));
    task(
        &project,
        "[verifier]\nnetwork_mode = 'public'",
        "test -e /app/done\nget http://deb.debian.org/tool",
    );
    solver(&project);
    for outcome in ["forwarded", "cached"] {
        through(&upstream, project.job("-a solver")).exits(0).ends(PASSED);
        assert_eq!(logged(&project)[0]["outcome"], outcome);
    }
}

#[test]
#[ignore = "needs a container engine"]
fn the_cache_is_trusted_in_an_image_that_gets_its_certificates_only_from_the_tests() {
    let project = Project::new();
    let server = installer_server(&project);
    let installs = installs(&server);
    task(&project, "", &format!("{installs}\nupdate-ca-certificates\nrm /tmp/tool\n{installs}"))
        .write(
            "tasks/t/environment/Dockerfile",
            "FROM drydock-base\nRUN rm /etc/ssl/certs/ca-certificates.crt\n",
        );
    run(&project, &format!("-a oracle {}", held_to(&server)))
        .exits(0)
        .ends(PASSED)
        .retries_nothing();
}
