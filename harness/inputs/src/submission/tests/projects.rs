//! Projects with a `pyproject.toml`. The locks are written as uv 0.12 writes them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const CLASS: &str = "class Agent: ...\n";

fn project(more: &str) -> String {
    format!("[project]\nname = 'My_Agent'\nversion = '1.2'\n{more}\n")
}

fn load_project(more: &str, files: &[(&str, &str)]) -> Loaded {
    let pyproject = project(more);
    load_folder(
        &[&[("pyproject.toml", &*pyproject), ("src/my_agent/__init__.py", CLASS)], files].concat(),
    )
}

fn class_and_requirements(loaded: Loaded) -> (String, String) {
    let Kind::Python { class, requirements } = loaded.unwrap().kind else { panic!("a program") };
    (class, requirements.unwrap_or_default())
}

fn requirements(loaded: Loaded) -> String {
    class_and_requirements(loaded).1
}

#[track_caller]
fn is_refused(loaded: Loaded, code: Code, words: &str) {
    let refusal = refusal(loaded);
    assert!(refusal.code == code && refusal.message.contains(words), "{refusal}");
}

fn locked(name: &str, version: &str, more: &str) -> String {
    format!(
        "[[package]]\nname = '{name}'\nversion = '{version}'\n\
         source = {{ registry = 'https://pypi.org/simple' }}\n\
         wheels = [{{ url = 'https://host.example/{name}.whl', hash = 'sha256:{name}' }}]\n{more}\n"
    )
}

/// A lock whose project has these `edges` and was declared with `requires`.
fn lock(edges: &str, requires: &str, rest: &str) -> String {
    format!(
        "version = 1\nrevision = 3\nrequires-python = '>=3.12'\n[[package]]\nname = 'my-agent'\n\
         version = '1.2'\nsource = {{ editable = '.' }}\ndependencies = [{edges}]\n\
         metadata.requires-dist = [{requires}]\n{rest}"
    )
}

fn lock_of_one() -> String {
    lock("{ name = 'a' }", "{ name = 'a', specifier = '>=1,<2' }", &locked("a", "1.5", ""))
}

#[test]
fn the_class_is_found_wherever_a_project_keeps_it_and_alike_in_its_zip() {
    let imports = "from a_framework import Agent";
    let named = "[tool.drydock]\nagent = 'my_agent.core:Mine'";
    let moved = "[tool.setuptools.packages.find]\nwhere = ['lib']";
    for (more, files, expected) in [
        ("", &[("src/my_agent/__init__.py", CLASS)][..], "my_agent:Agent"),
        (
            "",
            &[("src/my_agent/__init__.py", imports), ("src/my_agent/agent.py", CLASS)],
            "my_agent.agent:Agent",
        ),
        (
            "",
            &[("src/my_agent/__init__.py", CLASS), ("src/my_agent/agent.py", imports)],
            "my_agent:Agent",
        ),
        ("", &[("src/my_agent/agent.py", "def broken(:")], "my_agent.agent:Agent"),
        ("", &[("src/my_agent/__init__.py", CLASS), ("agent.py", imports)], "agent:Agent"),
        ("", &[("my_agent/agent.py", CLASS), ("other/agent.py", CLASS)], "my_agent.agent:Agent"),
        ("", &[("main.py", CLASS), ("tests/agent.py", CLASS)], "main:Agent"),
        (moved, &[("lib/other/agent.py", CLASS)], "other.agent:Agent"),
        (named, &[("src/my_agent/core.py", "class Mine: ..."), AGENT], "my_agent.core:Mine"),
    ] {
        let pyproject = project(more);
        let files = [files, &[("pyproject.toml", &pyproject)]].concat();
        assert_eq!(class_and_requirements(load_folder(&files)).0, expected);
        let wrapped =
            Vec::from_iter(files.iter().map(|(name, text)| (format!("top/{name}"), text)));
        assert_eq!(class_and_requirements(load_zip(&zip_of(&wrapped))).0, expected);
    }
}

#[test]
fn a_project_with_no_class_or_with_two_is_told_how_to_name_one() {
    let load = |files: &[(&str, &str)]| {
        load_folder(&[files, &[("pyproject.toml", &project(""))]].concat())
    };
    let without = load(&[("src/my_agent/__init__.py", "def main(): ...")]);
    is_refused(without, Code::MissingAgentClass, "no class Agent in src/my_agent/__init__.py");
    is_refused(
        load(&[("a/agent.py", CLASS), ("b/agent.py", CLASS)]),
        Code::MissingAgentClass,
        "[tool.drydock]",
    );
    is_refused(load(&[]), Code::MissingEntrypoint, "[tool.drydock]");
    is_refused(load(&[AGENT, (".gitignore", "agent.py")]), Code::MissingEntrypoint, "left out");
    is_refused(load_project("[tool.drydock]\nclass = 'a:B'", &[]), Code::InvalidProject, "`class`");
    is_refused(
        load_project("[tool.drydock]\nagent = 'a'", &[]),
        Code::InvalidProject,
        "not a class",
    );
    is_refused(load_project("[tool.drydock]\nagent = 'a:B'", &[]), Code::MissingEntrypoint, "a.py");
}

