//! The forms that patches take, and the mistakes that models make in them.

use serde_json::json;

use crate::rig::local;
use crate::tool_cases::Bench;

const HEADER: &str = "--- a/f\n+++ b/f\n";

#[tokio::test]
async fn sloppy_patches_apply_where_they_were_meant() {
    let bench = Bench::new(local(), "tools.enable = ['apply_patch']").await;
    let envelope = |body| format!("*** Begin Patch\n*** Update File: f\n{body}*** End Patch\n");
    for (before, patch, after) in [
        ("a\nb\nc\n", format!("{HEADER}@@ -90,7 +90,1 @@\n a\n-b\n+B\n\n"), "a\nB\nc\n"),
        ("a\nb\n", format!("{HEADER}@@ -1 +1 @@\n-a\n+A\n-b\n+B"), "A\nB\n"),
        ("x\nx\nx\n", format!("{HEADER}@@ -2 +2 @@\n-x\n+y\n"), "x\ny\nx\n"),
        ("a\n\nb\n", format!("Here:\n```diff\n{HEADER}@@ ... @@\n a\n\n-b\n+B\n```\n"), "a\n\nB\n"),
        ("a\nb\n", format!("{HEADER}@@ -2 +2 @@\n-b\n+B\n@@ -1 +1 @@\n-a\n+A\n"), "A\nB\n"),
        ("a\nb\nc\n", format!("{HEADER}@@\n-a\n+A\n b\n@@\n b\n-c\n+C\n"), "A\nb\nC\n"),
        ("a \nb\n", format!("{HEADER}@@\n a\n+new\n").replace('\n', "\r\n"), "a \nnew\nb\n"),
        ("a\n", format!("{HEADER}@@ -1 +1 @@\n-a\n+b\n-- \n2.39.0\n"), "b\n"),
        ("-- a\nz\n", format!("{HEADER}@@ -1,2 +1,2 @@\n--- a\n+++ b\n z\n"), "++ b\nz\n"),
        ("a\n-- x\nz\n", format!("{HEADER}@@\n a\n--- x\n+++ y\n@@\n-z\n+Z\n"), "a\n++ y\nZ\n"),
        ("a\n\n-- x\nz\n", format!("{HEADER}@@\n a\n\n--- x\n+++ y\n@@\n-z\n"), "a\n\n++ y\n"),
        ("a\n-- a/x\nz\n", format!("{HEADER}@@\n a\n--- a/x\n+++ b/x\n z\n"), "a\n++ b/x\nz\n"),
        ("a", format!("{HEADER}@@\n a\n+b\n"), "a\nb"),
        ("a\n", "--- f.orig\t2020-01-01\n+++ f\t2020-01-02\n@@ -1 +1 @@\n-a\n+b\n".into(), "b\n"),
        ("a\n", "diff -ru old/f new/f\n--- old/f\n+++ new/f\n@@ -1 +1 @@\n-a\n+b\n".into(), "b\n"),
        ("fn a\n x\nfn b()\n x\n", envelope("@@ fn b\n- x\n+ y\n\n"), "fn a\n x\nfn b()\n y\n"),
        ("x\nx\n", envelope("@@\n-x\n+y\n*** End of File\n"), "x\ny\n"),
        ("a\r\n", envelope("@@\n+b\n"), "a\r\nb\r\n"),
    ] {
        bench.put("f", before).await;
        bench.ok("apply_patch", json!({"patch": patch})).await;
        assert_eq!(String::from_utf8(bench.get("f").await).unwrap(), after, "{patch}");
    }
}

