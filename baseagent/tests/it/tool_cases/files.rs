use serde_json::json;

use super::Bench;

async fn read(bench: &Bench, name: &str) -> String {
    bench.ok("read_file", json!({"file_path": name})).await
}

pub async fn read_pages_through_a_file(bench: &Bench) {
    let lines: Vec<_> = (1..=3000).map(|number| format!("liné {number}")).collect();
    bench.ok("write_file", json!({"file_path": "a/b/f", "content": lines.join("\n")})).await;
    let (mut offset, mut seen) = (Some(1), Vec::new());
    while offset.is_some() {
        let page = bench.call("read_file", json!({"file_path": "a/b/f", "offset": offset})).await;
        assert!(page.text.len() <= 10_000);
        seen.extend(page.text.lines().map(|row| row.split_once('\t').unwrap().1.to_owned()));
        offset = page.footer.strip_prefix("continue with offset=").map(|n| n.parse().unwrap());
    }
    assert_eq!(seen, lines);
    let one = bench.ok("read_file", json!({"file_path": "a/b/f", "offset": 7, "limit": 1})).await;
    assert_eq!(one, "7\tliné 7\n[continue with offset=8]");
    bench.fails("read_file", json!({"file_path": "a/b/f", "offset": 3001}), "line 3000").await;

    // A gigabyte that takes no disk, between two lines.
    bench.put("huge", "start\n".repeat(2000)).await;
    bench.sh("dd if=/dev/null of=huge bs=1048576 seek=1024 && printf '\\nend\\n' >> huge").await;
    let end = bench.ok("read_file", json!({"file_path": "huge", "offset": 2002})).await;
    assert_eq!(end, "2002\tend\n");
    bench.sh("rm huge").await;
}

pub async fn read_says_what_odd_files_are(bench: &Bench) {
    for (content, expected) in [
        (&b""[..], "[the file is empty]"),
        (b"\xEF\xBB\xBFa\r\nb\r\n", "1\ta\n2\tb\n[lines end in CRLF]"),
        (b"caf\xE9", "1\tcaf\u{FFFD}\n[bytes that are not UTF-8"),
        (b"BMW\nP1\n", "1\tBMW\n2\tP1\n"),
        (b"\x7FELF\0\x01", "f is an ELF program, 6 bytes"),
        (b"\xFF\xFEa\0", "f is UTF-16 text"),
    ] {
        bench.put("f", content).await;
        let text = read(bench, "f").await;
        assert!(text.starts_with(expected), "{text}");
    }
    bench.put("f", "€".repeat(9000) + "\nnext").await;
    assert!(read(bench, "f").await.ends_with("use shell_command on it; continue with offset=2]"));
    bench.sh("mkfifo pipe").await;
    bench.fails("read_file", json!({"file_path": "pipe"}), "not a regular file").await;
    bench.fails("read_file", json!({"file_path": "."}), "directory").await;
    bench.fails("read_file", json!({"file_path": "none"}), "none: No such file").await;
    bench.fails("write_file", json!({"file_path": "f/g", "content": ""}), "f/g").await;
}

pub async fn pictures_are_scaled_and_pdfs_paged(bench: &Bench) {
    bench.put("wide.pgm", [&b"P5 3136 8 255\n"[..], &[0; 3136 * 8]].concat()).await;
    let caption = "wide.pgm: 3136x8 pixels, shown at 1568x4";
    assert_eq!(bench.ok("view_image", json!({"file_path": "wide.pgm"})).await, caption);
    assert_eq!(read(bench, "wide.pgm").await, caption);
    bench.put("cut.png", b"\x89PNG\r\n\x1a\n\0\0").await;
    bench.fails("view_image", json!({"file_path": "cut.png"}), "cut.png cannot be read").await;

    bench.put("doc", pdf(&["Alpha", "Beta"])).await;
    let both = "--- page 1 of 2 ---\nAlpha\n--- page 2 of 2 ---\nBeta\n";
    assert_eq!(read(bench, "doc").await, both);
    let first = bench.ok("read_file", json!({"file_path": "doc", "limit": 1})).await;
    assert!(first.ends_with("Alpha\n[continue with offset=2]"));
    bench.fails("read_file", json!({"file_path": "doc", "offset": 3}), "ends at page 2").await;
    bench.put("doc", "%PDF-1.4 and no more").await;
    bench.fails("read_file", json!({"file_path": "doc"}), "cannot be read as a PDF").await;
}

