//! Works out from a unified diff's headers which file is meant, and what happens to it.

use super::{Action, Change, Hunk, Mode};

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
}

impl Headers {
    /// From what follows `diff --git`. Names may hold spaces, but the two are equally long unless
    /// later lines give them.
    pub(super) fn git(names: &str) -> Self {
        let (old, new) = names.split_at_checked(names.len() / 2).unwrap_or_default();
        Self { old: unquote(old), new: unquote(new.trim_start()), ..Self::default() }
    }

    pub(super) fn plain(old: &str, new: &str) -> Self {
        let mut headers = Self::default();
        headers.name(old, new);
        headers
    }

    /// Takes what follows `---` and `+++`.
    pub(super) fn name(&mut self, old: &str, new: &str) {
        let read = |text: &str| {
            let (name, time) = text.split_once('\t').unwrap_or((text.trim_end(), ""));
            (unquote(name), name == "/dev/null", time.starts_with("1970-01-01 00:00:00.0"))
        };
        let ((old, no_old, old_epoch), (new, no_new, new_epoch)) = (read(old), read(new));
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

    /// Takes one of git's extended header lines. Any other line is commentary.
    pub(super) fn extend(&mut self, line: &str) -> Result<(), &'static str> {
        match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
            [verb @ ("rename" | "copy"), "from", name] => {
                (self.from, self.copied) = (Some(unquote(name)), verb == "copy");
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
        let mut names = self.names();
        let action = match (self.from, self.to) {
            (Some(from), Some(to)) if self.copied => Action::Copy { from, to },
            (Some(from), Some(to)) => Action::Rename { from, to },
            _ if names.is_empty() => return Err("a header of the patch names no file".into()),
            _ if self.added => Action::Add(names.swap_remove(0)),
            _ if self.deleted => Action::Delete(names.swap_remove(0)),
            _ => Action::Update(names),
        };
        Ok(Change { action, hunks, mode: self.mode })
    }

    /// The paths that may be meant, likeliest first.
    fn names(&self) -> Vec<String> {
        let (old, new) = (self.old.as_str(), self.new.as_str());
        let mut names = match (old.strip_prefix("a/"), new.strip_prefix("b/")) {
            (Some(old), Some(new)) => vec![new, old],
            (Some(name), None) if new.is_empty() => vec![name],
            (None, Some(name)) if old.is_empty() => vec![name],
            _ => match (old.split_once('/'), new.split_once('/')) {
                (Some((left, name)), Some((right, same))) if name == same && left != right => {
                    vec![name, old, new]
                }
                // Of `main.c.orig` and `main.c`, or `main.c` and `main.c.new`, the shorter.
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
                let control = b"abtnvfr".iter().position(|known| *known == letter);
                (control.map_or(letter, |index| 7 + index as u8), 2)
            }
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    // The bridge spells a byte B that is not UTF-8 as U+10FF00 + B.
    let spell = |byte: &u8| char::from_u32(0x10_FF00 + u32::from(*byte));
    let chunks = bytes.utf8_chunks();
    chunks
        .flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().filter_map(spell)))
        .collect()
}
