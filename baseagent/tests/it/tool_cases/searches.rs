use serde_json::json;

use super::Bench;

pub async fn grep_has_three_modes_and_real_patterns(bench: &Bench) {
    bench.put("a.py", "id = 42\r\nvalid\r\nCat\r\n").await;
    bench.put("sub/.b.rs", b"caf\xE9 7\ndog\n").await;
    bench.put("blob", b"\0dog 42").await;
    bench.put(".git/x", "dog").await;
    bench.put(".gitignore", "*.log").await;
    bench.put("z.log", "dog\n").await;
    for (arguments, expected) in [
        (json!({"pattern": r"\d+$"}), "a.py:1:id = 42\nsub/.b.rs:1:caf\u{FFFD} 7\n"),
        (json!({"pattern": r"\bid\b|^dog"}), "a.py:1:id = 42\nsub/.b.rs:2:dog\n"),
        (json!({"pattern": "cat", "case_insensitive": true}), "a.py:3:Cat\n"),
        (json!({"pattern": "d", "mode": "count"}), "a.py:2\nsub/.b.rs:1\n"),
        (json!({"pattern": "d", "mode": "files_with_matches", "file_type": "py"}), "a.py\n"),
        (json!({"pattern": "d", "include": "*.{rs,c}"}), "sub/.b.rs:2:dog\n"),
        (json!({"pattern": "d", "include": "!*.py"}), "sub/.b.rs:2:dog\n"),
        (json!({"pattern": "d", "include": "z*", "include_ignored": true}), "z.log:1:dog\n"),
        (json!({"pattern": "d", "path": "sub/"}), "sub/.b.rs:2:dog\n"),
        (json!({"pattern": "C", "path": "a.py", "context_lines": 1}), "a.py-2-valid\na.py:3:Cat\n"),
        (json!({"pattern": "none", "include_ignored": true}), "[no matches]"),
    ] {
        assert_eq!(bench.ok("grep_files", arguments.clone()).await, expected, "{arguments}");
    }
    bench.fails("grep_files", json!({"pattern": "a("}), "unclosed group").await;
    bench.fails("grep_files", json!({"pattern": "a", "file_type": "pyton"}), "pyton").await;
    bench.fails("grep_files", json!({"pattern": "a", "path": "none"}), "No such file").await;

    bench.put("long", format!("{0}needle{0}\n", "é".repeat(5000)).repeat(100)).await;
    let text = bench.ok("grep_files", json!({"pattern": "needle"})).await;
    assert!(text.starts_with("long:1:[...]é") && text.contains("éneedleé"));
    assert!(text.len() < 10_100 && text.contains("[there are more"));
}

pub async fn search_takes_globs_and_puts_newest_first(bench: &Bench) {
    bench.sh("mkdir -p s/t; touch -t 200101010000 a.c; touch -t 200301010000 s/b.h").await;
    bench.sh("touch -t 200201010000 s/t/cc.c").await;
    let absolute = format!("{}/s/b.h\n", bench.folder);
    for (pattern, expected) in [
        ("*.{c,h}", "s/b.h\ns/t/cc.c\na.c\n"),
        ("**/*.c", "s/t/cc.c\na.c\n"),
        ("./*.c", "a.c\n"),
        ("s/*", "s/b.h\n"),
        ("?.?", "s/b.h\na.c\n"),
        ("[ac]*", "s/t/cc.c\na.c\n"),
        (&format!("{}/s/*", bench.folder), &absolute),
    ] {
        let found = bench.ok("search_files", json!({"pattern": pattern})).await;
        assert_eq!(found, expected, "{pattern}");
    }
    bench.fails("search_files", json!({"pattern": "[a"}), "unclosed").await;
}

pub async fn list_shows_kinds_and_depths(bench: &Bench) {
    assert_eq!(bench.ok("list_dir", json!({})).await, "[the folder is empty]");
    bench.sh("mkdir -p a/b .git/x; echo hi > a/b/f; ln -s . loop").await;
    assert_eq!(bench.ok("list_dir", json!({})).await, ".git/\na/\nloop -> .\n");
    assert_eq!(bench.ok("list_dir", json!({"depth": 2})).await, ".git/\na/\na/b/\nloop -> .\n");
    let below = bench.ok("list_dir", json!({"path": "a", "recursive": true})).await;
    assert_eq!(below, "b/\nb/f\t3\n");
    bench.fails("list_dir", json!({"path": "a/b/f"}), "Not a directory").await;
}