#[test]
fn without_a_lock_the_dependencies_of_the_project_and_its_folders_are_required() {
    let more = "dependencies = ['Rich [x] >= 1', 'win; os_name == \"nt\"', 'lib[fast]', 'my-agent[own]']\n\
                optional-dependencies = { own = ['via-own'], unused = ['no'] }\n\
                [dependency-groups]\ndev = ['no']\n\
                [tool.uv.sources]\nlib = { workspace = true }\nno = { git = 'https://host.example' }\n\
                leaf = { path = 'libs/leaf/' }";
    let lib = "[project]\nname = 'lib'\nversion = '3'\ndependencies = ['leaf; python_version == \"3.12\"']\n\
               optional-dependencies = { fast = ['via-extra'], slow = ['no'] }";
    let leaf = "[project]\nname = 'leaf'\nversion = '4'\ndependencies = ['via-leaf', 'lib']";
    let files = [
        ("libs/lib/pyproject.toml", lib),
        ("libs/lib/src/lib.py", ""),
        ("libs/leaf/pyproject.toml", leaf),
    ];
    let submission = load_project(more, &files).unwrap();
    let site = &submission.runtime.site_files;
    assert_eq!(site["folders.txt"], "src\n.\nlibs/leaf\nlibs/lib/src\nlibs/lib");
    assert!(site["lib-3.dist-info/METADATA"].contains("Name: lib\nVersion: 3\n"));
    assert_eq!(
        requirements(Ok(submission)),
        "Rich[x]>=1\nvia-extra\nvia-leaf; python_version == '3.12'\nvia-own\n"
    );
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    use Code::{InvalidProject, InvalidRequirements, UnsafeRequirement};
    let source = |source| format!("dependencies = ['a']\n[tool.uv.sources]\na = {{ {source} }}");
    for (more, code, words) in [
        (source("git = 'https://host.example/a'"), UnsafeRequirement, "a comes from git"),
        (
            source("url = 'https://host.example/a.whl'"),
            UnsafeRequirement,
            "a comes from git, a URL",
        ),
        (source("path = '../a'"), UnsafeRequirement, "../a, which is not a folder of the"),
        (source("path = '/etc'"), UnsafeRequirement, "/etc, which is not a folder of the"),
        (source("workspace = true"), UnsafeRequirement, "member a is not in the submission"),
        (source("index = 'mine'"), UnsafeRequirement, "run `uv lock`"),
        ("dependencies = ['a @ https://host.example']".into(), UnsafeRequirement, "is a URL"),
        ("dependencies = [\"a\\n--index-url=x\"]".into(), UnsafeRequirement, "pip option"),
        ("dependencies = ['a; nonsense']".into(), InvalidRequirements, "malformed marker"),
        ("dependencies = 'a'".into(), InvalidProject, "pyproject.toml:4: "),
        ("requires-python = '3.12'".into(), InvalidProject, "pyproject.toml:4: "),
        ("dynamic = ['dependencies']".into(), InvalidProject, "dynamic"),
        ("scripts = { '../x' = 'a:b' }".into(), InvalidProject, "no name for a script"),
        ("[tool.poetry.dependencies]\na = '^1'".into(), InvalidProject, "poetry export"),
        (
            "dependencies = ['a']\n[[tool.uv.index]]\nurl = 'x'".into(),
            InvalidProject,
            "tool.uv.index",
        ),
    ] {
        is_refused(load_project(&more, &[]), code, words);
        // An agent with a requirements.txt does not depend on any of this.
        for listed in ["", "a\n"] {
            let submission = load_project(&more, &[AGENT, ("requirements.txt", listed)]).unwrap();
            assert!(!listed.is_empty() || submission.runtime.warnings[0].contains(words), "{more}");
            assert_eq!(requirements(Ok(submission)), listed);
        }
    }
}

#[test]
fn a_project_that_would_take_long_to_check_is_refused() {
    let chain =
        String::from_iter((0..30_000).map(|n| format!("e{n} = ['my-agent[e{}]']\n", n + 1)));
    let more = format!("dependencies = ['my-agent[e0]']\n[project.optional-dependencies]\n{chain}");
    is_refused(load_project(&more, &[]), Code::InvalidProject, "too many dependencies");
}

