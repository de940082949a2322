//! What every call goes through: validation, hooks, permissions, confinement and the cache.

use std::sync::Mutex;
use std::time::Duration;

use baseagent::{Config, Person};
use drydock_bridge::Handshake;
use futures_util::future::BoxFuture;
use serde_json::json;

use crate::rig::local;
use crate::tool_cases::Bench;

#[tokio::test]
async fn a_bad_call_is_told_how_to_mend_itself() {
    let bench = Bench::new(local(), "").await;
    let usage = "Usage: read_file(file_path: string, limit?: integer, offset?: integer)";
    for (arguments, cause) in [
        ("", "missing field `file_path`"),
        (r#"{"path": "f"}"#, "unknown field `path`"),
        (r#"{"file_path": "f", "limit": "3"}"#, "`limit`: invalid type: string"),
        (r#"{"file_path": "f", "offset": -1}"#, "expected a whole number"),
        (r#"{"file_path": "f"#, "not valid JSON"),
        ("[]", "one JSON object"),
    ] {
        let output = bench.registry.call("read_file", arguments).await.unwrap();
        assert!(output.text.contains(cause) && output.text.ends_with(usage), "{output}");
    }
    bench.fails("read_files", json!({}), "Did you mean `read_file`?").await;
    bench.ok("list_dir", json!({"path": null})).await;
}

#[tokio::test]
async fn the_base_directory_confines_every_file_tool() {
    let bench = Bench::new(local(), "tools.base_dir = '.'").await;
    let outside = tempfile::tempdir().unwrap();
    std::fs::write(outside.path().join("f"), "x\n").unwrap();
    let out = outside.path().to_str().unwrap();
    bench
        .sh(&format!(
            "ln -s {out} dir; ln -s {out}/f file; ln -s {out}/new dangling; ln -s loop loop"
        ))
        .await;
    let sibling = format!("{}-sibling/f", bench.folder);
    for path in
        ["dir/f", "file", "dangling", "../f", "dir/../f", "dir/", &format!("{out}/f"), &sibling]
    {
        let patch = format!("--- {path}\n+++ {path}\n@@\n-x\n+y\n");
        for (tool, arguments) in [
            ("read_file", json!({"file_path": path})),
            ("view_image", json!({"file_path": path})),
            ("write_file", json!({"file_path": path, "content": ""})),
            ("edit_file", json!({"file_path": path, "old_string": "x", "new_string": "y"})),
            ("apply_patch", json!({"patch": patch})),
            ("list_dir", json!({"path": path})),
            ("grep_files", json!({"pattern": "x", "path": path})),
            ("search_files", json!({"pattern": "*", "path": path})),
        ] {
            bench.fails(tool, arguments, "outside the base directory").await;
        }
    }
    bench
        .fails("write_file", json!({"file_path": "no/../../f", "content": ""}), "no such folder")
        .await;
    bench.fails("read_file", json!({"file_path": "loop"}), "too many levels").await;
    bench.fails("search_files", json!({"pattern": "../*"}), "outside").await;
    assert!(bench.ok("grep_files", json!({"pattern": "x"})).await.contains("no matches"));
    bench.ok("write_file", json!({"file_path": "a/./b/f", "content": "in"})).await;
    assert_eq!(bench.get("a/b/f").await, b"in");
}

#[tokio::test]
async fn hooks_change_refuse_and_log_even_a_scripts_calls() {
    let settings = r#"
        tools.enable = ["all"]
        permissions.edit_file = "deny"
        [[hooks]]
        when = "before"
        tools = ["shell_command"]
        command = '''case $(cat) in *push*) echo no pushing >&2; exit 1;; *swap*) echo '{"command": "echo new"}';; *break*) echo '{}';; esac'''
        [[hooks]]
        when = "after"
        command = "tee -a LOG | grep -q secret && echo hidden; true"
    "#;
    let log = tempfile::NamedTempFile::new().unwrap();
    let bench = Bench::new(local(), &settings.replace("LOG", log.path().to_str().unwrap())).await;
    let shell = |command| json!({"command": command});
    bench.fails("shell_command", shell("touch push"), "refused by a hook: no pushing").await;
    bench.fails("shell_command", shell("break"), "missing field `command`").await;
    assert_eq!(bench.ok("shell_command", shell("swap")).await, "new\n[exit code 0]");
    assert_eq!(bench.ok("shell_command", shell("echo secret")).await, "hidden\n[exit code 0]");
    bench
        .fails("run_script", json!({"code": "tools.shell_command('touch push')"}), "no pushing")
        .await;
    bench.fails("run_script", json!({"code": "tools.edit_file('f', 'a', 'b')"}), "denies it").await;
    assert_eq!(bench.sh("ls").await, "");
    let log = std::fs::read_to_string(log).unwrap();
    assert!(log.lines().next().unwrap().contains(r#""arguments":{"command":"echo new"}"#), "{log}");
}

struct Answers(Mutex<Vec<&'static str>>);

impl Person for Answers {
    fn ask<'a>(&'a self, _: &'a str) -> BoxFuture<'a, Option<String>> {
        Box::pin(async { Some(self.0.lock().unwrap().remove(0).into()) })
    }
}

#[tokio::test]
async fn changes_need_consent_and_reads_do_not() {
    let write = |name| json!({"file_path": name, "content": ""});
    let config = Config::default().with_person(Answers(Mutex::new(vec!["", "use b", "Y", "blue"])));
    let bench = Bench::with(local(), &config, Handshake::default()).await;
    bench.fails("write_file", write("a"), "the user declined").await;
    bench.fails("write_file", write("a"), "saying: use b").await;
    bench.ok("write_file", write("b")).await;
    assert_eq!(bench.ok("list_dir", json!({})).await, "b\t0\n");
    assert_eq!(bench.ok("ask_user", json!({"question": "Colour?"})).await, "blue");
    let bench = Bench::with(local(), &config.without_asking(), Handshake::default()).await;
    bench.ok("write_file", write("a")).await;

    let bench =
        Bench::new(local(), "permissions = { default = 'ask', write_file = 'allow' }").await;
    bench.fails("shell_command", json!({"command": "true"}), "nobody is here").await;
    bench.ok("write_file", write("a")).await;
}

/// Every write keeps the size, and some also put the modification time back.
#[tokio::test]
async fn the_cache_equals_no_cache() {
    let cached = Bench::new(local(), "tools.cache = true").await;
    let plain = Bench::new(local(), "tools.cache = false").await;
    plain.ok("shell_command", json!({"command": format!("cd {}", cached.folder)})).await;
    cached
        .sh("mkdir sub; echo 0000 > a; echo 0001 > b; ln -s a link; touch -t 200101010000 a b")
        .await;
    let mut random = fastrand::Rng::with_seed(1);
    for step in 2..400 {
        let (name, content) = (random.choice(["a", "b", "link"]).unwrap(), format!("{step:04}\n"));
        let shell = |command: String| cached.ok("shell_command", json!({"command": command}));
        match random.u8(0..16) {
            0 => {
                drop(cached.ok("write_file", json!({"file_path": name, "content": content})).await)
            }
            1 => {
                drop(shell(format!("echo {step:04} > {name}; touch -t 200101010000 {name}")).await)
            }
            2 => drop(shell("mv a sub; mv b a; mv sub/a b".into()).await),
            3 => drop(cached.sh(&format!("ln -sf {} link", ["a", "b"][step % 2])).await),
            4 => cached.put(name, content).await,
            // Long enough for a file to count as settled.
            5 => tokio::time::sleep(Duration::from_millis(60)).await,
            _ => {
                let read = json!({"file_path": name});
                assert_eq!(
                    cached.ok("read_file", read.clone()).await,
                    plain.ok("read_file", read).await
                );
            }
        }
    }
}
