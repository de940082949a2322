//! Parses the `*** Begin Patch` form.

use super::change::{Action, Change, Hunk, Sign, bad_line};

const MARKERS: [&str; 4] = ["Begin Patch", "Add File:", "Delete File:", "Update File:"];

/// Whether `line` shows that the patch is in this form, and not a unified diff.
pub(super) fn is_marker(line: &str) -> bool {
    line.strip_prefix("*** ").is_some_and(|rest| MARKERS.iter().any(|name| rest.starts_with(name)))
}

pub(super) fn parse(lines: &[&str], start: usize) -> Result<Vec<Change>, String> {
    let mut changes = Vec::<Change>::new();
    let mut in_patch = false;
    let mut next_non_empty = 0;
    for (index, line) in lines.iter().enumerate().skip(start) {
        // Look ahead once for each run of empty lines. Doing so for each line would take quadratic
        // time, and a model may write any number of them.
        if next_non_empty <= index {
            next_non_empty =
                index + lines[index..].iter().take_while(|line| line.is_empty()).count();
        }
        let marker =
            line.strip_prefix("*** ").map(|rest| rest.split_once(':').unwrap_or((rest, "")));
        let action = match marker.map(|(name, path)| (name.trim(), path.trim().to_owned())) {
            Some((name @ ("Begin Patch" | "End Patch"), _)) => {
                in_patch = name == "Begin Patch";
                continue;
            }
            Some(("Add File", path)) => Action::Add(path),
            Some(("Delete File", path)) => Action::Delete(path),
            Some(("Update File", path)) => Action::Update(vec![path]),
            _ if !in_patch => continue,
            _ if line.is_empty() && ends_section(lines.get(next_non_empty)) => continue,
            _ => {
                let change = changes.last_mut().ok_or("comes before any `*** Update File:` line");
                let added = change.and_then(|change| add_line(change, line));
                added.map_err(|cause| bad_line(index, line, cause))?;
                continue;
            }
        };
        in_patch = true;
        changes.push(Change { action, hunks: Vec::new(), mode: None, doubt: None });
    }
    if in_patch {
        return Err("the patch does not end with `*** End Patch`, so it may be cut short".into());
    }
    Ok(changes)
}

/// Whether the next line that is not empty starts another hunk or file.
fn ends_section(next: Option<&&str>) -> bool {
    next.is_none_or(|line| line.starts_with("*** ") || line.starts_with("@@"))
}

/// Adds one line of a file's section to its change.
fn add_line(Change { action, hunks, .. }: &mut Change, line: &str) -> Result<(), &'static str> {
    if let (Some(to), Action::Update(paths)) = (line.strip_prefix("*** Move to:"), &*action) {
        *action = Action::Rename { from: paths.concat(), to: to.trim().into() };
        return Ok(());
    }
    let header = line.strip_prefix("@@");
    if hunks.last().is_none_or(|hunk| header.is_some() && !hunk.lines.is_empty()) {
        hunks.push(Hunk::default());
    }
    let last = hunks.len() - 1;
    let hunk = &mut hunks[last];
    match (action, header) {
        (_, Some(header)) => match super::unified::ranges(line) {
            Some(ranges) => hunk.start = Some(ranges.start),
            None => {
                let anchor = header.trim_end_matches('@').trim();
                hunk.anchors.extend((!anchor.is_empty()).then(|| anchor.into()));
            }
        },
        _ if line.trim_end() == "*** End of File" => hunk.at_end = true,
        (Action::Add(_), _) if line.is_empty() => hunk.lines.push((Sign::Add, "\n".into())),
        (Action::Add(_), _) if !line.starts_with(['+', '\\']) => return Err("must start with `+`"),
        _ if hunk.push(line) => {}
        _ => return Err("must start with a space, `-` or `+`"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_empty_lines_are_read_in_one_pass() {
        let empty = vec![""; 1_000_000];
        let lines =
            [&["*** Add File: f"], &empty[..], &["+x"], &empty, &["*** End Patch"]].concat();
        assert_eq!(parse(&lines, 0).unwrap()[0].hunks[0].lines.len(), 1_000_001);
    }
}
