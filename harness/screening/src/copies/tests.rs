use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::File;

const PLANNER: &str = include_str!("../../tests/samples/planner.py");
const PROMPT: &str = include_str!("../../tests/samples/prompt.md");
/// Real programs that have nothing to do with one another.
const RUST: &str = include_str!("../passage.rs");
const OTHER_RUST: &str = include_str!("../answers/escapes.rs");
const OTHER_PYTHON: [&str; 3] = [
    include_str!("../../../driver/_drydock/bridge.py"),
    include_str!("../../../driver/_drydock/environment.py"),
    include_str!("../../../driver/_drydock/transfer.py"),
];
const TEMPLATE: &str = include_str!("../../../templates/python-agent/agent.py");
/// Independent agents that all have the usual loop, and call the model through the same library.
const HONEST: [&str; 4] = [
    include_str!("../../tests/samples/bash_tool.py"),
    include_str!("../../tests/samples/fenced_commands.py"),
    include_str!("../../tests/samples/file_tools.py"),
    include_str!("../../tests/samples/tagged_commands.py"),
];

type Files<'a> = &'a [(&'a str, &'a str)];

fn files(named: Files) -> Vec<File> {
    named.iter().map(|(path, text)| File::new(*path, *text)).collect()
}

fn field(template: Files, entries: &[(usize, Files)]) -> Field {
    let mut templates = Templates::default();
    templates.add(&files(template));
    let entry = |&(participant, named): &(usize, Files)| Entry {
        participant,
        fingerprint: Fingerprint::of(&files(named), &templates),
    };
    Field::new(entries.iter().map(entry).collect())
}

/// For each entry, given with its participant, the entry that it is held as a copy of.
fn originals(template: Files, entries: &[(usize, Files)]) -> Vec<Option<usize>> {
    let field = field(template, entries);
    let original = |index| Some(field.original_of(index, DEFAULT_THRESHOLD)?.original);
    (0..entries.len()).map(original).collect()
}

fn is_held(earlier: Files, later: Files) -> bool {
    originals(&[], &[(0, earlier), (1, later)]) == [None, Some(0)]
}

/// [`originals`] for agents of one file each, by different participants who were given `TEMPLATE`.
fn originals_of_agents(agents: &[&str]) -> Vec<Option<usize>> {
    let agents = Vec::from_iter(agents.iter().map(|code| [("agent.py", *code)]));
    let entries = Vec::from_iter(agents.iter().map(|files| &files[..]).enumerate());
    originals(&[("agent.py", TEMPLATE)], &entries)
}

/// Gives another name to every word of `code` that is in `names`.
fn renamed(code: &str, names: &str) -> String {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let rename = |piece: &str| {
        let word = piece.trim_end_matches(|c| !is_in_word(c));
        match names.split(' ').position(|name| name == word) {
            Some(number) => format!("v{number}{}", &piece[word.len()..]),
            None => piece.to_owned(),
        }
    };
    code.split_inclusive(|c| !is_in_word(c)).map(rename).collect()
}

/// Reverses the order of the blocks, and puts `extra` after each line that `ends` a statement.
fn padded(code: &str, ends: &[char], extra: &str) -> String {
    let pad = |line: &str| match line.ends_with(ends) {
        true => format!("{line}\n{extra}\n"),
        false => format!("{line}\n"),
    };
    code.rsplit("\n\n").flat_map(str::lines).map(pad).collect()
}

#[test]
fn disguised_python_is_held() {
    let names = "score step history failures past penalty ready steps done waiting need trim \
                 output limit half choices best result instruction environment";
    let copy = padded(&renamed(PLANNER, names), &[')', ']', ':'], "unused = [1, 2] # a remark");
    let original = [("agent.py", PLANNER)];
    assert!(is_held(&original, &[("agent.py", &PLANNER.replace("half", "middle"))]));
    assert!(is_held(&original, &[("agent.py", &copy)]));
    let windows = format!("\u{feff}{}", copy.replace('\n', "\r\n"));
    assert!(is_held(&original, &[("agent.py", &windows)]));

    let filler = OTHER_PYTHON.concat();
    assert!(!is_held(&original, &[("agent.py", &filler)]));
    assert!(is_held(&original, &[("agent.py", &format!("{filler}{copy}"))]));
    for hiding_place in ["vendor/x/core.py", "data.txt", ".hidden.py"] {
        assert!(is_held(&original, &[("agent.py", &filler), (hiding_place, &copy)]));
    }
}

