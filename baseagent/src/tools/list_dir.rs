use drydock_bridge::{Entry, Kind, Walk};

use crate::tool::prelude::*;

const MAX_ENTRIES: usize = 2_000;

#[derive(Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ListDir {
    /// Names of folders that are listed but not entered.
    #[default([".git", "node_modules", "__pycache__", ".venv"].map(String::from).into())]
    skip: Vec<String>,
}

/// Lists a folder, hidden entries included, with the size of each file in bytes.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Args {
    /// The default is the working directory.
    #[serde(default)]
    path: String,
    /// List the folders below it too.
    #[serde(default)]
    recursive: bool,
    /// How many levels to list. The default is 1, or all of them if recursive.
    depth: Option<usize>,
}

impl Tool for ListDir {
    type Args = Args;

    const NAME: &str = "list_dir";
    const EFFECT: Effect = Effect::Reads;

    async fn run(&self, args: Args, context: Context<'_>) -> Result<Output, ToolError> {
        let walk = Walk {
            path: context.workspace.resolve(&args.path).await?,
            depth: args.depth.or((!args.recursive).then_some(1)),
            skip: self.skip.clone(),
            limit: Some(MAX_ENTRIES),
            user: None,
        };
        let listing = context.workspace.environment.call(walk).await?;
        let footer = match listing.entries.len() {
            0 => "the folder is empty".into(),
            count if listing.truncated => format!("stopped at {count} entries: list less deeply"),
            _ => String::new(),
        };
        Ok(Output::new(listing.entries.iter().map(row).collect::<String>()).with_footer(footer))
    }
}

fn row(Entry { path, kind, size, target, .. }: &Entry) -> String {
    let path = if path.contains(char::is_control) { format!("{path:?}") } else { path.clone() };
    match kind {
        Kind::File => format!("{path}\t{size}\n"),
        Kind::Dir => format!("{path}/\n"),
        Kind::Symlink => format!("{path} -> {}\n", target.as_deref().unwrap_or("?")),
        Kind::Other => format!("{path}\t(device, socket or pipe)\n"),
    }
}
