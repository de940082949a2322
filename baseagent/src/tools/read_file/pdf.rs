//! The text of a PDF, by page.

use lopdf::{Document, LoadOptions};

use super::range::{Range, past_the_end};
use crate::{Output, ToolError};

/// The most that one compressed stream may grow to.
const MAX_STREAM_BYTES: usize = 32 << 20;

pub(super) async fn pages(name: &str, bytes: Vec<u8>, range: Range) -> Result<Output, ToolError> {
    let name = name.to_owned();
    let extracted = tokio::task::spawn_blocking(move || extract(&name, &bytes, range));
    extracted.await.map_err(ToolError::new)?
}

fn extract(name: &str, bytes: &[u8], range: Range) -> Result<Output, ToolError> {
    let options = LoadOptions::with_max_decompressed_size(MAX_STREAM_BYTES);
    let document = Document::load_mem_with_options(bytes, options)
        .map_err(|error| format!("{name} cannot be read as a PDF: {error}"))?;
    let last = document.get_pages().len() as u64;
    if range.first > last {
        return Err(past_the_end(name, last, "page").into());
    }
    let mut text = String::new();
    for number in range.first..=last {
        let page = match document.extract_text_with_limit(&[number as u32], MAX_STREAM_BYTES) {
            Ok(page) if page.trim().is_empty() => "[no text: it may be a picture]".into(),
            Ok(page) => page,
            Err(error) => format!("[its text cannot be read: {error}]"),
        };
        let page = format!("--- page {number} of {last} ---\n{}\n", page.trim());
        let full = !text.is_empty() && text.len() + page.len() > range.bytes;
        if full || number - range.first == range.count {
            return Ok(Output::new(text).with_footer(format!("continue with offset={number}")));
        }
        text += &page;
    }
    Ok(Output::new(text))
}
