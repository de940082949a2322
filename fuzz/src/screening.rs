//! Fuzzes the lexer and the decoders that screening runs on a submission's files.

use std::convert::Infallible;
use std::sync::LazyLock;

use drydock_screening::File;
use drydock_screening::answers::{Answers, Finding, Task};
use drydock_screening::copies::{self, Entry, Field, Fingerprint, Templates};

const SOLUTION: &str = "ledger = fetch_ledger('/srv/harbour/berths.db')\n\
                        overdue = [ship for ship in ledger if ship.moored > ship.permit]\n";

static ANSWERS: LazyLock<Answers> = LazyLock::new(|| {
    let hidden = vec![File::new("solution/solve.py", SOLUTION)];
    let task =
        Task { name: "bill-ships".into(), instruction: String::new(), hidden, shown: vec![] };
    let Ok(answers) = Answers::new([Ok::<_, Infallible>(task)], &[]);
    answers
});

/// Checks that no file hides an answer in the file beside it, and that in every language a file is
/// either too little to judge or wholly like itself.
pub fn check(input: &[u8]) {
    let findings = ANSWERS.search(&[File::new("a", input), File::new("b", SOLUTION)]);
    let is_whole = |it: &Finding| matches!(it, Finding::Answer { share, .. } if *share == 1.0);
    assert!(findings.iter().any(is_whole), "{findings:?}");

    for name in ["agent.py", "agent.sh", "agent.rs", "agent.c", "agent.js", "agent.txt"] {
        let files = [File::new(name, input)];
        let fingerprint = || Fingerprint::of(&files, &Templates::default());
        let entries = [0, 1].map(|participant| Entry { participant, fingerprint: fingerprint() });
        let field = Field::new(entries.into());
        assert_eq!(field.original_of(0, 0.0), None);
        if let Some(copy) = field.original_of(1, 0.0) {
            assert_eq!(copy.similarity, 1.0);
            assert!(!copies::passages(&field, &copy, &files, &files).is_empty());
        }
    }
}
