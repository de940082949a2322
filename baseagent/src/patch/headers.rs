//! Works out from a unified diff's headers which file is meant, and what happens to it.

use super::change::{Action, Change, DoubtfulHeader, Hunk, Mode};
use crate::workspace::split;

#[derive(Default)]
pub(super) struct Headers {
    old: String,
    new: String,
    added: bool,
    deleted: bool,
    /// From git's `rename` and `copy` lines, which have no `a/` or `b/`.
    from: Option<String>,
    to: Option<String>,
    copied: bool,
    mode: Option<Mode>,
    pub doubt: Option<DoubtfulHeader>,
}

impl Headers {
    /// Reads the two names after `diff --git`. A name may hold spaces, so the text is split in the
    /// middle. The names differ in length only for a rename or a copy, and later lines then give
    /// them.
    pub(super) fn git(names: &str) -> Self {
        let (old, new) = names.split_at_checked(names.len() / 2).unwrap_or_default();
        Self { old: unquote(old), new: unquote(new.trim_start()), ..Self::default() }
    }

    /// Reads the text after `---` and `+++`.
    pub(super) fn read_names(&mut self, old: &str, new: &str) {
        let read = |text: &str| {
            let (name, time) = text.split_once('\t').unwrap_or((text.trim_end(), ""));
            (unquote(name), name == "/dev/null", time.starts_with("1970-01-01 00:00:00.0"))
        };
        let (old, no_old, old_epoch) = read(old);
        let (new, no_new, new_epoch) = read(new);
        // `diff -N` dates a missing file at the epoch.
        self.added |= no_old || (old_epoch && !new_epoch);
        self.deleted |= no_new || (new_epoch && !old_epoch);
        if !no_old {
            self.old = old;
        }
        if !no_new {
            self.new = new;
        }
    }

    /// Reads one of git's extended header lines, such as `new mode 100755`. Other text is ignored,
    /// unless it looks like a line of a hunk.
    pub(super) fn read_extended(&mut self, line: &str) -> Result<(), &'static str> {
        match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
            [verb @ ("rename" | "copy"), "from", name] => {
                self.from = Some(unquote(name));
                self.copied = verb == "copy";
            }
            ["rename" | "copy", "to", name] => self.to = Some(unquote(name)),
            ["deleted", "file", _] => self.deleted = true,
            ["new", "file", mode] => (self.added, self.mode) = (true, read_mode(mode)?),
            ["new", "mode", mode] => self.mode = read_mode(mode)?,
            ["index", _, mode] => {
                self.mode = self.mode.or(read_mode(mode)?.filter(|mode| *mode == Mode::Link));
            }
            _ if line.starts_with(['+', '-']) && !matches!(line, "-- " | "---") => {
                return Err("is outside a hunk; put `---`, `+++` and `@@` lines above the changes");
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn into_change(self, hunks: Vec<Hunk>) -> Result<Change, String> {
        let mut names = self.candidate_paths();
        let action = match (self.from, self.to) {
            (Some(from), Some(to)) if self.copied => Action::Copy { from, to },
            (Some(from), Some(to)) => Action::Rename { from, to },
            _ if names.is_empty() => return Err("a header of the patch names no file".into()),
            _ if self.added => Action::Add(names.swap_remove(0)),
            _ if self.deleted => Action::Delete(names.swap_remove(0)),
            _ => Action::Update(names),
        };
        Ok(Change { action, hunks, mode: self.mode, doubt: self.doubt })
    }

    pub(super) fn names_a_file(&self) -> bool {
        !self.candidate_paths().is_empty()
    }

    /// Whether the two names are related as a header's usually are: `a/f` and `b/f`, `f.orig` and
    /// `f`, or `/dev/null` and any name.
    pub(super) fn has_related_names(&self) -> bool {
        let [old, new] = [&self.old, &self.new].map(|path| split(path).1);
        old.starts_with(new) || new.starts_with(old)
    }

    /// The paths that may be meant, likeliest first.
    fn candidate_paths(&self) -> Vec<String> {
        let (old, new) = (self.old.as_str(), self.new.as_str());
        let mut names = match (old.strip_prefix("a/"), new.strip_prefix("b/")) {
            (Some(old), Some(new)) => vec![new, old],
            (Some(name), None) if new.is_empty() => vec![name],
            (None, Some(name)) if old.is_empty() => vec![name],
            _ => match (old.split_once('/'), new.split_once('/')) {
                (Some((left, name)), Some((right, same))) if name == same && left != right => {
                    vec![name, old, new]
                }
                // Prefer the shorter name: `main.c` rather than `main.c.orig` or `main.c.new`.
                _ if self.added || (!self.deleted && new.len() < old.len()) => vec![new, old],
                _ => vec![old, new],
            },
        };
        names.dedup();
        names.into_iter().filter(|name| !name.is_empty()).map(String::from).collect()
    }
}

fn read_mode(text: &str) -> Result<Option<Mode>, &'static str> {
    match text.trim_start_matches("mode ").trim() {
        "100755" => Ok(Some(Mode::Executable)),
        "100644" => Ok(Some(Mode::Plain)),
        "120000" => Ok(Some(Mode::Link)),
        "160000" => Err("is a change to a submodule; make that with shell_command"),
        _ => Ok(None),
    }
}

/// Undoes the C quoting that git and diff give an unusual name.
fn unquote(name: &str) -> String {
    let Some(quoted) = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return name.into();
    };
    let (mut bytes, mut rest) = (Vec::new(), quoted.as_bytes());
    loop {
        let (byte, length) = match *rest {
            [] => break,
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), 4)
            }
            [b'\\', letter, ..] => {
                // The escapes `\a` to `\r`, in this order, are the bytes 7 to 13.
                let control = b"abtnvfr".iter().position(|known| *known == letter);
                (control.map_or(letter, |index| 7 + index as u8), 2)
            }
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    // In a path, the bridge encodes a byte B that is not UTF-8 as the character U+10FF00 + B.
    let escape = |byte: &u8| char::from_u32(0x10_FF00 + u32::from(*byte));
    let chunks = bytes.utf8_chunks();
    chunks
        .flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().filter_map(escape)))
        .collect()
}