#[tokio::test]
async fn a_bad_patch_changes_nothing_and_says_why() {
    let bench = Bench::new(local(), "tools.enable = ['apply_patch']").await;
    bench.put("f", "  alpha beta\ngamma\n").await;
    let good = "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+x\n";
    for (patch, cause) in [
        ("just words".into(), "names no file"),
        ("@@ -1 +1 @@\n-a\n".into(), "line 1 of the patch"),
        (format!("{good}{HEADER}@@\n-alpha beta\n+x\n"), "nearest text is:\n1\t  alpha beta"),
        (format!("{good}{HEADER}@@\n-  alpha beta\ngamma\n+x\n"), "`gamma`, must start with"),
        (format!("{good}{HEADER}-gamma\n+x\n"), "is outside a hunk"),
        (format!("{good}--- a/none\n+++ b/none\n@@\n+x\n"), "none: there is no such file"),
        (format!("{good}--- /dev/null\n+++ b/f\n@@\n+x\n"), "f already exists"),
        (format!("{good}--- a/f\n+++ /dev/null\n@@\n-gamma\n"), "more than the patch deletes"),
        (format!("{good}diff --git a/f b/f\nBinary files a/f and b/f differ\n"), "binary file"),
        ("*** Begin Patch\n*** Add File: new\n+half".into(), "may be cut short"),
    ] {
        bench.fails("apply_patch", json!({"patch": patch}), cause).await;
        assert_eq!(bench.sh("ls; cat f").await, "f\n  alpha beta\ngamma\n");
    }
}

#[tokio::test]
async fn a_header_after_a_hunk_with_wrong_counts_starts_another_file() {
    let bench = Bench::new(local(), "tools.enable = ['apply_patch']").await;
    for counts in ["", " -1,2 +1,2 @@", " -1,9 +1,4 @@"] {
        for header in ["--- a/g\n+++ b/g", "--- g.orig\n+++ g", "--- a/g\n+++ b/g\n"] {
            bench.sh("printf 'a\\n-- x\\n' >f; echo b >g").await;
            let patch = format!("{HEADER}@@{counts}\n-a\n+A\n{header}\n@@\n-b\n+B\n");
            bench.ok("apply_patch", json!({"patch": patch})).await;
            assert_eq!(bench.sh("cat f g").await, "A\n-- x\nB\n", "{patch}");
        }
    }
}

#[tokio::test]
async fn a_hunk_that_no_longer_applies_does_not_edit_the_file_that_its_line_names() {
    let bench = Bench::new(local(), "tools.enable = ['apply_patch']").await;
    bench.sh("printf 'a\\n++ y\\n' >f; touch x").await;
    let patch = format!("{HEADER}@@ -1,2 +1,2 @@\n a\n--- x\n+++ y\n@@ -5,0 +6 @@\n+z\n");
    bench.fails("apply_patch", json!({"patch": patch}), "f: hunk 1 does not match").await;
}

#[tokio::test]
async fn real_diffs_of_lines_that_look_like_headers_apply() {
    let bench = Bench::new(local(), "tools.enable = ['apply_patch']").await;
    let old_lines = ["-- x", "-- a/x", "-- a/f", "-- /dev/null", "-- ", "- ", "-- y\t1", "k"];
    let new_lines = ["++ y", "++ x", "++ b/x", "++ b/f", "++ /dev/null", "++ ", "@@ -1 +1 @@"];
    let mut random = fastrand::Rng::with_seed(2);
    bench.sh("mkdir a b").await;
    for round in 0..120 {
        let mut wanted = Vec::new();
        for name in ["f", "x", "y"] {
            let (mut old, mut new) = (String::new(), String::new());
            for number in 0..random.usize(1..14) {
                let line = random.choice(old_lines).unwrap();
                let line = if random.bool() { line.into() } else { number.to_string() };
                let is_changed = number == 0 || (line.starts_with('-') && random.u8(0..4) > 0);
                let other = if is_changed { random.choice(new_lines).unwrap() } else { &line };
                new += &format!("{other}\n");
                old += &format!("{line}\n");
            }
            for text in [&mut old, &mut new] {
                text.truncate(text.len() - usize::from(random.u8(0..6) == 0));
            }
            bench.put(name, &old).await;
            bench.put(&format!("a/{name}"), &old).await;
            bench.put(&format!("b/{name}"), &new).await;
            wanted.push((name, new));
        }
        let context = [0, 0, 1, 3][round % 4];
        let command = match round % 3 {
            0 => format!("for f in f x y; do diff -U{context} a/$f b/$f; done"),
            1 => format!("diff -r -U{context} a b"),
            _ => format!("git diff --no-index --no-prefix -U{context} a b"),
        };
        let patch = bench.sh(&format!("export GIT_CONFIG_GLOBAL=/dev/null; {command}; true")).await;
        let output = bench.call("apply_patch", json!({"patch": patch})).await;
        for (name, new) in wanted {
            let actual = String::from_utf8(bench.get(name).await).unwrap();
            assert_eq!(actual, new, "round {round}, {name}: {output}\n{patch}");
        }
    }
}

