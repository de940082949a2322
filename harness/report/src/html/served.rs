//! The page and its data for a server to send. It is the page of `report.html`, but it asks for what
//! that file embeds.

use std::path::Path;

use anyhow::Result;
use drydock_core::JobResults;
use drydock_core::transcript::ReadExchanges;

pub use super::PAGE_FILE;
use super::detail::{Detail, Logs};
use super::index::{Details, Index};
pub use super::search::{Found, Scope, search};
pub use super::timeline::{MAX_RECORD_BYTES, TryState};
use super::{SCRIPT, fill_template};

/// Roughly the most text that one trial's detail is given.
const MAX_DETAIL_BYTES: usize = 4 << 20;

/// The page. It holds nothing of any job, and chooses what to show by its address. `nonce` must be
/// random.
pub fn page(nonce: &str) -> String {
    fill_template("null", "", nonce, "; connect-src 'self'; img-src 'self'")
}

/// What a job's page shows when it opens, as JSON. While it `has_unread` results, it lists
/// only the trials that have been read, and tells the page to show no scores.
pub fn index(results: &JobResults, has_unread: bool) -> Result<Vec<u8>> {
    let index = Index::of(results, Details::Served, has_unread);
    Ok(serde_json::to_vec(&index)?)
}

/// The index in the text of a job's `report.html`, if this version of the page wrote it.
pub fn stored_index(page: &str) -> Option<&str> {
    let (_, rest) = page.split_once(r#"<script type="application/json" id="index">"#)?;
    let (index, rest) = rest.split_once("</script>")?;
    rest.contains(SCRIPT).then_some(index)
}

/// The facts, timeline and logs of the try in `folder`, as JSON.
pub fn detail(folder: &Path, name: &str, state: TryState, read: ReadExchanges) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Detail::read(folder, name, state, Logs::All, MAX_DETAIL_BYTES, read))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_version_s_page_lends_its_index() {
        let page = fill_template(r#"{"title":"a"}"#, "", "nonce", "");
        assert_eq!(stored_index(&page), Some(r#"{"title":"a"}"#));
        assert_eq!(stored_index(&page.replace("function unpackJob", "function other")), None);
    }
}
