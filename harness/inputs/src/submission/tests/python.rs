use super::*;

fn requirements(files: &[(&str, &str)]) -> Result<Option<String>, LoadError> {
    match load_folder(&[&[AGENT], files].concat())?.kind {
        Kind::Python { requirements, .. } => Ok(requirements),
        other => panic!("{other:?}"),
    }
}

#[test]
fn any_way_to_get_an_agent_counts_and_broken_source_is_left_to_python() {
    for source in [
        "\u{feff}class Agent(Base):\r\n    pass\r\n",
        "from impl import (\n    Other,\n    Agent,\n)",
        "from impl import Mine as Agent",
        "from impl import *",
        "x = '#'; Agent = make()",
        "class Agent\n    def run(self)",
        "def broken(:\n",
        "print('open\n",
    ] {
        let kind = load_folder(&[("agent.py", source)]).expect(source).kind;
        assert_eq!(kind, Kind::Python { class: "agent:Agent".into(), requirements: None });
    }
}

#[test]
fn a_mention_is_not_a_class() {
    for source in ["", "# class Agent", "'''It's an\nAgent'''", r#"x = "\" Agent""#] {
        assert_eq!(refusal(load_folder(&[("agent.py", source)])).code, Code::MissingAgentClass);
    }
    let message = refusal(load_folder(&[("agent.py", "class MyAgent: ...")])).message;
    assert_eq!(message, "agent.py has no class Agent; add the line `Agent = MyAgent`");
    assert_eq!(refusal(load_folder(&[("agent.py", "c\0l\0")])).code, Code::InvalidEntrypoint);
}

#[test]
fn another_class_may_be_named() {
    let folder = folder_of(&[
        ("pkg/__init__.py", "class Top: ..."),
        ("pkg/main.py", "class Mine: ..."),
        ("agent.toml", "not = 'read'"),
    ]);
    let load =
        |class| Submission::load(folder.path().to_str().unwrap(), &Rules::own(), Some(class));
    for class in ["pkg:Top", "pkg.main:Mine"] {
        let expected = Kind::Python { class: class.into(), requirements: None };
        assert_eq!(load(class).unwrap().kind, expected);
    }
    assert_eq!(refusal(load("pkg.main:Top")).code, Code::MissingAgentClass);
    assert_eq!(refusal(load("other:Top")).code, Code::MissingEntrypoint);
    for class in ["pkg", "../x:Top", "pkg:", ".pkg:Top"] {
        assert!(matches!(load(class), Err(LoadError::Failed(_))), "{class}");
    }
}

#[test]
fn requirements_are_inlined_and_normalised() {
    let main = "\u{feff}# -*- coding: utf-7 -*-\r\nrich [a , b] ( >= 1, <2 )  # why\r\n\
                -r more/base.txt\r\ntomli>=2.0;python_version<'3.11'\r\n";
    let base = "-r ../requirements.txt\nrich[a,b]>=1,<2\nidna==3.7 \\\n  --hash sha256:ab \\\n  \
                --hash=sha256:cd\n  # via httpx\n";
    assert_eq!(
        requirements(&[("requirements.txt", main), ("more/base.txt", base)]).unwrap().unwrap(),
        "idna==3.7 --hash=sha256:ab --hash=sha256:cd\nrich[a,b]>=1,<2\n\
         tomli>=2.0; python_version<'3.11'\n"
    );
    assert_eq!(requirements(&[("requirements.txt", "# none\n\n")]).unwrap(), None);
}

#[test]
fn requirements_cannot_steer_pip() {
    let code = |line| refusal(requirements(&[("requirements.txt", line)])).code;
    for line in [
        "--index-url https://index.example/simple",
        "-e .",
        "-c constraints.txt",
        "rich --no-binary :all:",
        "rich \\\n --config-settings=a=b",
        "rich\r--pre",
        ".",
        "./vendor/x",
        "x.tar.gz",
        "x @ https://host.example/x",
        "git+https://host.example/x",
        "-r ../requirements.txt",
        "-r /requirements.txt",
        "-r https://host.example/r.txt",
        "-r missing.txt",
    ] {
        assert_eq!(code(line), Code::UnsafeRequirement, "{line}");
    }
    for line in ["rich=1", "pip install rich", "x==${KEY}", "x; '${KEY}'", "x[a", "x;", "r\0i\0"] {
        assert_eq!(code(line), Code::InvalidRequirements, "{line}");
    }
    let message = refusal(requirements(&[("requirements.txt", "rich\n\nrich=1")])).message;
    assert!(message.starts_with("requirements.txt:3: `rich=1` "), "{message}");
}

#[test]
fn the_python_is_the_pinned_one_or_any_that_the_project_allows() {
    let project = |required: &str| format!("[project]\nrequires-python = '{required}'\n");
    for (file, content, expected) in [
        ("README.md", String::new(), &[11, 12, 13, 14][..]),
        (".python-version", "\u{feff}# ours\r\n3.13.1\r\n".into(), &[13]),
        (".python-version", "cpython-3.10.2-linux-x86_64-gnu".into(), &[10]),
        (".python-version", "my-virtualenv\n".into(), &[11, 12, 13, 14]),
        (".python-version", "3.8\n".into(), &[11, 12, 13, 14]),
        ("pyproject.toml", project(">=3.12.4"), &[12, 13, 14]),
        ("pyproject.toml", project(">=3.11.7"), &[12, 13, 14]),
        ("pyproject.toml", project("~=3.13.0"), &[13]),
        ("pyproject.toml", project(">=3.8, <3.11"), &[10]),
        ("requirements.txt", "harbor\n".into(), &[12, 13, 14]),
    ] {
        let submission = load_folder(&[AGENT, (file, &content)]).unwrap();
        assert_eq!(submission.runtime.pythons, expected, "{content}");
    }
    let utf_16 = refusal(load_folder(&[AGENT, (".python-version", "3\x00.\x001\x002\x00")]));
    assert!(utf_16.message.contains("save it as UTF-8"));
    for (file, content) in [(".python-version", "3.40".into()), ("pyproject.toml", project(">=4"))]
    {
        let message = refusal(load_folder(&[AGENT, (file, &content)])).message;
        assert!(message.starts_with(file) && message.ends_with("3.9 to 3.15"), "{message}");
    }
}
