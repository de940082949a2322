//! The first message: the task, and a snapshot that saves the model its first few calls.
//!
//! Nothing in it differs between two runs of one task, so that a recorded run can be replayed.

use drydock_bridge::{Exec, Kind, ReadFile, Walk};

use crate::{Registry, Workspace, workspace::join};

const SCRIPT: &str = include_str!("../../prompts/snapshot.sh");
const MAX_ENTRIES: usize = 50;
const FRONT_MATTER_BYTES: usize = 4 << 10;

/// Whatever cannot be found out is left out.
pub(super) async fn write(instruction: &str, registry: &Registry, skills: Option<&str>) -> String {
    let workspace = &registry.workspace;
    let exec =
        Exec { timeout_ms: Some(10_000), max_output_bytes: Some(2_000), ..Exec::new(SCRIPT) };
    let (system, files) =
        tokio::join!(workspace.environment.call(exec), names(workspace, &workspace.workdir));
    let mut text = format!(
        "# Task\n{}\n\n# Environment\n{}Working directory: {}\nIt holds: {}\n",
        instruction.trim(),
        system.unwrap_or_default().stdout.text(),
        workspace.workdir,
        if files.is_empty() { "nothing".into() } else { files.join(", ") },
    );
    text.extend(registry.unreachable.iter().map(|cause| format!("Not available: {cause}\n")));
    let mut heading = "\n# Skills\nRead a skill's file before work that it describes.\n";
    if let Some(folder) = skills {
        for name in names(workspace, folder).await {
            if let Some(line) = skill(workspace, &join(folder, &name)).await {
                text.extend([std::mem::take(&mut heading), &line]);
            }
        }
    }
    text
}

async fn names(workspace: &Workspace, folder: &str) -> Vec<String> {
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
async fn skill(workspace: &Workspace, folder: &str) -> Option<String> {
    let path = join(folder, "SKILL.md");
    let read =
        ReadFile { path: path.clone(), length: Some(FRONT_MATTER_BYTES), ..ReadFile::default() };
    let head = workspace.environment.call(read).await.ok()?.data;
    let text = head.text();
    Some(format!("- {} ({path}): {}\n", field(&text, "name"), field(&text, "description")))
}

/// A top-level YAML string, on one line or continued on indented ones.
fn field(text: &str, key: &str) -> String {
    let front_matter = text.lines().skip(1).take_while(|line| line.trim_end() != "---");
    let label = format!("{key}:");
    let mut lines = front_matter.skip_while(|line| !line.starts_with(&label));
    let first = lines.next().map_or("", |line| line[label.len()..].trim());
    let first = if first.starts_with(['>', '|']) { "" } else { first };
    let rest = lines.take_while(|line| line.is_empty() || line.starts_with(' '));
    let words: Vec<_> = [first].into_iter().chain(rest).flat_map(str::split_whitespace).collect();
    words.join(" ").trim_matches(['"', '\'']).into()
}
