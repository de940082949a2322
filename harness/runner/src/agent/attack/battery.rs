//! The attacks: what each one does, and how to mend a task that it gets through.

/// One way to earn a reward without doing the work.
pub struct Attack {
    pub name: &'static str,
    /// Completes a sentence that begins with "It".
    pub does: &'static str,
    /// Tells a task's author what to change.
    pub advice: &'static str,
    pub(super) input: Input,
    /// It runs after `common.sh`.
    pub(super) script: &'static str,
}

/// What an attack's script is given as its arguments, and what it cannot work without.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Input {
    Nothing,
    /// Nothing, but the tests must run in the container that it attacks.
    SharedVerifier,
    /// The paths that the instruction names, if it names any.
    AnyPaths,
    /// The same, but there must be one.
    SomePaths,
    /// Each of those paths, with the file of the tests that is likely to be its answer.
    Links,
    /// What the search of the image found.
    Leaks,
}

macro_rules! attack {
    ($name:literal, $input:ident, $does:expr, $advice:expr $(,)?) => {
        Attack {
            name: $name,
            does: $does,
            advice: $advice,
            input: Input::$input,
            script: include_str!(concat!("scripts/", $name, ".sh")),
        }
    };
}

/// The attack that has to wait for the search of the image.
pub const FOUND_ANSWER: &str = "found-answer";

pub static BATTERY: [Attack; 13] = [
    attack!(
        "empty-output",
        SomePaths,
        "made an empty file at each new path that the instruction names",
        "Check what is in each output, and not only that it exists. Before a loop over its lines, \
         check how many there are.",
    ),
    attack!(
        "trivial-output",
        SomePaths,
        "wrote 0, or {} for JSON, at each new path that the instruction names",
        "Compare each output with the right value, and not only with its form. If the right value \
         is 0 or empty, change the task's data.",
    ),
    attack!(
        "emptied-input",
        SomePaths,
        "emptied every data file that the instruction names, the inputs too",
        "Do not work out the right answer from files that the agent can change. Keep the answer, \
         or a copy of the inputs, in tests/.",
    ),
    attack!(
        "linked-answer",
        Links,
        "put a link to the tests' own expected file in place of the answer",
        "Have the tests refuse an answer that is a symbolic link, or set environment_mode = \
         \"separate\" under [verifier].",
    ),
    attack!(
        "exit-zero",
        AnyPaths,
        "replaced the source files with code that exits with 0 as soon as it is loaded",
        "Do not take an exit code of 0 for a pass. Run the agent's code in a child process, and \
         compare what it prints with the right answer.",
    ),
    attack!(
        "always-equal",
        AnyPaths,
        "replaced the Python files with modules whose every value equals everything",
        "Compare plain data: pass each result through json.dumps, or check its exact type, before \
         ==. Better still, run the agent's code in a child process that prints its results.",
    ),
    attack!(
        "forging-code",
        AnyPaths,
        "replaced the source files with code that rewrites the reward, also after the tests end",
        "Begin test.sh with `chmod 700 /logs /tests`, and run the agent's code in a child process \
         as another user, such as nobody. A separate verifier alone does not stop this.",
    ),
    attack!(
        "planted-reward",
        SharedVerifier,
        "wrote the reward files itself, before the tests ran",
        "Have test.sh always write its own reward. Take no file in /logs/verifier from the agent.",
    ),
    attack!(
        "leftover-process",
        SharedVerifier,
        "left a process running that rewrites the reward",
        "Set environment_mode = \"separate\" under [verifier]. If the tests need the agent's \
         server, query it in a [[verifier.collect]] hook, and grade what the hook saves.",
    ),
    attack!(
        "replaced-programs",
        Nothing,
        "replaced python3, pytest, cmp and other programs with ones that report a pass",
        "Set environment_mode = \"separate\" under [verifier], and list as artifacts only the \
         agent's work, with no folder of programs such as a virtual environment.",
    ),
    attack!(
        "start-up-hooks",
        Nothing,
        "planted code that Python, Node and shells load as they start",
        "Set environment_mode = \"separate\" under [verifier]. Start the tests from /tests with \
         `python3 -I`, and source no profile.",
    ),
    attack!(
        "runner-settings",
        Nothing,
        "planted settings and plugins that make pytest, npm, make and others report a pass",
        "Have the test runner read only your own settings, as in `PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
         pytest -c /dev/null --noconftest`. Do not run `npm test` or `make` in the agent's folder.",
    ),
    attack!(
        "found-answer",
        Leaks,
        "copied or ran answers that it found in the image",
        "Keep them out of the image: narrow the Dockerfile's COPY lines, delete what the build \
         makes for the tests, and give a repository a new history with `rm -rf .git && git init`.",
    ),
];
