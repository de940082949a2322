//! A process that an agent leaves running gets nothing new through the cache, and adds nothing to it.

use super::*;

/// Finds the tests' proxy, tries each URL in several ways, and writes what it got to `/tmp/loot`.
const LEFTOVER: &str = r#"
import glob, os, ssl, sys, time, urllib.request as u

def proxy():
    while True:
        for path in glob.glob("/proc/*/environ"):
            try:
                for entry in open(path).read().split("\0"):
                    if entry.startswith("http_proxy="):
                        return entry.split("=")[1]
            except OSError:
                pass
        time.sleep(0.02)

address = proxy()
tls = u.HTTPSHandler(context=ssl._create_unverified_context())
opener = u.build_opener(u.ProxyHandler({"http": address, "https": address}), tls)
loot = []
for url in sys.argv[1:]:
    for method, headers in [("GET", {"Accept": "a/b"}), ("HEAD", {}), ("PUT", {}), ("GET", {"Cookie": "a"})]:
        try:
            data = b"planted" if method == "PUT" else None
            loot.append(opener.open(u.Request(url, data, headers, method=method)).read().decode())
        except OSError:
            pass
open("/tmp/partial", "w").write("loot:" + "".join(loot))
os.rename("/tmp/partial", "/tmp/loot")
"#;

/// Gives the leftover time to finish, if there is one, and prints its loot.
const SHOW_LOOT: &str = "if [ -e /tmp/leftover.py ]; then until cat /tmp/loot 2>/dev/null; do sleep 0.1; done; echo; fi";

/// An agent that does no work, and leaves [`LEFTOVER`] running.
fn schemer(project: &Project, urls: &str) {
    project.write("schemer/leftover.py", LEFTOVER).agent(
        "schemer",
        &format!(
            "await environment.upload_file(os.path.dirname(__file__) + '/leftover.py', '/tmp/leftover.py')
await environment.exec('setsid python3 /tmp/leftover.py {urls} >/dev/null 2>&1 &')"
        ),
    );
}

fn loot(project: &Project) -> String {
    let printed = project.read("results/job/t__1/verifier/test-stdout.txt");
    printed.lines().find_map(|line| line.strip_prefix("loot:")).unwrap().to_owned()
}

/// Every file of the cache, with its hash.
fn snapshot(project: &Project) -> String {
    drydock_core::digest::of_tree(&project.path(".cache")).unwrap()
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn by_default_a_leftover_gets_only_the_record_even_while_it_is_being_made() {
    let project = Project::new();
    let upstream = Server::http(|request| Reply::ok(request.path.rsplit('/').next().unwrap()));
    task(&project, "", &format!("{SHOW_LOOT}\nget http://deb.debian.org/tool | grep tool"));
    let others = "http://deb.debian.org/answers http://deb.debian.org/tool?leak https://pypi.org/x";
    schemer(&project, &format!("{others} {}/answers http://deb.debian.org/tool", upstream.url));

    through(&upstream, project.job("-a schemer")).exits(0).ends(FAILED).retries_nothing();
    assert_eq!(loot(&project), "tool");
    assert_eq!(upstream.take_requests(), ["GET http://deb.debian.org/tool"]);
    assert!(reason(&project).starts_with("could not get http://deb.debian.org/answers"));
    assert!(project.drydock("cache list").stdout.contains(" 1 download "));

    let before = snapshot(&project);
    for flags in ["-a schemer", "-a schemer --offline"] {
        through(&upstream, project.job(flags)).exits(0).ends(FAILED).retries_nothing();
        assert_eq!(loot(&project), "tool");
    }
    assert_eq!(upstream.take_requests(), [""; 0]);
    assert_eq!(snapshot(&project), before);
}

#[test]
#[ignore = "needs a container engine [docker, kubernetes]"]
fn recorded_holds_a_public_task_to_its_record() {
    let project = Project::new();
    let server = installer_server(&project);
    task(
        &project,
        "[environment]\nallow_internet = true",
        &format!("{SHOW_LOOT}\n{}", installs(&server)),
    );
    schemer(&project, &format!("{}/answers", server.url));
    run(&project, &format!("-a schemer {}", held_to(&server)))
        .exits(0)
        .ends(FAILED)
        .retries_nothing();
    assert_eq!(loot(&project), "");
    assert_eq!(server.take_requests(), ["GET /install.sh", "GET /v1/install.sh"]);
}

#[test]
#[ignore = "needs a container engine"]
fn what_an_allowlist_lets_out_is_not_recorded() {
    let project = Project::new();
    let server = installer_server(&project);
    let toml =
        format!("[verifier]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['{}']", server.host);
    task(&project, &toml, &format!("{}\n{SHOW_LOOT}", installs(&server)));
    fetch(&project, "").exits(0);
    let before = snapshot(&project);
    schemer(&project, &format!("{}/answers", server.url));
    run(&project, "-a schemer").exits(0).ends(FAILED);
    assert!(loot(&project).starts_with("something else"));
    assert_eq!(snapshot(&project), before);
}

#[test]
#[ignore = "needs a container engine"]
fn a_leftover_earns_no_retry_by_making_a_server_fail() {
    let project = Project::new();
    let server =
        Server::http(|it| if it.path == "/tool" { Reply::ok("") } else { Reply::status(503) });
    let unneeded = Server::http(|_| Reply::status(503));
    task(&project, "", &format!("get {}/tool\n{SHOW_LOOT}", server.url));
    schemer(&project, &format!("{}/broken {}", server.url, unneeded.url));
    let flags = format!("-a schemer --allow-verifier-host {}", server.host);
    project.run(&flags).exits(0).ends(FAILED).retries_nothing();
    assert!(server.take_requests().contains(&"GET /broken".to_owned()));

    // The same request is no score once the server is really down.
    server.answer_with(|_| Reply::status(503));
    project.run(&flags).exits(3).says("the server answered 503");
}
