//! Turns a set of credentials into the replacers that hide them and that put them back.

use std::sync::Arc;

use super::credential::Credential;
use super::forms;
use super::replacer::Replacer;

/// How every marker begins. `]` ends it.
pub const MARKER: &str = "[redacted:";
/// What sealed text has where the original had [`MARKER`] itself. So an agent cannot obtain a
/// credential by writing its marker.
const ESCAPED_MARKER: &str = "[redacted::";
/// Stands for the piece of a credential that was left where text was cut.
pub const FRAGMENT: &[u8] = b"[redacted]";
const MIN_FRAGMENT_BYTES: usize = 4;

/// What a guest puts around the number of bytes that it left out of a command's output.
const OMISSION: [&[u8]; 2] = [b"\n[... ", b" bytes omitted ...]\n"];

pub struct Redactor {
    pub credentials: Vec<Arc<Credential>>,
    /// Puts markers in place of credentials.
    pub hide: Arc<Replacer>,
    /// Like `hide`, but [`unsealer`] can undo it exactly.
    pub seal: Arc<Replacer>,
}

impl Redactor {
    pub fn new(credentials: Vec<Arc<Credential>>) -> Self {
        let rules = Vec::from_iter(credentials.iter().flat_map(|it| rules(&it.label, it)));
        let escape = (MARKER.to_owned(), ESCAPED_MARKER.to_owned());
        let seal = Replacer::new([escape].into_iter().chain(rules.clone()));
        Self { credentials, hide: Arc::new(Replacer::new(rules)), seal: Arc::new(seal) }
    }

    pub fn redact_output(&self, output: &[u8]) -> Vec<u8> {
        let output = self.hide.replace(output);
        let mut redacted = Vec::with_capacity(output.len());
        let mut rest = output.as_slice();
        // The guest makes one cut. The limit bounds the work for output that imitates it.
        for _ in 0..8 {
            let Some((head, note, tail)) = split_at_omission(rest) else { break };
            let fragment = |length: usize| if length < MIN_FRAGMENT_BYTES { 0 } else { length };
            let before = fragment(self.hide.unfinished_end(head));
            let after = fragment(self.hide.unfinished_start(tail));
            let mark = |length: usize| if length == 0 { &[] } else { FRAGMENT };
            redacted
                .extend([&head[..head.len() - before], mark(before), note, mark(after)].concat());
            rest = &tail[after..];
        }
        redacted.extend_from_slice(rest);
        redacted
    }
}

/// Undoes [`Redactor::seal`], given each credential with the label that it had then.
pub fn unsealer<'a>(labelled: impl Iterator<Item = (&'a str, &'a Credential)>) -> Replacer {
    let rules = labelled.flat_map(|(label, credential)| rules(label, credential));
    let escape = (ESCAPED_MARKER.to_owned(), MARKER.to_owned());
    Replacer::new(rules.map(|(form, marker)| (marker, form)).chain([escape]))
}

/// The label in a marker.
pub fn label_of(marker: &str) -> Option<&str> {
    marker.strip_prefix(MARKER)?.split([':', ']']).next()
}

/// Each form of a credential, with its marker.
fn rules(label: &str, credential: &Credential) -> impl Iterator<Item = (String, String)> {
    let forms = forms::of(credential.value.expose()).into_iter();
    forms.map(move |form| (form.text, format!("{MARKER}{label}{}]", form.name)))
}

/// Splits `output` into what is before its first omission line, that line, and what is after it.
fn split_at_omission(output: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let [opening, closing] = OMISSION;
    memchr::memmem::find_iter(output, opening).find_map(|start| {
        let number = &output[start + opening.len()..];
        let digits = number.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let tail = number[digits..].strip_prefix(closing)?;
        Some((&output[..start], &output[start..output.len() - tail.len()], tail))
    })
}
