//! The first message: the task, and a snapshot that saves the model its first few calls.
//!
//! Nothing in it differs between two runs of one task, so that a recorded run can be replayed.

use drydock_bridge::{Exec, Kind, ReadFile, Walk};

use crate::workspace::join;
use crate::{Registry, Workspace};

const SCRIPT: &str = include_str!("../../prompts/snapshot.sh");
const MAX_ENTRIES: usize = 50;
const FRONT_MATTER_BYTES: usize = 4 << 10;

/// Builds the first message. A part of the snapshot that cannot be read is left out.
pub(super) async fn write(instruction: &str, registry: &Registry, skills: Option<&str>) -> String {
    let workspace = &registry.workspace;
    let exec =
        Exec { timeout_ms: Some(10_000), max_output_bytes: Some(2_000), ..Exec::new(SCRIPT) };
    let (system, files) =
        tokio::join!(workspace.environment.call(exec), list_folder(workspace, &workspace.workdir));
    let mut text = format!(
        "# Task\n{}\n\n# Environment\n{}Working directory: {}\nIt holds: {}\n",
        instruction.trim(),
        system.unwrap_or_default().stdout.text(),
        workspace.workdir,
        if files.is_empty() { "nothing".into() } else { files.join(", ") },
    );
    text.extend(registry.mcp_errors.iter().map(|cause| format!("Not available: {cause}\n")));
    if let Some(folder) = skills {
        let mut lines = String::new();
        for name in list_folder(workspace, folder).await {
            lines.extend(describe_skill(workspace, &join(folder, &name)).await);
        }
        if !lines.is_empty() {
            text += "\n# Skills\nRead a skill's file before work that it describes.\n";
            text += &lines;
        }
    }
    text
}

/// The names in `folder`, with a `/` after each subfolder's.
async fn list_folder(workspace: &Workspace, folder: &str) -> Vec<String> {
    let walk =
        Walk { path: folder.into(), depth: Some(1), limit: Some(MAX_ENTRIES), ..Walk::default() };
    let listing = workspace.environment.call(walk).await.unwrap_or_default();
    let names = listing.entries.into_iter().map(|entry| match entry.kind {
        Kind::Dir => entry.path + "/",
        _ => entry.path,
    });
    names.chain(listing.truncated.then(|| "and more".into())).collect()
}

/// A line about the skill in `folder`, from the front matter of its SKILL.md.
async fn describe_skill(workspace: &Workspace, folder: &str) -> Option<String> {
    let path = join(folder, "SKILL.md");
    let read =
        ReadFile { path: path.clone(), length: Some(FRONT_MATTER_BYTES), ..ReadFile::default() };
    let head = workspace.environment.call(read).await.ok()?.data;
    let [name, description] = ["name", "description"].map(|key| yaml_field(&head.text(), key));
    Some(format!("- {name} ({path}): {description}\n"))
}

/// Reads the top-level string `key` from YAML front matter. The value may continue on indented
/// lines.
fn yaml_field(text: &str, key: &str) -> String {
    let front_matter = text.lines().skip(1).take_while(|line| line.trim_end() != "---");
    let label = format!("{key}:");
    let mut lines = front_matter.skip_while(|line| !line.starts_with(&label));
    let first = lines.next().map_or("", |line| line[label.len()..].trim());
    let first = if first.starts_with(['>', '|']) { "" } else { first };
    let rest = lines.take_while(|line| line.is_empty() || line.starts_with(' '));
    let words: Vec<_> = [first].into_iter().chain(rest).flat_map(str::split_whitespace).collect();
    words.join(" ").trim_matches(['"', '\'']).into()
}
