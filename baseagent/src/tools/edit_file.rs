use bstr::ByteSlice;

use crate::blocking::blocking;
use crate::suggest;
use crate::tool::prelude::*;

/// An error message lists at most this many matches.
const SHOWN_MATCHES: usize = 10;
/// The most that one edit may add to a file.
const MAX_ADDED_BYTES: usize = 32 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EditFile {}

/// Replaces exact text in a file. The old text must occur exactly once, unless replace_all is set.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Args {
    file_path: String,
    /// The text as it is in the file, indentation included and line numbers left out.
    old_string: String,
    new_string: String,
    /// Replace every occurrence.
    #[serde(default)]
    replace_all: bool,
}

impl Tool for EditFile {
    type Args = Args;

    const NAME: &str = "edit_file";
    const EFFECT: Effect = Effect::Changes;

    async fn run(&self, args: Args, context: Context<'_>) -> Result<Output, ToolError> {
        let path = context.workspace.resolve(&args.file_path).await?;
        let content = context.workspace.read(&path).await?;
        let (edited, report) = blocking(move || edit(&content, &args)).await?;
        context.workspace.write(&path, &edited, None).await?;
        Ok(Output::new(report))
    }
}

fn edit(content: &[u8], args: &Args) -> Result<(Vec<u8>, String), String> {
    let Args { file_path: name, old_string, new_string, replace_all } = args;
    if old_string.is_empty() {
        return Err("old_string is empty; to make a file, use write_file".into());
    }
    if old_string == new_string {
        return Err("old_string and new_string are the same".into());
    }
    let (old, new) = match_line_endings(content, old_string, new_string);
    let starts: Vec<usize> = content.find_iter(&old).collect();
    let count = starts.len();
    if count == 0 {
        let nearest = suggest::nearest_text(content, old_string);
        return Err(format!("old_string occurs 0 times in {name}.{nearest}"));
    }
    if count > 1 && !replace_all {
        let places = places(content, &starts);
        return Err(format!(
            "old_string occurs {count} times in {name}. Add the lines around the one you mean, or \
             set replace_all. It is at:{places}"
        ));
    }
    if content[starts[0] + 1..].contains_str(&old) && !replace_all {
        return Err(format!("old_string overlaps itself in {name}; add the text around it"));
    }
    if count.saturating_mul(new.len()) > MAX_ADDED_BYTES {
        return Err(format!("{count} replacements would make {name} too large"));
    }
    let plural = if count == 1 { "" } else { "s" };
    Ok((content.replace(old, new), format!("Replaced {count} occurrence{plural} in {name}")))
}

/// Converts `old` and `new` to CRLF if the file has CRLF where `old` matches. `read_file` shows no
/// carriage returns, so the model writes LF either way.
fn match_line_endings(content: &[u8], old: &str, new: &str) -> (String, String) {
    let crlf = |text: &str| text.replace("\r\n", "\n").replace('\n', "\r\n");
    let is_crlf = !old.contains('\r')
        && content.find(crlf(old)).is_some_and(|start| {
            // Go by the line that the match starts on, or by the line before if that has no ending.
            let newline = content[start..].find_byte(b'\n').map(|at| start + at);
            let newline = newline.or_else(|| content.rfind_byte(b'\n'));
            newline.is_some_and(|at| content[..at].ends_with(b"\r"))
        });
    if is_crlf { (crlf(old), crlf(new)) } else { (old.into(), new.into()) }
}

/// The numbered lines that hold the first few of `starts`.
fn places(content: &[u8], starts: &[usize]) -> String {
    let place = |&start: &usize| {
        let number = content[..start].find_iter("\n").count() + 1;
        let from = content[..start].rfind_byte(b'\n').map_or(0, |at| at + 1);
        let line = String::from_utf8_lossy(&content[from..content.len().min(from + 200)]);
        format!("\n{number}\t{}", line.lines().next().unwrap_or_default())
    };
    starts.iter().take(SHOWN_MATCHES).map(place).collect()
}
