//! Fuzzes the patches that a model writes, by applying them to files in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use baseagent::{ToolError, Workspace};
use drydock_bridge::{Backend, Chunk, Environment, Error, ErrorKind, Kind, Reply, Request, Result};
use futures_util::future::BoxFuture;

use crate::support::{block_on, entry};

/// Checks that a patch that fails changes nothing, that one that applies invents no text, and that
/// a correct diff gives exactly its new file.
///
/// The input is a patch, a NUL and the content of the file `f`. If it starts with `=`, it is
/// instead a byte of options and the lines to make a correct diff from.
pub fn check(input: &[u8]) {
    if let [b'=', options, lines @ ..] = input {
        return correct_diff(*options, &String::from_utf8_lossy(lines));
    }
    let mut parts = input.splitn(2, |byte| *byte == 0);
    let patch = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let content = parts.next().unwrap_or(b"a\nb\nc\n");
    let mut before = Files::from([file("/f", content), file("/d/g", b"a\n")]);
    before.insert("/link".into(), Node::Link("f".into()));
    let (outcome, after) = apply(&patch, &before);
    if let Err(error) = outcome {
        return assert_eq!(after, before, "{error}");
    }
    let mut known = [false; 256];
    for byte in [patch.as_bytes(), content, b"af\r\n"].concat() {
        known[usize::from(byte)] = true;
    }
    for node in after.values() {
        if let Node::File(content, _) = node {
            assert!(content.iter().all(|byte| known[usize::from(*byte)]), "{after:?}");
        }
    }
}

/// Takes `-` and `+` lines as removed and added and any other as kept, and writes the diff as
/// `diff -U` would. `options` gives the lines of context, and whether the last line has no ending.
fn correct_diff(options: u8, text: &str) {
    let context = usize::from(options & 3);
    let lacks_last_newline = options & 4 != 0;
    let text = if lacks_last_newline { text.to_owned() } else { format!("{text}\n") };
    // Without context, the patch engine gives new lines the file's line endings and puts them after
    // its byte order mark. The result may then differ from the input on purpose.
    if context == 0 && text.contains(['\r', '\u{FEFF}']) {
        return;
    }
    let mut lines: Vec<_> = text
        .split_inclusive('\n')
        .map(|line| match line.split_at_checked(1) {
            Some((sign @ ("-" | "+"), rest)) => (sign, rest),
            _ => (" ", line),
        })
        .collect();
    lines.retain(|(_, line)| !line.is_empty());
    let side = |lines: &[(&str, &str)], without: &str| -> Vec<String> {
        lines.iter().filter(|(sign, _)| *sign != without).map(|(_, it)| (*it).into()).collect()
    };
    let range = |start: usize, end: usize, without| {
        let count = side(&lines[start..end], without).len();
        format!("{},{count}", side(&lines[..start], without).len() + usize::from(count > 0))
    };
    let shown = |index: &usize| {
        let mut near = lines.iter().take(index + context + 1).skip(index.saturating_sub(context));
        near.any(|(sign, _)| *sign != " ")
    };
    let shown: Vec<_> = (0..lines.len()).filter(shown).collect();
    let mut hunks = String::new();
    for run in shown.chunk_by(|a, b| a + 1 == *b) {
        let (start, end) = (run[0], run[0] + run.len());
        hunks += &format!("@@ -{} +{} @@\n", range(start, end, "+"), range(start, end, "-"));
        hunks.extend(lines[start..end].iter().flat_map(|(sign, line)| [*sign, *line]));
    }
    if hunks.is_empty() {
        return;
    }
    if !hunks.ends_with('\n') {
        hunks += "\n\\ No newline at end of file\n";
    }
    let [before, after] = ["+", "-"].map(|it| [file("/f", side(&lines, it).concat().as_bytes())]);
    let (outcome, files) = apply(&format!("--- a/f\n+++ b/f\n{hunks}"), &before.into());
    assert_eq!(files, after.into(), "{outcome:?} from {hunks:?}");
}

fn apply(patch: &str, files: &Files) -> (Result<String, ToolError>, Files) {
    let files = Arc::new(Mutex::new(files.clone()));
    let environment = Environment::new(Memory(files.clone()));
    let outcome = block_on(async {
        let workspace = Workspace::open(environment, BTreeMap::new(), "/", None).await?;
        baseagent::patch::apply(patch, &workspace).await
    });
    (outcome, std::mem::take(&mut files.lock().expect("no panic so far")))
}

/// Files and links, by absolute path. A folder exists while something is in it.
type Files = BTreeMap<String, Node>;

#[derive(Clone, Debug, PartialEq)]
enum Node {
    File(drydock_bridge::Data, u32),
    Link(String),
}

fn file(path: &str, content: &[u8]) -> (String, Node) {
    (path.into(), Node::File(content.into(), 0o644))
}

struct Memory(Arc<Mutex<Files>>);

impl Memory {
    fn answer(&self, request: Request) -> Option<Reply> {
        let files = &mut *self.0.lock().expect("no panic so far");
        let holds = |folder: &str, path: &str| {
            path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
        };
        let is_folder = |path: &str| path == "/" || files.keys().any(|it| holds(path, it));
        let is_free = |path: &str| !is_folder(path) && !files.keys().any(|it| holds(it, path));
        Some(match request {
            Request::Stat(stat) => Reply::Stat(match files.get(&stat.path) {
                Some(Node::File(_, mode)) => Some(entry(stat.path, Kind::File, *mode, None)),
                Some(Node::Link(to)) => Some(entry(stat.path, Kind::Symlink, 0, Some(to.clone()))),
                None => is_folder(&stat.path).then(|| entry(stat.path, Kind::Dir, 0, None)),
            }),
            Request::ReadFile(read) => {
                let Node::File(data, _) = files.get(&read.path)? else { return None };
                Reply::ReadFile(Chunk { data: data.clone(), eof: true })
            }
            Request::WriteFile(write) if is_free(&write.path) => {
                let mode = match files.get(&write.path) {
                    Some(Node::Link(_)) => panic!("{} is written through a link", write.path),
                    Some(Node::File(_, mode)) => *mode,
                    None => 0o644,
                };
                files.insert(write.path, Node::File(write.data, write.mode.unwrap_or(mode)));
                Reply::WriteFile(())
            }
            Request::Symlink(link) if is_free(&link.path) && !link.target.is_empty() => {
                files.insert(link.path, Node::Link(link.target));
                Reply::Symlink(())
            }
            Request::Remove(remove) if !is_folder(&remove.path) => {
                files.remove(&remove.path);
                Reply::Remove(())
            }
            _ => return None,
        })
    }
}

impl Backend for Memory {
    fn request(&self, request: Request) -> BoxFuture<'_, Result<Reply>> {
        let reply = self.answer(request).ok_or_else(|| Error::new(ErrorKind::Io, "refused"));
        Box::pin(std::future::ready(reply))
    }
}
