use std::borrow::Cow;
use std::num::NonZeroU64;

use drydock_bridge::{Chunk, FindLine, Stat};
use lopdf::{Document, LoadOptions};

use crate::blocking::blocking;
use crate::tool::prelude::*;

/// This much of a file's start is examined to tell its type.
const SNIFF_BYTES: usize = 8 << 10;
/// The most that one compressed stream of a PDF may grow to.
const MAX_STREAM_BYTES: usize = 32 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadFile {}

/// Reads a text file as numbered lines, a PDF as the text of its pages, or a picture. A long file
/// comes a part at a time, with the offset of the next. The numbers are not part of the file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Args {
    file_path: String,
    /// The first line, or page of a PDF, counting from 1.
    offset: Option<u64>,
    /// The most lines or pages to give.
    limit: Option<NonZeroU64>,
}

/// `count` lines or pages from number `first` on, as far as they fit in `bytes`.
#[derive(Clone, Copy)]
struct Range {
    first: u64,
    count: u64,
    bytes: usize,
}

impl Tool for ReadFile {
    type Args = Args;

    const NAME: &str = "read_file";
    const EFFECT: Effect = Effect::Reads;

    async fn run(&self, args: Args, context: Context<'_>) -> Result<Output, ToolError> {
        let workspace = context.workspace;
        let name = &args.file_path;
        let path = workspace.resolve(name).await?;
        let range = Range {
            first: args.offset.unwrap_or(1).max(1),
            count: args.limit.map_or(u64::MAX, NonZeroU64::get),
            bytes: context.output_limit,
        };
        let head = read_at(context, &path, 0).await?;
        let start = &head.data[..head.data.len().min(SNIFF_BYTES)];
        if start.starts_with(b"%PDF-") {
            let bytes = workspace.read(&path).await?;
            return blocking(move || pdf_pages(&args.file_path, &bytes, range)).await;
        }
        if start.contains(&0) {
            if image::guess_format(start).is_ok_and(|format| format.reading_enabled()) {
                return Output::picture(name, workspace.read(&path).await?).await;
            }
            let size = workspace.environment.call(Stat::new(path)).await?.map_or(0, |e| e.size);
            return Ok(describe_binary(name, size, start));
        }
        if range.first == 1 {
            return Ok(numbered_lines(&head, range));
        }
        let find = FindLine { path: path.clone(), line: range.first, user: None };
        let found = workspace.environment.call(find).await?;
        if found.line < range.first {
            return Err(past_the_end(name, found.line, "line").into());
        }
        Ok(numbered_lines(&read_at(context, &path, found.offset).await?, range))
    }

    fn source(args: Args) -> Option<String> {
        Some(args.file_path)
    }
}

async fn read_at(context: Context<'_>, path: &str, offset: u64) -> Result<Chunk, ToolError> {
    let length = Some(context.output_limit.max(SNIFF_BYTES));
    let read = drydock_bridge::ReadFile { path: path.into(), offset, length, user: None };
    Ok(context.workspace.environment.call(read).await?)
}

fn describe_binary(name: &str, size: u64, start: &[u8]) -> Output {
    let kind = match start {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => "UTF-16 text",
        [0x7F, b'E', b'L', b'F', ..] => "an ELF program",
        [0x1F, 0x8B, ..] => "gzip data",
        [b'P', b'K', 3, 4, ..] => "a ZIP archive",
        _ if start.starts_with(b"SQLite format 3") => "an SQLite database",
        _ => "binary data",
    };
    let start = start[..start.len().min(64)].escape_ascii();
    Output::new(format!("{name} is {kind}, {size} bytes, starting: {start}"))
        .with_footer("use shell_command to look inside")
}

/// As many whole lines as fit from `chunk`, which starts at the range's first line.
fn numbered_lines(chunk: &Chunk, range: Range) -> Output {
    let data = chunk.data.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&chunk.data);
    if data.is_empty() {
        return Output::default().with_footer("the file is empty");
    }
    let mut text = String::new();
    let mut notes = Vec::new();
    let mut shown = 0;
    let mut more = !chunk.eof;
    let (mut crlf, mut lossy) = (false, false);
    for line in data.split_inclusive(|byte| *byte == b'\n') {
        let number = range.first + shown;
        let bare = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
        let decoded = String::from_utf8_lossy(bare.unwrap_or(line));
        let mut row = format!("{number}\t{decoded}\n");
        let fits = (bare.is_some() || chunk.eof) && text.len() + row.len() <= range.bytes;
        if shown == range.count || (!fits && shown > 0) {
            more = true;
            break;
        }
        if fits {
            crlf |= line.ends_with(b"\r\n");
            lossy |= matches!(decoded, Cow::Owned(_));
        } else {
            row.truncate((0..=range.bytes).rfind(|end| row.is_char_boundary(*end)).unwrap_or(0));
            notes.push(format!("line {number} is too long and was cut: use shell_command on it"));
        }
        text += &row;
        shown += 1;
    }
    notes.extend(crlf.then(|| "lines end in CRLF".into()));
    notes.extend(lossy.then(|| "bytes that are not UTF-8 are shown as \u{FFFD}".into()));
    notes.extend(more.then(|| format!("continue with offset={}", range.first + shown)));
    Output::new(text).with_footer(notes.join("; "))
}

/// The text of as many whole pages as fit. This blocks.
fn pdf_pages(name: &str, bytes: &[u8], range: Range) -> Result<Output, ToolError> {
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

/// The message for an offset beyond the `last` line or page.
fn past_the_end(name: &str, last: u64, unit: &str) -> String {
    format!("the offset is past the end: {name} ends at {unit} {last}")
}
