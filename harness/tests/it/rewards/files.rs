//! The files that a verifier finds: the image's `/tests`, the agent's logs, and artifacts.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::SEPARATE;
use crate::support::Project;

/// A test script that passes if each of `commands` succeeds.
fn passes_if(commands: &str) -> String {
    let reward = "> /logs/verifier/reward.txt";
    format!("#!/bin/bash\necho 0 {reward}\nset -ex\n{commands}\necho 1 {reward}\n")
}

#[test]
#[ignore = "needs a container engine"]
fn the_image_s_tests_are_as_it_made_them_whatever_the_agent_did() {
    let project = Project::new();
    let describe = "cd /tests; find . -mindepth 1 ! -name test.sh -printf '%p %y %m %l\\n' | sort; cat a/x b/x";
    let image = format!(
        "FROM drydock-base\nRUN mkdir -p /tests/a /tests/b/empty && cd /tests && echo a > a/x && \
         echo b > b/x && chmod 600 a/x && ln -s /etc/passwd link && ({describe}) > /expected\n"
    );
    let tricks = [
        "true",
        "cp -p a/x /tmp; echo b > a/x; touch -r /tmp/x a/x; touch conftest.py b/empty/new",
        "mv a c; mv b a; mv c b; ln -sf /etc/group link",
        "rm -r a; ln -s b a; chmod 777 b; ln b/x /tmp/x; echo more >> /tmp/x",
        "mv /tests /tmp/moved; ln -s /tmp/moved /tests; touch /tests/new",
    ];
    for (number, trick) in tricks.iter().enumerate() {
        let file = |path| format!("tasks/t{number}/{path}");
        // A hook may run the agent's code.
        let hook =
            if number == 0 { "[[verifier.collect]]\ncommand = \"touch /tests/new\"" } else { "" };
        project.task(&format!("t{number}"), hook).write(&file("environment/Dockerfile"), &image);
        project.write(&file("solution/solve.sh"), format!("set -e; cd /tests; {trick}"));
        project
            .write(&file("tests/test.sh"), passes_if(&format!("({describe}) | diff - /expected")));
    }
    project.run("-a oracle").exits(0).ends(&tricks.map(|_| "graded finished 1.0"));
}

