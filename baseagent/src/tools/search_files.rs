use drydock_bridge::Find;
use schemars::JsonSchema;
use serde::Deserialize;

use super::grep_files::{present, result_limit};
use crate::{Context, Effect, Output, Tool, ToolError, workspace::join};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SearchFiles {}

/// Finds files by name, newest first.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Args {
    /// A glob with `*`, `**`, `?`, `[abc]` or `{a,b}`. One with no `/` matches names at any depth.
    pattern: String,
    /// The folder to look below. The default is the working directory.
    #[serde(default)]
    path: String,
    /// Also find what .gitignore excludes.
    #[serde(default)]
    include_ignored: bool,
}

impl Tool for SearchFiles {
    type Args = Args;

    const NAME: &str = "search_files";
    const EFFECT: Effect = Effect::Reads;

    async fn run(&self, args: Args, context: Context<'_>) -> Result<Output, ToolError> {
        let (root, glob) = split_root(&args.path, &args.pattern);
        let find = Find {
            path: context.workspace.resolve(&root).await?,
            glob,
            include_ignored: args.include_ignored,
            limit: Some(result_limit(context)),
            user: None,
        };
        let found = context.workspace.environment.call(find).await?;
        let rows = found.items.iter().map(|below| join(&root, below));
        Ok(present(rows, &found, args.include_ignored, context))
    }
}

/// Moves the plain folders of a pattern such as `/etc/*.conf` or `../*.c` to the root.
fn split_root(path: &str, pattern: &str) -> (String, String) {
    let plain = &pattern[..pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len())];
    match plain.rfind('/') {
        Some(slash) if plain.starts_with('/') || plain.starts_with("../") => {
            (join(path, &pattern[..=slash]), format!(".{}", &pattern[slash..]))
        }
        _ => (path.into(), pattern.into()),
    }
}
