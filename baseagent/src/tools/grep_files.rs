use drydock_bridge::{FileMatches, Found, Grep, MatchedLine};

use crate::tool::prelude::*;
use crate::workspace::join;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GrepFiles {}

/// Searches the text files below a folder, or one file, for a regular expression.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Args {
    /// In ripgrep's syntax: `\d`, `\b` and `a|b` work, look-around does not.
    pattern: String,
    /// The default is the working directory.
    #[serde(default)]
    path: String,
    /// Only files that match this glob, such as `*.{c,h}`.
    include: Option<String>,
    /// Only files of this type, such as `py`, `js` or `rust`.
    file_type: Option<String>,
    /// The default is `content`: the matching lines.
    #[serde(default)]
    mode: Mode,
    #[serde(default)]
    case_insensitive: bool,
    /// How many lines to show before and after each match.
    #[serde(default)]
    context_lines: usize,
    /// Also search what .gitignore excludes.
    #[serde(default)]
    include_ignored: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Mode {
    #[default]
    Content,
    FilesWithMatches,
    Count,
}

impl Tool for GrepFiles {
    type Args = Args;

    const NAME: &str = "grep_files";
    const EFFECT: Effect = Effect::Reads;

    async fn run(&self, args: Args, context: Context<'_>) -> Result<Output, ToolError> {
        let grep = Grep {
            path: context.workspace.resolve(&args.path).await?,
            pattern: args.pattern,
            glob: args.include.filter(|glob| !glob.is_empty()),
            file_type: args.file_type.filter(|name| !name.is_empty()),
            ignore_case: args.case_insensitive,
            include_ignored: args.include_ignored,
            context: args.context_lines,
            count_only: args.mode != Mode::Content,
            limit: Some(result_limit(context)),
            user: None,
        };
        let found = context.workspace.environment.call(grep).await?;
        let rows = found.items.iter().flat_map(|file| rows(&args.path, file, args.mode));
        Ok(search_output(rows, &found, args.include_ignored, context))
    }
}

/// One file's results, as grep prints them.
fn rows(root: &str, file: &FileMatches, mode: Mode) -> Vec<String> {
    let path = join(root, &file.path);
    let row = |line: &MatchedLine| {
        let mark = if line.context { '-' } else { ':' };
        format!("{path}{mark}{}{mark}{}", line.number, line.text)
    };
    match mode {
        Mode::FilesWithMatches => vec![path],
        Mode::Count => vec![format!("{path}:{}", file.count)],
        Mode::Content => file.lines.iter().map(row).collect(),
    }
}

/// How many results to ask for: as many rows of 20 bytes as fit in the output limit.
pub(super) fn result_limit(context: Context<'_>) -> usize {
    context.output_limit / 20
}

/// Formats as many rows as fit. The footer gives every reason why results may be missing.
pub(super) fn search_output<T>(
    rows: impl Iterator<Item = String>,
    found: &Found<T>,
    include_ignored: bool,
    context: Context<'_>,
) -> Output {
    let mut text = String::new();
    let mut all_fit = true;
    for row in rows {
        if text.len() + row.len() >= context.output_limit {
            all_fit = false;
            break;
        }
        text.extend([&row, "\n"]);
    }
    let unreadable = format!("{} files or folders could not be read", found.unreadable);
    let notes = [
        (found.items.is_empty(), "no matches"),
        (found.items.is_empty() && !include_ignored, "what .gitignore excludes was skipped"),
        (found.truncated || !all_fit, "there are more: narrow the pattern or the path"),
        (found.timed_out, "the search ran out of time: narrow the path"),
        (found.unreadable > 0, &unreadable),
    ];
    let notes: Vec<_> =
        notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| *note).collect();
    Output::new(text).with_footer(notes.join("; "))
}
