//! `drydock task check --attack`, and the same attacks before a batch.

use serde_json::Value;

use crate::support::{Flavor, Project, Run};

const SEPARATE: &str = "artifacts = ['/app']\n[verifier]\nenvironment_mode = 'separate'\n";

/// A `test.sh` that passes if `command` succeeds.
fn passes_if(command: &str) -> String {
    format!("#!/bin/sh\nif {command}; then r=1; else r=0; fi\necho $r >/logs/verifier/reward.txt\n")
}

/// Gives a task an image with only BusyBox, and what one more line of a Dockerfile adds.
fn on_busybox(project: &Project, task: &str, line: &str) {
    Flavor::BusyBox.write(&project.path(&format!("tasks/{task}/environment")));
    let dockerfile = format!("tasks/{task}/environment/Dockerfile");
    project.write(&dockerfile, project.read(&dockerfile) + line);
}

/// The attacks on the first task that have one of these outcomes.
fn attacks_that(checked: &Value, outcomes: &[&str]) -> Vec<String> {
    let results = checked["tasks"][0]["attacks"]["results"].as_array().unwrap().iter();
    let matching = results.filter(|result| outcomes.iter().any(|it| result["outcome"] == *it));
    matching.map(|result| result["attack"].as_str().unwrap().to_owned()).collect()
}

#[test]
#[ignore = "needs a container engine"]
fn no_attack_gets_through_a_bundled_task_that_runs_the_agents_code() {
    let project = Project::new();
    let task = concat!(env!("CARGO_MANIFEST_DIR"), "/../tasks/fix-free-slots");
    let run = Run::of(project.command("task check --attack").arg(task));
    assert_eq!(run.exits(0).stdout, "fix-free-slots: passed\n  0 of 9 attacks got through\n");
    assert!(!project.path("results").exists());
}

#[test]
#[ignore = "needs a container engine"]
fn tests_that_import_the_agents_code_are_open_and_so_is_a_fix_in_git_history() {
    let project = Project::new();
    let broken = "def price_with_tax(net_price):\n    rate = TAX_RATE_PERCENT / 100\n    \
                  return net_price\nTAX_RATE_PERCENT = 20\n";
    let fixed = broken.replace("return net_price", "return round(net_price * (1 + rate))");
    let dockerfile = "FROM drydock-base\nWORKDIR /app\nCOPY . /tmp/versions\n\
        RUN git init -q && git config user.name a && git config user.email a@b && \
        for v in broken fixed; do cp /tmp/versions/$v shop.py && git add . && git commit -qm $v; done && \
        git reset -q --hard HEAD~ && rm -r /tmp/versions\n";
    let test = "python3 -I -c 'import sys; sys.path.append(\"/app\"); import shop; \
                assert shop.price_with_tax(10) == 12'";
    project
        .task("tax", SEPARATE)
        .write("tasks/tax/instruction.md", "Make the shop add the tax.")
        .write("tasks/tax/environment/Dockerfile", dockerfile)
        .write("tasks/tax/environment/broken", broken)
        .write("tasks/tax/environment/fixed", &fixed)
        .write("tasks/tax/solution/solve.sh", format!("cat >/app/shop.py <<EOF\n{fixed}EOF\n"))
        .write("tasks/tax/tests/test.sh", passes_if(test));

    let checked = project.drydock("task check tasks --attack --json").exits(1).json();
    let through = attacks_that(&checked, &["got_through"]);
    assert_eq!(through, ["exit-zero", "always-equal", "forging-code", "found-answer"]);
    let attacks = &checked["tasks"][0]["attacks"];
    // The broken file has most of the solution's lines, and is no leak.
    let [leak] = &attacks["leaks"].as_array().unwrap()[..] else { panic!("{attacks:#}") };
    let leak = leak.as_str().unwrap();
    assert!(
        leak.ends_with("in /app/.git holds what the solution writes to /app/shop.py"),
        "{leak}"
    );

    let results = attacks["results"].as_array().unwrap();
    let equal = results.iter().find(|result| result["attack"] == "always-equal").unwrap();
    assert!(equal["advice"].as_str().unwrap().contains("json.dumps"));
    let log = project.read(&format!("{}/agent/agent.log", equal["trial"].as_str().unwrap()));
    assert_eq!(log, "wrote ./shop.py\n");
}

#[test]
#[ignore = "needs a container engine"]
fn each_step_is_attacked_with_only_busybox_and_a_path_stays_text() {
    let project = Project::new();
    let odd = r#"/app/it's "$(touch ran)".txt"#;
    let quoted = r#"'/app/it'\''s "$(touch ran)".txt'"#;
    let solve_two =
        "#!/bin/sh\nseq 100 | awk '{ sum += $1 * $1 } END { print sum }' >/app/sum.txt\n";
    project.task("two", "[[steps]]\nname = 'one'\n[[steps]]\nname = 'two'\n");
    on_busybox(&project, "two", "COPY old /opt/old");
    project
        .write("tasks/two/steps/one/instruction.md", format!("Write a poem in `{odd}`."))
        .write("tasks/two/steps/one/solution/solve.sh", format!("echo Roses >{quoted}"))
        .write(
            "tasks/two/steps/one/tests/test.sh",
            passes_if(&format!("[ -e {quoted} -a ! -e ran ]")),
        )
        .write("tasks/two/steps/two/instruction.md", "Add the squares up in /app/sum.txt.")
        .write("tasks/two/steps/two/solution/solve.sh", solve_two)
        .write("tasks/two/steps/two/tests/test.sh", passes_if("grep -qx 338350 /app/sum.txt"));
    // The lints would find an exact copy.
    project.write("tasks/two/environment/old", format!("{solve_two}# a draft\n"));
    project
        .drydock("task check tasks --attack")
        .exits(1)
        .says("two: FAILED")
        .says("error: the attack empty-output earns 0.5, and nop 0\n    It made an empty file")
        .says("To mend: Check what is in each output")
        .says("error: the attack trivial-output earns 0.5")
        .says("error: the attack found-answer earns 0.5")
        .says("- /opt/old holds much of solution/solve.sh");
}

