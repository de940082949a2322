use serde_json::json;

use super::Bench;

async fn shell(bench: &Bench, command: &str) -> String {
    bench.ok("shell_command", json!({"command": command})).await
}

pub async fn shell_gives_output_and_exit_code(bench: &Bench) {
    assert_eq!(shell(bench, "echo a; echo 'b' >&2; exit 3").await, "a\nb\n[exit code 3]");
    assert_eq!(shell(bench, "printf 'x\\377\\r\\n'").await, "x\u{FFFD}\r\n[exit code 0]");
    assert_eq!(shell(bench, "cat <<'E'\nit's $x\nE").await, "it's $x\n[exit code 0]");
    assert_eq!(shell(bench, "cat; false # comment").await, "[exit code 1]");
    assert!(shell(bench, "--nonsense").await.ends_with("not found\n[exit code 127]"));
    assert!(shell(bench, "if then").await.to_lowercase().contains("syntax error"));
    bench.fails("shell_command", json!({"command": "true", "workdir": "no"}), "/no").await;
}

pub async fn shell_keeps_its_folder_and_nothing_else(bench: &Bench) {
    let folder = &bench.folder;
    let moved = shell(bench, "mkdir 'a b' && cd 'a b' && export X=1 && echo hi > f").await;
    assert_eq!(moved, format!("[exit code 0; the working directory is now {folder}/a b]"));
    assert_eq!(shell(bench, "echo \"$X\" *").await, " f\n[exit code 0]");
    assert_eq!(bench.ok("read_file", json!({"file_path": "f"})).await, "1\thi\n");
    let above = bench.ok("shell_command", json!({"command": "ls", "workdir": ".."})).await;
    assert_eq!(above, "a b\n[exit code 0]");
    shell(bench, "rm f && rmdir \"$PWD\"").await;
    bench.fails("shell_command", json!({"command": "pwd"}), "is gone").await;
    assert_eq!(shell(bench, "pwd").await, format!("{folder}\n[exit code 0]"));
}

pub async fn shell_cuts_long_output_but_not_the_exit_code(bench: &Bench) {
    let text = shell(bench, "echo first; yes é | head -n 1000000; echo last; exit 7").await;
    assert!(text.starts_with("first\né\n") && text.ends_with("é\nlast\n[exit code 7]"));
    assert!(text.len() < 10_100 && !text.contains('\u{FFFD}'));
    let missing = text.split("[... ").nth(1).unwrap().split(' ').next().unwrap();
    assert!((2_990_000..2_992_000).contains(&missing.parse().unwrap()), "{missing}");
}

pub async fn shell_goes_to_the_background_at_its_timeout(bench: &Bench) {
    let command = "echo one; until [ -e go ]; do sleep 0.05; done; echo two; exit 4";
    let mut seen = bench.ok("shell_command", json!({"command": command, "timeout_ms": 100})).await;
    assert!(seen.contains("still running, as handle 1"), "{seen}");
    bench.put("go", "").await;
    seen += &bench.ok("check_shell_command", json!({"handle": 1})).await;
    assert!(seen.matches("one\n").count() == 1 && seen.ends_with("two\n[exit code 4]"), "{seen}");
    bench.fails("check_shell_command", json!({"handle": 1}), "already ended").await;

    bench.ok("shell_command", json!({"command": "sleep 300", "timeout_ms": 50})).await;
    assert!(bench.ok("kill_shell_command", json!({"handle": 2})).await.contains("exit code 143"));
    bench.fails("kill_shell_command", json!({"handle": 0}), "no command has").await;
}

pub async fn script_calls_tools_where_there_is_python(bench: &Bench) {
    let has_python = !bench.sh("command -v python3 || true").await.is_empty();
    assert_eq!(bench.registry.names().contains(&"run_script"), has_python);
    if !has_python {
        return;
    }
    bench.sh("echo 'raise SystemExit' > json.py; touch local.py").await;
    let code = "import os, local\n\
        tools.write_file('é.txt', content='a\\r\\n')\n\
        os.system('echo child')\n\
        try:\n    tools.read_file('missing')\n\
        except ToolError as error:\n    print('missing' in str(error))\n\
        ran = tools.shell_command('seq 20000; exit 2')\n\
        {'text': tools.read_file('é.txt'), 'lines': len(ran.split()), 'code': ran.exit_code}";
    assert_eq!(
        bench.ok("run_script", json!({"code": code})).await,
        "child\nTrue\nValue: {\"text\": \"1\\ta\\n\", \"lines\": 20000, \"code\": 2}"
    );
    bench.fails("run_script", json!({"code": "x = 1\nx / 0"}), "line 2").await;
    bench.fails("run_script", json!({"code": "def"}), "SyntaxError").await;
    bench.fails("run_script", json!({"code": "tools.run_script('1')"}), "cannot run another").await;
    let flood = json!({"code": "while True: print('x' * 999)", "timeout_ms": 300});
    bench.fails("run_script", flood, "killed at its timeout").await;
}

pub async fn plan_is_kept_and_nobody_is_asked(bench: &Bench) {
    let plan = |arguments| bench.ok("update_plan", arguments);
    plan(json!({"action": "create", "steps": ["look", "mend"]})).await;
    plan(json!({"action": "complete", "step": 1})).await;
    plan(json!({"action": "update", "step": 2})).await;
    plan(json!({"action": "update", "step": 3, "text": "test", "status": "pending"})).await;
    assert_eq!(plan(json!({"action": "list"})).await, "1. [x] look\n2. [>] mend\n3. [ ] test\n");
    bench.fails("update_plan", json!({"action": "complete", "step": 0}), "the plan's 3").await;
    bench.fails("ask_user", json!({"question": "?"}), "there is no tool").await;
}