fn pdf(pages: &[&str]) -> String {
    let kids: String = (0..pages.len()).map(|page| format!("{} 0 R ", 4 + 2 * page)).collect();
    let mut objects = vec![
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        format!("<</Type/Pages/Kids[{kids}]/Count {}>>", pages.len()),
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>".into(),
    ];
    for text in pages {
        let (content, stream) = (objects.len() + 2, format!("BT /F 9 Tf ({text}) Tj ET"));
        let resources = "/Resources<</Font<</F 3 0 R>>>>";
        objects.push(format!("<</Type/Page/Parent 2 0 R/Contents {content} 0 R{resources}>>"));
        objects.push(format!("<</Length {}>>\nstream\n{stream}\nendstream", stream.len()));
    }
    let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), "0000000000 65535 f \n".to_owned());
    for (index, object) in objects.iter().enumerate() {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{} 0 obj\n{object}\nendobj\n", index + 1);
    }
    let (size, start) = (objects.len() + 1, file.len());
    let trailer = format!("trailer\n<</Size {size}/Root 1 0 R>>\nstartxref\n{start}\n%%EOF\n");
    format!("{file}xref\n0 {size}\n{table}{trailer}")
}

pub async fn odd_names_work_in_every_tool(bench: &Bench) {
    // The last is how the bridge spells the byte 0xE9.
    for name in ["-rf", "a b/it's \"$x\" `y`", "naïve*[1]?.txt", "new\nline", "caf\u{10FFE9}"] {
        bench.ok("write_file", json!({"file_path": name, "content": "old\n"})).await;
        let edit = json!({"file_path": name, "old_string": "old", "new_string": "new"});
        bench.ok("edit_file", edit).await;
        assert_eq!(read(bench, name).await, "1\tnew\n");
        assert_eq!(
            bench.ok("grep_files", json!({"pattern": "new"})).await,
            format!("{name}:1:new\n")
        );
        assert_eq!(bench.ok("search_files", json!({"pattern": "*"})).await, format!("{name}\n"));
        assert!(bench.ok("list_dir", json!({"recursive": true})).await.ends_with("\t4\n"));
        bench.put(name, "P1 1 1 0").await;
        assert!(bench.ok("view_image", json!({"file_path": name})).await.ends_with("1x1 pixels"));
        bench.sh("rm -r ./*").await;
    }
}

pub async fn edit_is_exact_and_keeps_other_bytes(bench: &Bench) {
    let edit = |old, new| json!({"file_path": "f", "old_string": old, "new_string": new});
    bench.put("f", b"caf\xE9\r\nlet total = 1;\r\nx\r\nx\r\naaa").await;
    bench.sh("chmod 751 f").await;
    bench.fails("edit_file", edit("x", "y"), "occurs 2 times in f").await;
    bench
        .fails("edit_file", edit("let totl = 1;", ""), "nearest text is:\n2\tlet total = 1;")
        .await;
    bench.fails("edit_file", edit("aa", "b"), "overlaps itself").await;
    bench.fails("edit_file", edit("", "b"), "is empty").await;
    bench.ok("edit_file", edit("1;\nx", "2;\nz")).await;
    bench.ok("edit_file", edit("z", "x\nx")).await;
    let all = json!({"file_path": "f", "old_string": "x", "new_string": "y", "replace_all": true});
    assert_eq!(bench.ok("edit_file", all).await, "Replaced 3 occurrences in f");
    assert_eq!(bench.get("f").await, b"caf\xE9\r\nlet total = 2;\r\ny\r\ny\r\ny\r\naaa");
    assert!(bench.sh("ls -l f").await.starts_with("-rwxr-x--x"));
}

pub async fn patch_keeps_endings_modes_and_bytes(bench: &Bench) {
    bench.put("old dir/a b", b"\xEF\xBB\xBFone\r\ncaf\xE9\r\ntwo").await;
    bench.sh("chmod 750 'old dir/a b'; echo x > gone").await;
    let patch = "*** Begin Patch\n*** Update File: old dir/a b\n*** Move to: new/é\n\
        @@\n-one\n+1\n caf\u{FFFD}\n-two\n+2\n+3\n\
        *** Delete File: gone\n*** Add File: added\n+text\n*** End Patch";
    let report = bench.ok("apply_patch", json!({"patch": patch})).await;
    assert_eq!(report, "Renamed old dir/a b to new/é\nDeleted gone\nAdded added");
    assert_eq!(bench.get("new/é").await, b"\xEF\xBB\xBF1\r\ncaf\xE9\r\n2\r\n3");
    assert_eq!(bench.sh("ls; cat added").await, "added\nnew\ntext\n");
    assert!(bench.sh("ls -l new/é").await.starts_with("-rwxr-x---"));

    // Writing the last file fails, after the others have been changed.
    let patch = "*** Begin Patch\n*** Delete File: new/é\n*** Update File: added\n-text\n+more\n\
        *** Add File: dir/f\n+x\n*** Add File: z\n+x\n*** Add File: z/f\n+x\n*** End Patch";
    bench.fails("apply_patch", json!({"patch": patch}), "no file was changed").await;
    assert_eq!(bench.sh("ls; cat added").await, "added\nnew\ntext\n");
    assert!(bench.sh("ls -l new/é").await.starts_with("-rwxr-x---"));
}