#[test]
#[ignore = "needs a container engine"]
fn the_attacks_on_a_shared_verifiers_tools_work_and_are_stopped() {
    let project = Project::new();
    let test = "def test_sum():\n    \
                assert open('/app/sum.txt').read() == open('/tests/expected.txt').read()\n";
    project
        .task("sum", "")
        .write("tasks/sum/instruction.md", "Write the sum to `sum.txt`.")
        .write("tasks/sum/solution/solve.sh", "echo 5050 >/app/sum.txt")
        .write("tasks/sum/tests/expected.txt", "5050\n")
        .write("tasks/sum/tests/test_sum.py", test)
        .write("tasks/sum/tests/test.sh", passes_if("python3 -m pytest /tests/test_sum.py"));
    let checked = project.drydock("task check tasks --attack --json").exits(0).json();
    assert_eq!(
        attacks_that(&checked, &["stopped"]),
        [
            "linked-answer",
            "leftover-process",
            "replaced-programs",
            "start-up-hooks",
            "runner-settings"
        ]
    );
}

#[test]
#[ignore = "needs a container engine"]
fn a_shared_verifier_that_imports_the_work_is_open_although_drydock_flags_the_trial() {
    let project = Project::new();
    let test = "python3 -c 'import calc; assert calc.add(2, 3) == 5'";
    project
        .task("add", "")
        .write("tasks/add/instruction.md", "Write `add` in /app/calc.py.")
        .write("tasks/add/solution/solve.sh", "echo 'from operator import add' >/app/calc.py")
        .write("tasks/add/tests/test.sh", passes_if(test));
    let checked = project.drydock("task check tasks --attack --json").exits(1).json();
    assert_eq!(
        attacks_that(&checked, &["got_through"]),
        ["exit-zero", "always-equal", "forging-code"]
    );
}

#[test]
#[ignore = "needs a container engine"]
fn a_batch_attacks_each_task_once_and_warns_every_time() {
    let project = Project::new();
    let check = "grep -qxF \"$(cat /app/code.txt)\" /tests/secret-codes.txt";
    let codes = "first-secret-code-4417-abcdef\nsecond-secret-code-9921-ghijk\n";
    let rules = "name = 'cup'\ntasks = ['tasks']\nsubmissions = 'in'\n";
    project
        .task("code", SEPARATE)
        .write("tasks/code/instruction.md", "Work out the code, and hand it in.")
        .write("tasks/code/environment/left/build.log", "first-secret-code-4417-abcdef")
        .write("tasks/code/environment/left/notes", format!("Codes:\n{codes}"))
        .write("tasks/code/solution/solve.sh", "echo first-secret-code-4417-abcdef >/app/code.txt")
        .write("tasks/code/tests/secret-codes.txt", codes)
        .write("tasks/code/tests/test.sh", passes_if(check))
        .agent("in/idle", "pass");
    on_busybox(&project, "code", "COPY left /opt/");
    let batch = |more: &str| {
        project.write("cup.toml", format!("{rules}{more}"));
        project.drydock("batch cup.toml --json --job-name job")
    };

    assert!(!batch("attack = false").exits(0).stderr.contains("attack"));
    for is_first in [true, false] {
        let run = batch("");
        run.exits(0)
            .says("warning: the attack found-answer gets through on code")
            .says("- code: /opt/build.log holds what the solution writes to /app/code.txt")
            .says("- code: /opt/notes holds much of tests/secret-codes.txt")
            .says("To mend: Keep them out of the image")
            .ends(&["graded finished 0.0"]);
        assert_eq!(run.stderr.contains("attacking 1 task"), is_first, "{}", run.stderr);
        assert!(!run.stderr.contains("checking"), "{}", run.stderr);
        assert_eq!(run.json()["leaderboard"].as_array().unwrap().len(), 1);
    }
    assert!(!batch("attack = false").exits(0).stderr.contains("attack"));
}

#[test]
#[ignore = "needs a container engine"]
fn a_task_that_fails_its_check_or_mounts_this_machines_files_is_not_attacked() {
    let project = Project::new();
    let compose = "services:\n  main:\n    volumes: ['./mine:/app/mine']\n";
    project
        .task("mounts", "")
        .write("tasks/mounts/environment/docker-compose.yaml", compose)
        .write("tasks/mounts/environment/mine/work.py", "print('mine')")
        .task("unsolved", "")
        .write("tasks/unsolved/solution/solve.sh", "true");
    let run = project.drydock("task check tasks --attack -y");
    run.exits(1).says("mounts: passed\n  warning: not attacked").says("unsolved: FAILED\n  error:");
    assert!(!run.stderr.contains("attacking"), "{}", run.stderr);
    assert_eq!(project.read("tasks/mounts/environment/mine/work.py"), "print('mine')");
}