#[test]
#[ignore = "needs a container engine"]
fn the_tests_get_the_agent_s_logs_but_not_through_its_links() {
    let project = Project::new();
    let tests = "grep -q 'ln -s' /logs/agent/trajectory.json; grep -q said /logs/agent/agent.log
        [ ! -e /opt/planted ]; [ ! -e /opt/file ]; echo kept; rm -r /logs/verifier/*";
    project.task("t", "").write("tasks/t/tests/test.sh", passes_if(tests));
    project.agent(
        "a",
        r#"
        print("said")
        os.mkdir("/logs/agent/folder")
        for name in ["folder/planted", "file"]:
            open(f"/logs/agent/{name}", "w").write("x")
        await environment.exec("ln -s /opt /logs/agent/folder; ln -s /opt/file /logs/agent/file")
        "#,
    );
    project.run("-a a").exits(0).ends(&["graded finished 1.0"]);
    assert!(project.read("results/job/t__1/verifier/test-stdout.txt").contains("\nkept\n"));
}

#[test]
#[ignore = "needs a container engine"]
fn artifacts_are_plain_on_the_host_and_as_they_were_in_the_verifier() {
    let project = Project::new();
    let describe = "find /app /opt/link -mindepth 1 -printf '%p %y %m %l %T@\\n' | grep -v ' l ' | sort; \
                    readlink /app/bin/* /opt/link";
    let solution = format!(
        "set -e; cd /app; mkdir -m 700 .ssh bin; echo key > .ssh/key; chmod 400 .ssh/key
        ln -s $(command -v python3) bin/python; ln -s /app/bin/python bin/absolute
        ln -s ../../app/bin/python bin/around; ln -s /usr/share bin/share; ln -s /dev/null bin/null
        ln -s /etc/passwd /opt/link; ({describe}) > /logs/artifacts/expected"
    );
    let tests = format!(
        "({describe}) | diff - /logs/artifacts/expected; cat /app/.ssh/key; /app/bin/around -V"
    );
    let toml = SEPARATE.replace("\"/app\"", "\"/app/.ssh\", \"/app\", \"/app/bin\", \"/opt/link\"");
    for (name, user) in [("root", "root"), ("unprivileged", "nobody")] {
        project.task(name, &format!("{toml}\nuser = \"{user}\""));
        project.write(&format!("tasks/{name}/solution/solve.sh"), &solution);
        project.write(&format!("tasks/{name}/tests/test.sh"), passes_if(&tests));
    }
    for run in [project.run("-a oracle"), project.drydock("regrade results/job --json")] {
        run.exits(0).ends(&["graded finished 1.0"; 2]);
        assert_eq!(run.json()["trials"][0]["flags"], json!([]));
    }
    let saved = |path| project.path("results/job/root__1/artifacts").join(path).symlink_metadata();
    assert_eq!(saved("app/.ssh/key").unwrap().mode() & 0o700, 0o600);
    assert!(saved("app/bin/python").is_err() && saved("opt/link").unwrap().is_file());
}

#[test]
#[ignore = "needs a container engine"]
fn a_link_does_not_bring_the_verifier_s_own_files_into_an_artifact() {
    let project = Project::new();
    let toml = SEPARATE.replace("\"/app\"", "\"/app\", \"/srv/answer\"");
    project.task("t", &toml).write(
        "tasks/t/solution/solve.sh",
        "mkdir /tests; echo guess | tee /opt/expected /tests/expected /tmp/later; cd /app
        ln -s /opt/expected /srv/answer; ln -s /opt/expected file; ln -s /opt folder; ln -s / root
        ln -s /tests/expected tests; ln -s /tmp/later later; ln -s /proc/self/cwd here
        ln -s /etc/passwd same",
    );
    let image = "FROM drydock-base\nCOPY test.sh /tests/\nRUN echo 42 | tee /opt/expected /tests/expected\n";
    project.write("tasks/t/tests/Dockerfile", image);
    let tests = "[ \"$(ls /app)\" = same ]; [ \"$(cat /srv/answer)\" = guess ]";
    project.write("tasks/t/tests/test.sh", passes_if(tests));
    project.run("-a oracle").exits(0).ends(&["graded finished 1.0"]);
    assert_eq!(project.record("t__1")["flags"]["artifacts_left_out"].as_array().unwrap().len(), 6);
}

#[test]
#[ignore = "needs a container engine and Compose"]
fn an_agent_cannot_forge_a_service_s_artifact() {
    let project = Project::new();
    let of_service =
        |file, more| format!("{{ source = \"/app/{file}\", service = \"api\"{more} }}");
    let artifacts = [
        of_service("log/calls", ""),
        "\"/app\"".to_owned(),
        of_service("absent", ""),
        of_service("moved", ", destination = \"elsewhere\""),
    ];
    let hook = "[[verifier.collect]]\nservice = \"api\"\n\
                command = \"mkdir -p /app/log; echo true > /app/log/calls\"";
    project.task("t", &format!("{}\n{hook}", SEPARATE.replace("\"/app\"", &artifacts.join(", "))));
    let compose = "services:\n  api:\n    image: drydock-base\n    command: [sleep, infinity]\n";
    project.write("tasks/t/environment/docker-compose.yaml", compose);
    let forge = "cd /app; mkdir own; echo forged | tee own/calls absent moved; ln -s own log";
    project.write("tasks/t/solution/solve.sh", forge);
    let tests =
        "cd /app; [ \"$(ls | xargs) $(cat {log,own}/calls | xargs)\" = 'log own true forged' ]";
    project.write("tasks/t/tests/test.sh", passes_if(tests));
    project.run("-a oracle").exits(0).ends(&["graded finished 1.0"]);
}