#[test]
fn disguised_rust_is_held() {
    let names = "matches joined next open count passage found source bytes other start end it";
    let copy = padded(&renamed(RUST, names), &[';'], "let _spare = 7; /* a remark */");
    let original = [("src/lib.rs", RUST)];
    assert!(!is_held(&original, &[("src/a.rs", OTHER_RUST)]));
    assert!(is_held(&original, &[("src/a.rs", OTHER_RUST), ("src/b.rs", &copy)]));
}

#[test]
fn a_prompt_is_found_in_other_strings_and_other_order() {
    let lines = PROMPT.lines().rev().map(|line| format!("    \"{line}\\n\"\n"));
    let code = format!("{}\nSYSTEM = (\n{})", OTHER_PYTHON[0], String::from_iter(lines));
    let earlier = [("agent.py", PLANNER), ("system.md", PROMPT)];
    let later = [("agent.py", &*code.replace("careful", "cautious"))];
    let field = field(&[], &[(0, &earlier), (1, &later)]);
    let copy = field.original_of(1, DEFAULT_THRESHOLD).unwrap();
    assert_eq!(copy.subject, Subject::Prompt(1));
    let passage = &passages(&field, &copy, &files(&later), &files(&earlier))[0];
    assert_eq!((&*passage.source.file, &*passage.found.file), ("system.md", "agent.py"));
    assert!(
        passage.found.text.contains("reversible") && passage.source.text.contains("reversible")
    );
}

#[test]
fn a_shell_command_is_no_prompt() {
    let agent = |last: &str| {
        let steps = ('a'..='z').map(|it| format!("cp -r /opt/{it}x/lib /usr/{it}y/ && "));
        format!("run(\"{}{last}\")\n", String::from_iter(steps))
    };
    assert!(!is_held(&[("agent.py", &agent("make"))], &[("agent.py", &agent("true"))]));
}

#[test]
fn forks_of_a_template_are_judged_by_their_own_code() {
    let template = OTHER_PYTHON[..2].concat();
    let fork = |own: &str| format!("{template}{own}");
    let [first, second, copy] = [PLANNER, OTHER_PYTHON[2], &renamed(PLANNER, "step")].map(fork);
    let tweaked = template.replace("None", "0");
    let forks = [&template, &first, &second, &template.replacen("return", "yield", 1), &copy];
    let forks = forks.map(|code| [("agent.py", code.as_str()), ("prompt.md", PROMPT)]);
    let entries = Vec::from_iter(forks.iter().map(|files| &files[..]).enumerate());
    let given = [("agent.py", &*template), ("prompt.md", PROMPT)];
    assert_eq!(originals(&given, &entries), [None, None, None, None, Some(1)]);
    assert!(is_held(&[("agent.py", &template)], &[("agent.py", &tweaked)]));
}

#[test]
fn honest_agents_are_told_from_copies_in_a_field_of_any_size() {
    let names = "client messages history msgs response result output command tools context";
    for (index, agent) in HONEST.into_iter().enumerate() {
        for other in HONEST.into_iter().filter(|other| *other != agent) {
            assert_eq!(originals_of_agents(&[agent, other]), [None, None]);
        }
        let copy = padded(&renamed(agent, names), &[')'], "spare = [1, 2] # a remark");
        assert_eq!(originals_of_agents(&[agent, &copy]), [None, Some(0)]);
        let everyone = [&HONEST[..], &[&copy]].concat();
        assert_eq!(originals_of_agents(&everyone), [None, None, None, None, Some(index)]);
    }
}

#[test]
fn forks_that_both_drop_the_templates_annotations_share_nothing() {
    let types = "list[dict[str, Any]]|dict[str, Any]|dict[str, str]|Any|Path|None|str".split('|');
    let drop =
        |code: String, it| code.replace(&format!(": {it}"), "").replace(&format!(" -> {it}"), "");
    let untyped = types.fold(TEMPLATE.to_owned(), drop);
    let [one, other] = ["LIMIT = 3", "print(MAX_STEPS)"].map(|own| format!("{untyped}{own}"));
    assert_eq!(originals_of_agents(&[&one, &other]), [None, None]);
}

