//! What the gateway does with each thing that a request can hold.
//!
//! Providers keep adding ways to reach the web, another model or a dearer tier. So a field, a tool
//! or a beta is forwarded only if a table here says so, or the organizer does. Each provider has a
//! table, and all of them apply to every request, since many servers accept a mixture of formats.
//! The tests in `tests/sdks.rs` fail if an official SDK has a name that no table has.

mod anthropic;
mod check;
mod gemini;
mod openai;
mod servers;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

pub use self::check::Policy;

/// The kind of thing that a rule is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// A field of the request. If a field has rules for `FIELD.KEY`, its keys are fields too.
    Field,
    /// A tool's type, or the type of its environment. The date at its end does not count.
    Tool,
    /// The type of an item or a part in the conversation. One with no rule is forwarded, since the
    /// rules for its keys decide whether it points outside.
    Content,
    /// A key anywhere in the conversation. `OWNER.KEY` is the key in an object of the type `OWNER`,
    /// or in one under the key `OWNER`. The value of a key that is forwarded is not looked into.
    ContentKey,
    /// A value of a header such as `anthropic-beta`. The date at its end does not count.
    Beta,
    /// The first segment of a path, or Gemini's `:METHOD`. The paths that a format serves come first.
    Path,
}

/// What the gateway does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Forward,
    /// It is forwarded. It only labels the request, and differs between runs, so a replay ignores it.
    Label,
    /// The request goes on without it, since that choice is the organizer's.
    Remove,
    /// The request is refused. A beta is removed instead: it only unlocks fields and tools, and
    /// those are refused if the request has them.
    Refuse(Reason),
}

/// Why something is not forwarded.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Reason {
    #[error("it reaches outside the task's container")]
    Outside,
    #[error("it keeps or reads state at the provider")]
    State,
    #[error("it changes the price, or uses another model")]
    Price,
    #[error("drydock does not know it, and it might reach outside or change the price")]
    Unknown,
}

/// A verdict, and the names that it is for, with spaces between them.
type Rule = (Part, Verdict, &'static str);

const OUTSIDE: Verdict = Verdict::Refuse(Reason::Outside);
const STATE: Verdict = Verdict::Refuse(Reason::State);
const PRICE: Verdict = Verdict::Refuse(Reason::Price);

/// Each name in the tables, with its verdict.
pub fn rules() -> impl Iterator<Item = (Part, &'static str, Verdict)> {
    let tables = [openai::RULES, anthropic::RULES, gemini::RULES, servers::RULES];
    tables.into_iter().flatten().flat_map(|&(part, verdict, names)| {
        names.split_whitespace().map(move |name| (part, name, verdict))
    })
}

/// What the tables say of `name`, if they have it.
pub fn verdict(part: Part, name: &str) -> Option<Verdict> {
    static VERDICTS: LazyLock<HashMap<(Part, String), Verdict>> = LazyLock::new(|| {
        rules().map(|(part, name, verdict)| ((part, plain(part, name).into()), verdict)).collect()
    });
    VERDICTS.get(&(part, plain(part, name).into_owned())).copied()
}

/// Why the gateway does not serve `path`, which has no version in front.
pub fn reason_against_path(path: &str) -> Reason {
    let name = match path.rsplit_once(':') {
        Some((model, _)) if model.starts_with("/models/") => &path[model.len()..],
        _ => path.split('/').nth(1).unwrap_or_default(),
    };
    match verdict(Part::Path, name) {
        Some(Verdict::Refuse(reason)) => reason,
        _ => Reason::Unknown,
    }
}

/// The form in which names are compared. Some servers ignore the case of keys, and Google takes
/// both `fileUri` and `file_uri`.
fn plain(part: Part, name: &str) -> Cow<'_, str> {
    let fold = |name: &str| name.replace('_', "").to_lowercase().into();
    let undated = name.trim_end_matches(|character| matches!(character, '0'..='9' | '-' | '_'));
    match part {
        Part::Field | Part::Content | Part::Path => name.into(),
        Part::Beta => undated.into(),
        Part::Tool => fold(undated),
        Part::ContentKey => fold(name),
    }
}
