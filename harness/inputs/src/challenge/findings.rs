//! Puts what screening found into words, and into the form that a job stores.

use drydock_core::{Excerpt, Finding, FindingKind, Passage, secret};
use drydock_screening::copies::{NearCopy, Subject};
use drydock_screening::{self as screening, answers};

/// `original` is what to call the earlier submission.
pub fn of_copy(copy: &NearCopy, original: String, passages: Vec<screening::Passage>) -> Finding {
    let similarity = copy.similarity;
    let (kind, summary) = match copy.subject {
        Subject::Code => (
            FindingKind::CopiedCode,
            format!("its code is close to that of {original} (similarity {similarity:.2})"),
        ),
        Subject::Prompt(_) => (
            FindingKind::CopiedPrompt,
            format!("it has {:.0}% of a prompt of {original}", similarity * 100.0),
        ),
    };
    Finding { source: Some(original), similarity: Some(similarity), ..new(kind, summary, passages) }
}

pub fn of_answers(finding: answers::Finding) -> Finding {
    match finding {
        answers::Finding::Answer { task, file, share, passages } => {
            let summary = format!("it holds {:.0}% of {file} of the task {task}", share * 100.0);
            let finding = new(FindingKind::StoredAnswer, summary, passages);
            Finding { source: Some(task), similarity: Some(share), ..finding }
        }
        answers::Finding::Names { count, passages } => {
            new(FindingKind::TaskNames, format!("it names {count} of the tasks"), passages)
        }
        answers::Finding::TooLarge { file, limit } => {
            let summary = format!("it could not be searched in full: {file} unpacks past {limit}");
            new(FindingKind::TooLarge, summary, Vec::new())
        }
    }
}

fn new(kind: FindingKind, summary: String, passages: Vec<screening::Passage>) -> Finding {
    let passage = |screening::Passage { found, source }| Passage {
        found: excerpt(found),
        source: excerpt(source),
    };
    let passages = passages.into_iter().map(passage).collect();
    Finding { kind, summary, source: None, similarity: None, passages }
}

/// A participant's code may hold a key, which must not reach a report.
fn excerpt(screening::Excerpt { file, line, text }: screening::Excerpt) -> Excerpt {
    let hide = |text: String, key| text.replace(key, "[a key]");
    let text = secret::keys_in(&text).fold(secret::redact(&text).into_owned(), hide);
    Excerpt { file, line, text }
}
