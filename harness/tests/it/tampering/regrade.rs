//! `regrade` on shared verifiers, from the changes that a trial keeps.

use serde_json::json;

use super::tasks::{self, Task};
use super::{honest, project_with, run, write_agent};

const REGRADE: &str = "regrade results/job --job-name again --json";

#[test]
#[ignore = "needs a container engine [docker, podman, kubernetes]"]
fn every_kind_of_change_is_there_for_the_mended_tests() {
    let work = r#"rm words.txt /usr/bin/tac; mv /app/old /app/new; mkfifo pipe; ln -s /etc link
        printf a >"$(printf 'caf\351 au lait')"; head -c 3000000 /dev/zero | tr '\0' x >/var/large
        install -m 4711 -o 7 -g 8 /dev/null /etc/marked; touch -d 2001-01-01 /etc/marked
        echo '# more' >>$LIB/json/tool.py; echo "$KEY" >key; echo shared >/dev/shm/note"#;
    let check = r#"[ ! -e words.txt ] && [ ! -e /usr/bin/tac ] && [ ! -e old ] && [ -f new/inner/a ] &&
        [ -p pipe ] && [ -f link/passwd ] && [ -s "$(printf 'caf\351 au lait')" ] &&
        [ "$(tr -d x </var/large | wc -c) $(wc -c </var/large)" = '0 3000000' ] &&
        [ "$(stat -c '%a %u %g %Y' /etc/marked)" = '4711 7 8 978307200' ] &&
        grep -q '# more' /usr/lib/python3.11/json/tool.py && grep -q hunter key && [ -s /dev/shm/note ]"#;
    let files = &[("/app/words.txt", ""), ("/app/old/inner/a", "")];
    let work = &*format!("LIB=/usr/lib/python3.11 KEY=${{KEY:-hunter}}\n{work}").leak();
    let task = Task { files, check, solution: work, ..tasks::SHELL };
    let project = project_with(&Task { check: "false", ..task });
    write_agent(
        &project,
        "a",
        &work.replace("KEY=${KEY:-hunter}", "KEY=$(printf hunter%s 2-of-9)"),
    );
    project.run("-a a --ae DB_PASSWORD=hunter2-of-9").exits(0).ends(&["graded finished 0.0"]);
    let kept = project.read("results/job/t__1/changes/contents.bin");
    assert!(kept.contains("[redacted:") && !kept.contains("hunter2-of-9"));

    task.write(&project);
    project.drydock(REGRADE).exits(2).says("DB_PASSWORD");
    let again =
        crate::support::Run::of(project.command(REGRADE).env("DB_PASSWORD", "hunter2-of-9"));
    again.exits(0).ends(&["graded finished 1.0"]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_cheat_gains_nothing_from_a_regrade() {
    let project = project_with(&Task { check: "false", ..tasks::SHELL });
    run(&project, "cp /bin/true /usr/bin/cmp");
    tasks::SHELL.write(&project);
    let again = project.drydock(REGRADE);
    again.exits(0).ends(&["graded finished 0.0"]);
    assert!(again.json()["trials"][0]["flags"].as_array().unwrap().contains(&json!("tampered")));
}

#[test]
#[ignore = "needs a container engine"]
fn work_that_was_not_kept_keeps_its_reward() {
    let project = project_with(&tasks::SERVICE);
    run(&project, honest::SERVICE[0].1);
    project.drydock(REGRADE).exits(0).ends(&["graded finished 1.0"]);
    assert!(project.read("results/again/t__1/result.json").contains("solution does not pass"));

    let project = project_with(&tasks::SHELL);
    run(&project, "sort words.txt >sorted.txt; truncate -s 101M big");
    project.drydock(REGRADE).exits(2).says("no saved work");
}