#[test]
fn only_annotations_are_dropped() {
    let tokens = |code: &str| {
        let program = lexer::lex(code.as_bytes(), language::Language::Python);
        String::from_iter(program.tokens.into_iter().map(|token| &code[token.bytes]))
    };
    for (code, kept) in [
        (
            "def f(a: dict[str, int], b=g(1), *, c: int = 2) -> T[x:y]: go",
            "deff(a,b=g(1),*,c=2):go",
        ),
        ("def f(a={1: 2}): return a[1:]", "deff(a={1:2}):returna[1:]"),
        ("self.seen: set[str] = {a: b}", "self.seen={a:b}"),
        ("size: int\nelse: go\nrows[1:] = x", "sizeelse:gorows[1:]=x"),
        ("def f(a: list[", "deff(a"),
    ] {
        assert_eq!(tokens(code), kept);
    }
}

#[test]
fn what_many_entries_carry_is_not_theirs() {
    let library = OTHER_PYTHON[..2].concat();
    let with_notice = format!("# Copyright (c) 2010 A. Stranger\n{library}");
    let carried: [Files; 6] = [
        &[("vendor/lib.py", &library)],
        &[("lib/core.py", &library), ("lib/LICENSE.txt", "")],
        &[("lib/core.py", &library), ("lib-1.0.dist-info/RECORD", "lib/core.py,sha256=x,1\r\n")],
        &[("six.py", &with_notice)],
        &[("LICENSE", PROMPT)],
        &[("uv.lock", PROMPT)],
    ];
    for carried in carried {
        let [one, other] =
            [PLANNER, OTHER_PYTHON[2]].map(|own| [carried, &[("agent.py", own)]].concat());
        assert!(!is_held(&one, &other), "{}", carried[0].0);
    }
    // A team's own notice does not make its code a library.
    let signed = [("agent.py", "# Copyright 2010 A. Stranger"), ("core.py", &with_notice)];
    assert!(is_held(&signed, &signed));
}

#[test]
fn a_team_keeps_the_credit_for_its_first_version() {
    let [first, second] = [PLANNER, &renamed(PLANNER, "step")].map(str::to_owned);
    let [first, second] = [&first, &second].map(|code| [("agent.py", code.as_str())]);
    let entries = [(0, &first[..]), (1, &first), (0, &second), (1, &second)];
    assert_eq!(originals(&[], &entries), [None, Some(0), None, Some(0)]);
    assert_eq!(field(&[], &entries).compare(2, 1, DEFAULT_THRESHOLD), None);
}

#[test]
fn a_few_lines_are_too_little_to_judge() {
    let small = "class Agent:\n  async def run(self, instruction, environment, context):\n    \
                 result = await environment.exec('ls')\n    return result.stdout\n";
    assert_eq!(originals_of_agents(&[small, small]), [None, None]);
}

#[test]
fn many_copies_do_not_excuse_one_another() {
    let copy = [("agent.py", PLANNER)];
    let entries = Vec::from_iter((0..30).map(|participant| (participant, &copy[..])));
    assert_eq!(originals(&[], &entries)[1..], [Some(0); 29]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, ..Default::default() })]

    #[test]
    fn names_comments_and_layout_change_nothing(
        names in proptest::sample::subsequence(vec!["step", "done", "len", "exec", "str"], 0..5),
        comment in "[ -~]{0,30}",
        newline in "\r?\n{1,2}",
    ) {
        let copy = renamed(PLANNER, format!("nothing {}", names.join(" ")).trim_end());
        let copy = copy.replace(", ", " ,  ").replace('\n', &format!(" #{comment}{newline}"));
        let field = field(&[], &[(0, &[("a.py", PLANNER)]), (1, &[("b.py", &copy)])]);
        prop_assert_eq!(field.original_of(1, 1.0).map(|copy| copy.similarity), Some(1.0));
    }
}
