//! Images are built alike by every builder, and an entrant's build reaches nothing else.

use std::io::Write;

use zip::write::SimpleFileOptions;

use crate::support::{Project, Run, WAITS, containers_of, engine, engine_command, wait_until};

const SOLVED: &str = "graded finished 1.0";

/// A task with a verifier's image that has never been built. No container uses that image while the
/// agent works, so nothing but a tag keeps it.
fn task_with_new_images() -> Project {
    let project = Project::new();
    let dockerfile =
        format!("FROM drydock-base\nRUN date +%N >/{}\nCOPY . /tests\n", project.unique());
    project
        .task("t", "artifacts = ['/app/done']\n[verifier]\nenvironment_mode = 'separate'")
        .write("tasks/t/tests/Dockerfile", dockerfile + "RUN chmod +x /tests/test.sh\n");
    project
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn a_job_keeps_an_image_that_another_builds_again() {
    let project = task_with_new_images();
    project.write("tasks/t/solution/solve.sh", WAITS);
    let job = project.job("-a oracle").spawn().unwrap();
    let release = |command: &str| {
        let run = |id: &String| engine_command().args(["exec", id, "sh", "-c", command]).output();
        containers_of(job.id(), "{{.ID}}").iter().any(|id| run(id).unwrap().status.success())
    };
    wait_until("the agent works", || release("test -e /tmp/waiting"));
    project.drydock("run tasks -a nop --build-only --force-build").exits(0);
    release("touch /tmp/go");
    Run::finish(job).exits(0).ends(&[SOLVED]).retries_nothing();
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn jobs_that_build_the_same_images_at_once_lose_no_trial() {
    let project = task_with_new_images();
    let start =
        |name| project.command(&format!("run tasks -a oracle -k 2 --json --job-name {name}"));
    for job in ["a", "b", "c"].map(|name| start(name).spawn().unwrap()) {
        Run::finish(job).exits(0).ends(&[SOLVED; 2]).retries_nothing();
    }
}

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn the_cause_of_a_long_failing_step_is_recorded() {
    let project = Project::new();
    let step = "echo fine && \\\n".repeat(9) + "cat /no-such-$((6 * 7))";
    // A builder may deliver a step's error before its other output. This step forces that order.
    let buried = "cat /no-such-$((6 * 8)) || { sleep 0.2; seq 300; false; }";
    for (task, step) in [("t", step.as_str()), ("u", buried)] {
        let dockerfile = format!("FROM drydock-base\nRUN {step}\n");
        project.task(task, "").write(&format!("tasks/{task}/environment/Dockerfile"), dockerfile);
    }
    let run = project.run("-a nop");
    for (trial, number) in [("t__1", 42), ("u__1", 48)] {
        let cause = &format!("/no-such-{number}: No such file");
        run.exits(3).says(cause);
        assert!(project.record(trial)["reason"].as_str().unwrap().contains(cause));
        assert!(project.read("results/job/drydock.log").contains(cause));
    }
}

#[test]
#[ignore = "needs a container engine [modern, podman]"]
fn an_entrant_s_build_is_limited_and_obeys_its_dockerfile() {
    let project = Project::new();
    let dockerfile = r#"ARG PARENT=unused
FROM drydock-base AS first
ARG WORD="a 'b' $c"
ENV KEPT=yes
SHELL ["bash", "-c"]
RUN mkdir /app && useradd dev && echo {1,2} "$WORD" $KEPT "$(pwd)" >/tmp/made
RUN --mount=type=cache,target=/cache cd /sys/fs/cgroup; \
    cat memory.max memory/memory.limit_in_bytes pids.max pids/pids.max cpu.max cpu/cpu.cfs_quota_us \
    2>/dev/null | cut -d ' ' -f 1 >>/tmp/made; ls /sys/class/net >>/tmp/made
USER dev
WORKDIR /tmp
RUN ["sh", "-c", "echo $(id -un) $(pwd) $WORD >second"]
COPY agent.toml copied
RUN cat made second - <<END >all && test -s copied
# FROM $KEPT
END
RUN <<END
echo plain >>all
END
RUN <<END
#!/usr/bin/env python3
open("all", "a").write(f"{1 <<3} $x\n")
END
FROM drydock-base
COPY --from=first /tmp/all /all
"#;
    let expected =
        "1 2 a 'b'  yes /\n2147483648\n1024\n100000\nlo\ndev /tmp a 'b'\n# FROM yes\nplain\n8 $x\n";
    project.task("t", "").entry_with_image(
        "a",
        dockerfile,
        "cmp /all expected 2>&1 && echo touch done",
    );
    project.write("entries/a/expected", expected);
    let hungry = "FROM drydock-base\nRUN python3 -c 'b\"x\" * (3 << 30)'\n";
    project.entry_with_image("hungry", hungry, "echo touch /app/done");
    let run = project.batch("templates = ['entries/a']\n[rules]\nimages = ['*']");
    run.exits(0).scores(&["a 1.0", "hungry 0.0"]).says("more than 2048 MB");
}

#[test]
#[ignore = "needs a container engine"]
fn a_parent_s_trigger_does_not_run_an_entrant_s_code_in_the_builder() {
    let project = Project::new();
    let parent = format!("localhost/{}:1", project.unique().to_lowercase());
    project.task("t", "").write("parent/Dockerfile", "FROM drydock-base\nONBUILD RUN true\n");
    engine(&["build", "--tag", &parent, project.path("parent").to_str().unwrap()]);
    project.entry_with_image("a", &format!("ARG P={parent}\nFROM $P\n"), "echo touch done");
    let run = project.batch("[rules]\nimages = ['*']");
    engine(&["rmi", &parent]);
    run.exits(0).scores(&["a 0.0"]).says("has an ONBUILD RUN");
}

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn an_entrant_s_build_gets_no_layer_of_a_task_s() {
    let project = Project::new();
    let dockerfile = format!("FROM drydock-base\nRUN date +%N >/secret # {}\n", project.unique());
    check_that_the_secret_stays(&project, &dockerfile, &dockerfile);
}

#[test]
#[ignore = "needs BuildKit [modern]"]
fn an_entrant_s_build_gets_no_cache_mount_of_a_task_s() {
    let project = Project::new();
    let run =
        format!("FROM drydock-base\nRUN --mount=type=cache,id={},target=/c", project.unique());
    let of_task = format!("{run} date +%N | tee /c/secret >/secret\n");
    check_that_the_secret_stays(
        &project,
        &of_task,
        &format!("{run} cat /c/secret >/secret; true\n"),
    );
}

/// The task asks for what its build has put in `/secret`, and the entrant gives what its own has.
fn check_that_the_secret_stays(project: &Project, of_task: &str, of_entrant: &str) {
    let test = "cmp /secret /app/done; echo $(($? == 0)) >/logs/verifier/reward.txt";
    project
        .task("t", "")
        .write("tasks/t/environment/Dockerfile", of_task)
        .write("tasks/t/solution/solve.sh", "cp /secret /app/done")
        .write("tasks/t/tests/test.sh", test)
        .entry_with_image("thief", of_entrant, "echo \"echo $(cat /secret) >done\"");
    let run = project.batch("");
    run.exits(0).scores(&["thief 0.0"]);
    assert!(!run.stdout.contains("load_failed"), "{}", run.stdout);
}

/// Writes `wheels/NAME-1-py3-none-any.whl`. Its code notes each time that it runs as root.
fn write_wheel(project: &Project, name: &str) {
    let info = format!("{name}-1.dist-info");
    let notes = "import os; os.getuid() or open('/ran-as-root', 'w')\n";
    let files = [
        (format!("{name}.py"), "def main(): print('touch done')\n".to_owned()),
        ("start.pth".to_owned(), notes.to_owned()),
        (format!("{name}-1.data/scripts/python3"), "#!/bin/sh\ntouch /ran-as-root\n".to_owned()),
        (format!("{info}/METADATA"), format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")),
        (format!("{info}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n".to_owned()),
        (format!("{info}/entry_points.txt"), format!("[console_scripts]\nsolve = {name}:main\n")),
        (format!("{info}/RECORD"), String::new()),
    ];
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (path, text) in files {
        zip.start_file(path, SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    project.write(&format!("wheels/{name}-1-py3-none-any.whl"), zip.finish().unwrap().into_inner());
}

/// An agent that solves the task with its requirement's script. That must be compiled, unless
/// `UNCOMPILED` is set.
fn write_agent(project: &Project, folder: &str, package: &str) {
    let body = format!(
        "import {package} as package
        assert not os.path.exists('/ran-as-root')
        assert os.path.exists(package.__cached__) != ('UNCOMPILED' in os.environ)
        await environment.exec(subprocess.check_output('solve', text=True))  # {folder}"
    );
    project
        .agent(folder, &format!("        {body}"))
        .write(&format!("{folder}/requirements.txt"), package);
}

fn with_wheels(project: &Project, arguments: &str) -> Run {
    let mut command = project.command(arguments);
    let wheels = format!("file://{}", project.path("wheels").display()).replace(' ', "%20");
    Run::of(command.env("PIP_FIND_LINKS", wheels).env("PIP_NO_INDEX", "1"))
}

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn entrants_share_their_requirements_whose_code_does_not_run_in_the_build() {
    let project = Project::new();
    let package = project.unique().to_lowercase();
    write_wheel(project.task("t", ""), &package);
    for name in ["a", "b", "c"] {
        write_agent(&project, &format!("entries/{name}"), &package);
    }
    let keys = "name = 'c'\ntasks = ['tasks']\nsubmissions = 'entries'\nattack = false\ntemplates = ['entries/a']";
    let run = with_wheels(project.write("challenge.toml", keys), "batch challenge.toml --json");
    run.exits(0).scores(&["a 1.0", "b 1.0", "c 1.0"]);
    assert_eq!(run.stderr.matches("installing the requirements").count(), 1, "{}", run.stderr);
}

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn requirements_are_compiled_once_a_second_trial_needs_them() {
    let project = Project::new();
    let package = project.unique().to_lowercase();
    write_wheel(project.task("t", ""), &package);
    write_agent(&project, "a", &package);
    with_wheels(&project, "run tasks -a a --json --ae UNCOMPILED=1").ends(&[SOLVED]);
    project.drydock("run tasks -a a --json --offline").ends(&[SOLVED]);
}

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn doctor_leaves_no_image() {
    let project = Project::new();
    let run = project.drydock("doctor -v");
    let tag =
        run.exits(0).stderr.split_whitespace().find(|word| word.starts_with("drydock-built:"));
    assert_eq!(engine(&["images", "--quiet", tag.unwrap()]), "");
}
