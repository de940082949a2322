//! What screening found in a challenge's submissions, as a job stores it.

use serde::{Deserialize, Serialize};

/// One reason why screening holds a submission.
#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    /// What sort of reason it is.
    pub kind: FindingKind,
    /// The reason in words, such as "its code is close to that of ada.zip (similarity 0.93)".
    pub summary: String,
    /// The earlier submission, or the task, that it matches.
    pub source: Option<String>,
    /// How close the match is, from 0 to 1.
    pub similarity: Option<f64>,
    /// The longest matching passages.
    pub passages: Vec<Passage>,
}

/// The reasons that screening can have.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    /// Its code is close to an earlier submission's.
    CopiedCode,
    /// It has much of an earlier submission's prompt.
    CopiedPrompt,
    /// It holds much of a task's solution or tests.
    StoredAnswer,
    /// It holds a list of the tasks' names.
    TaskNames,
    /// It unpacks to more than can be searched.
    TooLarge,
}

/// A part of a submission, beside what it matches.
#[derive(Clone, Serialize, Deserialize)]
pub struct Passage {
    /// The part of the submission.
    pub found: Excerpt,
    /// The part of the earlier submission or of the task.
    pub source: Excerpt,
}

/// Some lines of a file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Excerpt {
    /// The file's path, and then any encodings that were undone, as in `agent.py > base64`.
    pub file: String,
    /// The number of the first line, if the text is from a file.
    pub line: Option<usize>,
    /// The lines.
    pub text: String,
}