#[test]
fn requirements_txt_comes_first_unless_it_is_empty_or_names_the_project() {
    let load = |listed| load_project("dependencies = ['a']", &[("requirements.txt", listed)]);
    assert!(load("b").unwrap().runtime.warnings[0].contains("it lacks a of pyproject.toml"));
    assert_eq!(load("A==1").unwrap().runtime.warnings, [""; 0]);
    for (listed, expected) in [
        ("b", "b\n"),
        ("# none", "a\n"),
        ("-e .\nb", "a\nb\n"),
        ("-e .\na==1 --hash=sha256:ab", "a==1 --hash=sha256:ab\n"),
    ] {
        assert_eq!(requirements(load(listed)), expected);
    }
}

#[test]
fn what_is_not_used_gets_a_warning() {
    let lock = lock_of_one();
    for (more, files, words) in [
        ("", &[("poetry.lock", "")][..], "poetry.lock is not read"),
        ("", &[("uv.lock", &*lock), (".gitignore", "*.lock")], "add the line `!/uv.lock`"),
        ("", &[("uv.lock", &*lock), ("requirements.txt", "a")], "uv.lock is not used"),
        ("", &[(".python-version", "my-virtualenv")], ".python-version is not used"),
        ("requires-python = '>=3.13'", &[(".python-version", "3.12")], "though requires-python"),
        ("requires-python = '~=3.11.7'", &[], "Python 3.11.2, though"),
        ("[build-system]\nbuild-backend = 'maturin'", &[], "nothing is compiled"),
    ] {
        let warnings = load_project(more, files).unwrap().runtime.warnings;
        assert!(warnings.len() == 1 && warnings[0].contains(words), "{warnings:?}");
    }
    let folder = folder_of(&[("pyproject.toml", &*project("")), ("src/pkg/agent.py", CLASS)]);
    let part = load_path(folder.path().join("src/pkg"), &Rules::own()).unwrap();
    assert!(part.runtime.warnings[0].contains("it is inside the project"));
}

#[test]
fn a_lock_gives_exactly_what_the_project_needs_on_linux() {
    let more = "dependencies = ['A[Fast] <2, >=1.0', 'win; platform_system == \"Windows\"', 'lib']\n\
                optional-dependencies.more = ['extra']\n[tool.uv.sources]\nlib = { path = 'lib' }";
    let forks = "dependencies = [\n\
        { name = 'fork', version = '1', marker = \"python_full_version == '3.12.*'\" },\n\
        { name = 'fork', version = '2', marker = \"python_full_version >= '3.14'\" }]\n\
        optional-dependencies = { fast = [{ name = 'fast' }], slow = [{ name = 'extra' }] }";
    let rest = [
        "optional-dependencies.more = [{ name = 'extra' }]\ndev-dependencies.dev = [{ name = 'dev' }]\n",
        &locked("a", "1.5", forks),
        &locked("fork", "1", ""),
        &locked("fork", "2", "sdist = { hash = 'sha256:source' }"),
        &locked("fast", "3", "dependencies = [{ name = 'a' }]"),
        &["extra", "dev", "leaf"].map(|name| locked(name, "1", "")).concat(),
        "[[package]]\nname = 'win'\nsource = { git = 'https://host.example' }\n",
        "[[package]]\nname = 'lib'\nsource = { directory = 'lib' }\ndependencies = [{ name = 'leaf' }]\n",
        "metadata.requires-dist = [{ name = 'leaf' }]\n",
    ];
    let lock = lock(
        "{ name = 'a', extra = ['fast'] }, { name = 'win', marker = \"sys_platform == 'win32'\" }, { name = 'lib' }",
        "{ name = 'a', extras = ['fast'], specifier = '>=1,<2' }, { name = 'lib', directory = 'lib' },\
         { name = 'win', marker = \"sys_platform == 'win32'\" }, { name = 'extra', marker = \"extra == 'more'\" }",
        &rest.concat(),
    );
    let lib = "[project]\nname = 'lib'\nversion = '1'\ndependencies = ['leaf']";
    let windows = format!("\u{feff}{}", lock.replace('\n', "\r\n"));
    let submission =
        load_project(more, &[("uv.lock", &windows), ("lib/pyproject.toml", lib)]).unwrap();
    let Runtime { is_locked, pythons, warnings, .. } = &submission.runtime;
    assert_eq!((*is_locked, &pythons[..], warnings.len()), (true, &[12, 13, 14][..], 0));
    assert_eq!(
        requirements(Ok(submission)),
        "a==1.5 --hash=sha256:a\nfast==3 --hash=sha256:fast\n\
         fork==1; python_version == '3.12' --hash=sha256:fork\n\
         fork==2; python_version == '3.14' or python_version >= '3.15' --hash=sha256:fork --hash=sha256:source\n\
         leaf==1 --hash=sha256:leaf\n"
    );
}