#[tokio::test]
async fn a_patch_with_many_misplaced_hunks_applies() {
    let bench = Bench::new(local(), "tools.enable = ['apply_patch']").await;
    let file = |word| String::from_iter((0..2_000).map(|n| format!("fn f{n}()\r\n  {word}\r\n")));
    let numbered = |n| format!("@@ -1,2 +1,2 @@\n fn f{n}()\n-  old\n+  new\n");
    let anchored = |n| format!("@@ fn f{n}()\n-  old\n+  new\n");
    for patch in [
        format!("{HEADER}{}", String::from_iter((0..2_000).rev().map(numbered))),
        format!("*** Update File: f\n{}*** End Patch", String::from_iter((0..2_000).map(anchored))),
    ] {
        bench.put("f", file("old")).await;
        bench.ok("apply_patch", json!({"patch": patch})).await;
        assert!(bench.get("f").await == file("new").as_bytes());
    }
}

/// Writes random files with few distinct lines, so that hunks are as ambiguous as they can be.
async fn write_random_files(bench: &Bench, random: &mut fastrand::Rng) {
    let names = ["a", "a/in", "b c", "d/e/f", "d/é\"q", "caf\u{10FFE9}", "tab\there"];
    let lines = ["x\n", "x\n", "y\n", "x\r\n", "\n", "-- a\n", "x \n", "@@ z\n", "\\ w\n", "é\n"];
    bench.sh("rm -rf ./*").await;
    let mut command = String::from("true");
    let nested = random.bool();
    for name in names.into_iter().filter(|name| *name != if nested { "a" } else { "a/in" }) {
        // Files share their start, so that git finds renames and copies.
        let mut content: String =
            lines.iter().cycle().take(random.usize(0..3) * 15).copied().collect();
        content.extend((0..random.usize(0..12)).map(|_| random.choice(lines).unwrap()));
        content += ["", "", "no newline"][random.usize(0..3)];
        match random.u8(0..8) {
            0 | 1 => continue,
            2 if name == "b c" => command += &format!("; ln -sf t{} 'b c'", random.u8(0..2)),
            3 if name.is_ascii() => command += &format!("; chmod +x '{name}'"),
            _ => {}
        }
        bench.put(name, content).await;
    }
    bench.sh(&command).await;
}

#[tokio::test]
async fn a_generated_diff_gives_the_target_tree() {
    let bench = Bench::new(local(), "tools.enable = ['apply_patch']").await;
    let git = "export GIT_CONFIG_GLOBAL=/dev/null; git";
    let tree = format!("{git} add -A && git write-tree");
    let mut random = fastrand::Rng::with_seed(1);
    let mut before = bench.sh(&format!("{git} init -q && {tree}")).await;
    for round in 0..80 {
        write_random_files(&bench, &mut random).await;
        let after = bench.sh(&tree).await;
        let options = ["-M", "-C -U1", "--no-renames -U0", "-M --no-prefix"][round % 4];
        let (old, new) = (before.trim(), after.trim());
        let patch = bench
            .sh(&format!("{git} diff {options} {old} {new} && git read-tree --reset -u {old}"))
            .await;
        bench.ok("apply_patch", json!({"patch": patch})).await;
        assert_eq!(bench.sh(&tree).await, after, "round {round}:\n{patch}");
        before = after;
    }
}
