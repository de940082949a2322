//! A file that stands for a submission in git: it holds one URL, which ends in a commit.

use std::path::Path;

use drydock_core::{secret, text};

use super::refusal::{LoadError, refuse};
use crate::git;

const MAX_BYTES: u64 = 4096;

/// The git URL in the file at `path`, if that is all it holds. It may be a shortcut of Windows.
pub fn git_url_in(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_BYTES)?;
    let text = text::read(path).ok()?;
    let in_shortcut = text.lines().find_map(|line| line.strip_prefix("URL="));
    let url = in_shortcut.filter(|_| text.contains("[InternetShortcut]")).unwrap_or(&text).trim();
    (!url.contains('\n') && git::is_url(url)).then(|| url.to_owned())
}

/// Refuses a URL that names a branch or a tag, since those can be moved after a deadline. Refuses a login
/// too: drydock would keep it secret, and so a participant could have any word redacted from all entries.
pub fn check(url: &str) -> Result<(), LoadError> {
    if secret::without_login(url) != url {
        refuse!(
            LoginInUrl,
            "its git URL holds a password or a token; give the organizer access instead"
        );
    }
    let reference = git::split_reference(url).map_or("", |(_, reference)| reference);
    if !matches!(reference.len(), 40 | 64) || !reference.chars().all(|c| c.is_ascii_hexdigit()) {
        refuse!(UnpinnedCommit, "its git URL must end in @ and the full hash of a commit");
    }
    Ok(())
}
