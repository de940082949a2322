use drydock_bridge::Find;

use super::grep_files::{result_limit, search_output};
use crate::tool::prelude::*;
use crate::workspace::join;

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
        Ok(search_output(rows, &found, args.include_ignored, context))
    }
}

/// Splits a search into its root folder and a glob. The literal folders of an absolute or `../`
/// pattern move to the root: `/etc/*.conf` becomes `/etc/` and `./*.conf`.
fn split_root(path: &str, pattern: &str) -> (String, String) {
    let literal = &pattern[..pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len())];
    match literal.rfind('/') {
        Some(slash) if literal.starts_with('/') || literal.starts_with("../") => {
            (join(path, &pattern[..=slash]), format!(".{}", &pattern[slash..]))
        }
        _ => (path.into(), pattern.into()),
    }
}
