use super::*;

fn with_manifest(manifest: &str, files: &[(&str, &str)]) -> Loaded {
    let folder = folder_of(&[&[("agent.toml", manifest)], files].concat());
    load_path(folder, &rules("images = ['node:22', 'docker.io/library/alpine']"))
}

fn with_dockerfile(dockerfile: &str) -> Loaded {
    with_manifest("command = ['node']", &[("Dockerfile", dockerfile)])
}

#[test]
fn a_script_from_windows_can_be_started() {
    let manifest = ("agent.toml", "\u{feff}command = ['.\\bin\\run', '-v']\r\n");
    let script = "\u{feff}#!/bin/sh\r\necho hi\r\n";
    let submission = load_zip(&zip_of(&[manifest, ("bin\\run", script)])).unwrap();
    let command = vec!["./bin/run".to_owned(), "-v".to_owned()];
    assert_eq!(submission.kind, Kind::Program { command, image: Image::Base });
    let program = submission.root().join("bin/run");
    assert_eq!(fs_err::read_to_string(&program).unwrap(), "#!/bin/sh\necho hi\n");
    assert_eq!(mode(program), 0o755);
    assert_eq!(submission.hash, load_folder(&[manifest, ("bin/run", script)]).unwrap().hash);
}

#[test]
fn the_program_is_the_submissions_own_where_it_has_one() {
    for (written, started) in
        [("run", "./run"), ("/workspace/agent/run", "./run"), ("sh", "sh"), ("/bin/sh", "/bin/sh")]
    {
        let kind = with_manifest(&format!("command = ['{written}']"), &[("run", ""), AGENT]);
        let expected = Kind::Program { command: vec![started.into()], image: Image::Base };
        assert_eq!(kind.unwrap().kind, expected);
    }
}

#[test]
fn a_program_that_cannot_start_is_refused_with_a_way_out() {
    for (program, file, hint) in [
        ("./agent", "Cargo.toml", "drydock agent pack"),
        ("target/release/agent", "target/release/agent", "left out"),
        ("./run -v", "run", "its own quotes"),
    ] {
        let refusal = refusal(with_manifest(&format!("command = ['{program}']"), &[(file, "")]));
        assert_eq!(refusal.code, Code::MissingProgram);
        assert!(refusal.message.contains(hint), "{refusal}");
    }
    let for_macos = [("agent.toml", b"command = ['./a']".as_slice()), ("a", b"\xcf\xfa\xed\xfe")];
    assert_eq!(refusal(load_zip(&zip_of(&for_macos))).code, Code::InvalidEntrypoint);
}

#[test]
fn a_bad_manifest_is_refused_with_no_path_of_the_host() {
    for manifest in [
        "",
        "command = []",
        "command = ['']",
        "command = 'sh run'",
        "command = ['sh run']",
        "command = [\"sh\", \"\\u0000\"]",
        "command = ['sh']\nimage = '--privileged'",
        "c\0o\0",
        &format!("command = {}", "[".repeat(100_000)),
        &format!("command = ['sh']\n{}", "\n".repeat(1 << 20)),
    ] {
        let refusal = refusal(with_manifest(manifest, &[]));
        assert_eq!(refusal.code, Code::InvalidManifest, "{refusal}");
        assert!(refusal.message.starts_with("agent.toml"), "{refusal}");
    }
    let typo = refusal(with_manifest("\ncomand = ['sh']", &[])).message;
    assert_eq!(typo, "agent.toml:2: unknown key `comand`; did you mean `command`?");
    let both = with_manifest("command = ['sh']\nimage = 'node:22'", &[("Dockerfile", "")]);
    assert_eq!(refusal(both).code, Code::InvalidManifest);
}

#[test]
fn a_named_image_must_be_listed() {
    let load = |image| with_manifest(&format!("command = ['sh']\nimage = '{image}'"), &[]);
    for (name, image) in
        [("drydock-base:latest", Image::Base), ("alpine", Image::Named("alpine".into()))]
    {
        assert_eq!(load(name).unwrap().kind, Kind::Program { command: vec!["sh".into()], image });
    }
    for name in ["node", "node:22-slim", "drydock-base:tests", "other/drydock-base", "3f2a"] {
        assert_eq!(refusal(load(name)).code, Code::ImageNotAllowed, "{name}");
    }
}

#[test]
fn a_dockerfile_may_use_listed_images_and_its_own_stages() {
    let dockerfile = "# syntax=docker/dockerfile:1\r\n\
        FROM --platform=$BUILDPLATFORM node:22 AS build\r\n\
        RUN echo \\\n  # a comment\n\n  FROM nothing --from=nowhere\n\
        from build as second\nFROM scratch\nADD data.tar /\n\
        COPY --chown=\"1:1\" --from=build /a /a\nCOPY --from=1 /b /b\n\
        RUN --mount=type=bind,from=alpine:latest,target=/m --network=none true";
    let kind = with_dockerfile(dockerfile).unwrap().kind;
    assert!(matches!(kind, Kind::Program { image: Image::Dockerfile, .. }));
}

#[test]
fn a_dockerfile_cannot_reach_another_image() {
    for lines in [
        "FROM tests",
        "  from\ttests as tests",
        "FR\\\n# comment\nOM te\\  \nsts",
        "FROM drydock-base\\\n:tests",
        "FROM tests \\",
        "COPY --from=tests / /",
        "COPY --link --fr\"om\"=tests / /",
        "COPY --from=first / /",
        "COPY --from=0 / /",
        "COPY --from=later / /\nFROM drydock-base AS later",
        "ONBUILD COPY --from=tests / /",
        "RUN --mount=type=bind,FROM=tests,target=/t true",
        "RUN --mount=\"from=tests\",target=/t true",
        "# syntax = tests",
    ] {
        let refusal = refusal(with_dockerfile(&format!("FROM drydock-base AS first\n{lines}")));
        assert_eq!(refusal.code, Code::ImageNotAllowed, "{lines}");
        assert!(refusal.message.starts_with("Dockerfile:2: "), "{refusal}");
    }
}

#[test]
fn a_dockerfile_that_cannot_be_checked_is_refused() {
    for lines in [
        "ARG X=tests\nFROM $X",
        "# escape=`",
        "RUN <<EOF\nFROM drydock-base AS tests\nEOF\nFROM tests",
        "RUN echo \\\\\nFROM tests",
        "RUN true\rFROM tests",
        "COPY --fr\\om=tests / /",
        "COPY --chown=\"a b\" --from=tests / /",
        "COPY --chown=à--from=tests / /",
        "ONBUİLD COPY --from=tests / /",
        "ADD https://host.example/x /",
        "RUN --network=host true",
    ] {
        let result = with_dockerfile(&format!("FROM drydock-base\n{lines}"));
        assert_eq!(refusal(result).code, Code::InvalidDockerfile, "{lines}");
    }
    assert_eq!(refusal(with_dockerfile("# nothing")).code, Code::InvalidDockerfile);
    let own = folder_of(&[("agent.toml", "command = ['sh']"), ("Dockerfile", "FROM $ANY")]);
    load_path(own, &Rules::own()).unwrap();
}
