//! Parses the `*** Begin Patch` form.

use super::{Action, Change, Hunk, bad_line, hunk::Sign};

const MARKERS: [&str; 4] = ["Begin Patch", "Add File:", "Delete File:", "Update File:"];

/// Whether `line` belongs to this form and to no other.
pub(super) fn is_marker(line: &str) -> bool {
    line.strip_prefix("*** ").is_some_and(|rest| MARKERS.iter().any(|name| rest.starts_with(name)))
}

pub(super) fn parse(lines: &[&str], start: usize) -> Result<Vec<Change>, String> {
    let (mut changes, mut open) = (Vec::<Change>::new(), false);
    let mut next_filled = 0;
    for (index, line) in lines.iter().enumerate().skip(start) {
        // Sought once for a whole run of empty lines, of which a model may write any number.
        if next_filled <= index {
            next_filled = index + lines[index..].iter().take_while(|line| line.is_empty()).count();
        }
        let marker =
            line.strip_prefix("*** ").map(|rest| rest.split_once(':').unwrap_or((rest, "")));
        let action = match marker.map(|(name, path)| (name.trim(), path.trim().to_owned())) {
            Some((name @ ("Begin Patch" | "End Patch"), _)) => {
                open = name == "Begin Patch";
                continue;
            }
            Some(("Add File", path)) => Action::Add(path),
            Some(("Delete File", path)) => Action::Delete(path),
            Some(("Update File", path)) => Action::Update(vec![path]),
            _ if !open => continue,
            _ if line.is_empty() && ends_section(lines.get(next_filled)) => continue,
            _ => {
                let change = changes.last_mut().ok_or("comes before any `*** Update File:` line");
                let added = change.and_then(|change| extend(change, line));
                added.map_err(|cause| bad_line(index, line, cause))?;
                continue;
            }
        };
        open = true;
        changes.push(Change { action, hunks: Vec::new(), mode: None });
    }
    match open {
        true => Err("the patch does not end with `*** End Patch`, so it may be cut short".into()),
        false => Ok(changes),
    }
}

/// Whether the next line that is not empty starts another hunk or file.
fn ends_section(next: Option<&&str>) -> bool {
    next.is_none_or(|line| line.starts_with("*** ") || line.starts_with("@@"))
}

/// Takes a line of a file's section.
fn extend(Change { action, hunks, .. }: &mut Change, line: &str) -> Result<(), &'static str> {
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
        _ => return hunk.push(line).then_some(()).ok_or("must start with a space, `-` or `+`"),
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