#[test]
fn a_lock_that_no_longer_fits_the_project_is_refused() {
    let lock = lock_of_one();
    let load = |more: &str| load_project(more, &[("uv.lock", &lock)]);
    let same = "dependencies = ['a>=1,<2']";
    assert!(load(same).is_ok() && load("dynamic = ['dependencies']").is_ok());
    for changed in ["", "'a>=1,<3'", "'a[x]>=1,<2'", "'a>=1,<2', 'b'", "'a>=1,<2; os_name==\"nt\"'"]
    {
        is_refused(load(&format!("dependencies = [{changed}]")), Code::StaleLock, "run `uv lock`");
    }
    for more in ["requires-python = '<3.12'", "[tool.uv]\noverride-dependencies = ['a==1']"] {
        is_refused(load(&format!("{same}\n{more}")), Code::StaleLock, "run `uv lock`");
    }
    let pinned = load_project(same, &[("uv.lock", &lock), (".python-version", "3.11")]);
    is_refused(pinned, Code::StaleLock, "not for Python 3.11");
}

#[test]
fn a_lock_cannot_steer_pip() {
    let registry = "registry = 'https://pypi.org/simple'";
    let load = |from, to| {
        load_project("dynamic = ['dependencies']", &[("uv.lock", &lock_of_one().replace(from, to))])
    };
    for (from, to, code, words) in [
        (registry, "git = 'https://host.example'", Code::UnsafeRequirement, "a comes from git"),
        (registry, "path = 'a.whl'", Code::UnsafeRequirement, "a comes from git, a URL or a file"),
        (registry, "editable = '../a'", Code::UnsafeRequirement, "not a folder of the submission"),
        ("'a'", "'a.tar.gz'", Code::UnsafeRequirement, "is a URL or a path"),
        ("'a'", "'-e .'", Code::InvalidLock, "no package"),
        ("'1.5'", "'1 --pre'", Code::InvalidLock, "uv.lock:"),
        ("sha256:a", "sha256:a --pre", Code::InvalidLock, "no SHA-2 hash for a"),
        ("sha256:a", "md5:a", Code::InvalidLock, "no SHA-2 hash for a"),
        (
            "revision = 3",
            "supported-markers = [\"os_name == 'nt'\"]",
            Code::InvalidLock,
            "not for Linux",
        ),
        ("version = 1\n", "version = 2\n", Code::InvalidLock, "the format 2"),
        ("{ name = 'a' }", "{ name = 'b' }", Code::InvalidLock, "lacks the package b"),
    ] {
        is_refused(load(from, to), code, words);
    }
    let mirrored = load("pypi.org", "me:password@mirror.example").unwrap();
    let warning = &mirrored.runtime.warnings[0];
    assert!(warning.contains("another index") && !warning.contains("password"), "{warning}");
    assert_eq!(requirements(Ok(mirrored)), "a==1.5 --hash=sha256:a\n");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    /// Package 0 is the project. An edge is for every system, or only for Windows.
    #[test]
    fn any_graph_gives_the_packages_that_can_be_reached(
        edges in prop::collection::vec((0..8_usize, 1..8_usize, any::<bool>()), 0..20),
    ) {
        let from = |package| {
            let own = edges.iter().filter(|edge| edge.0 == package);
            let marker = |is_for_all| if is_for_all { "" } else { ", marker = \"os_name == 'nt'\"" };
            String::from_iter(own.map(|(_, to, all)| format!("{{ name = 'p{to}'{} }},", marker(*all))))
        };
        let rest = (1..8).map(|n| locked(&format!("p{n}"), "1", &format!("dependencies = [{}]", from(n))));
        let lock = lock(&from(0), "", &String::from_iter(rest));
        let mut reached = [true, false, false, false, false, false, false, false];
        for (from, to, is_for_all) in edges.repeat(8) {
            reached[to] |= reached[from] && is_for_all;
        }
        let expected = (1..8).filter(|n| reached[*n]).map(|n| format!("p{n}==1 --hash=sha256:p{n}\n"));
        let loaded = load_project("dynamic = ['dependencies']", &[("uv.lock", &lock)]);
        prop_assert_eq!(requirements(loaded), String::from_iter(expected));
    }

    #[test]
    fn a_damaged_lock_is_refused_or_stays_inert(at in 0..400_usize, junk in r#"(-r|/|@|'|"|\n| |é|\[|=){1,3}"#) {
        let mut lock = lock_of_one();
        lock.insert_str(at % lock.len(), &junk);
        match load_project("dependencies = ['a>=1,<2']", &[("uv.lock", &lock)]) {
            Ok(submission) => {
                let text = requirements(Ok(submission));
                prop_assert!(!text.contains(['/', '@']) && !text.contains(" -r"), "{}", text);
            }
            refused => drop(refusal(refused)),
        }
    }
}
