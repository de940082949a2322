mod pdf;
mod range;
mod text;

use std::num::NonZeroU64;

use drydock_bridge::{Chunk, FindLine, Stat};

use self::range::{Range, past_the_end};
use crate::tool::prelude::*;

/// This much of a file's start is examined to tell its type.
const SNIFF_BYTES: usize = 8 << 10;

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
            return pdf::pages(name, workspace.read(&path).await?, range).await;
        }
        if start.contains(&0) {
            if image::guess_format(start).is_ok_and(|format| format.reading_enabled()) {
                return Output::picture(name, workspace.read(&path).await?).await;
            }
            let size = workspace.environment.call(Stat::new(path)).await?.map_or(0, |e| e.size);
            return Ok(describe_binary(name, size, start));
        }
        if range.first == 1 {
            return Ok(text::lines(&head, range));
        }
        let find = FindLine { path: path.clone(), line: range.first, user: None };
        let found = workspace.environment.call(find).await?;
        if found.line < range.first {
            return Err(past_the_end(name, found.line, "line").into());
        }
        Ok(text::lines(&read_at(context, &path, found.offset).await?, range))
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
