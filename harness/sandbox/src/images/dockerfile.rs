//! Reads Dockerfiles.

use std::path::Path;
use std::str::Lines;

/// One instruction, with its continued lines joined.
#[derive(Debug, PartialEq)]
pub struct Instruction {
    /// In upper case, such as `RUN`.
    pub keyword: String,
    /// Its here-documents follow on lines of their own, each with the line that ends it.
    pub arguments: String,
}

/// The instructions of a Dockerfile. Comments and directives are left out.
pub fn instructions(dockerfile: &str) -> Vec<Instruction> {
    let mut lines = dockerfile.trim_start_matches('\u{feff}').lines();
    let mut instructions = Vec::new();
    let mut joined = String::new();
    while let Some(line) = lines.next().map(str::trim_end) {
        if line.is_empty() || line.trim_start().starts_with('#') {
            continue;
        }
        joined.push_str(line.strip_suffix('\\').unwrap_or(line));
        if !line.ends_with('\\') {
            instructions.push(instruction(&std::mem::take(&mut joined), &mut lines));
        }
    }
    instructions.extend((!joined.is_empty()).then(|| instruction(&joined, &mut lines)));
    instructions
}

/// Reads `line`, and takes its here-documents from the lines that follow.
fn instruction(line: &str, following: &mut Lines) -> Instruction {
    let (keyword, first_line) = first_word(line);
    let mut arguments = first_line.to_owned();
    for name in first_line.split_whitespace().filter_map(here_document_name) {
        // With no end, it is something else, such as a shift in quotes.
        let end = following.clone().position(|line| line.trim_start_matches('\t') == name);
        let Some(end) = end else { break };
        arguments.extend(following.take(end + 1).flat_map(|line| ["\n", line]));
    }
    Instruction { keyword: keyword.to_ascii_uppercase(), arguments }
}

/// `END`, if `word` is like `<<END` or `3<<-'END'`.
pub fn here_document_name(word: &str) -> Option<&str> {
    let name = word.trim_start_matches(char::is_numeric).strip_prefix("<<")?;
    let name = name.strip_prefix('-').unwrap_or(name).trim_matches(['"', '\'']);
    (!name.is_empty() && !name.starts_with('<')).then_some(name)
}

/// The first word of `text`, and the rest.
pub fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    let (word, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    (word, rest.trim_start())
}

/// The image and the stage's name in the arguments of a `FROM`.
pub fn from_arguments(arguments: &str) -> Option<(&str, Option<&str>)> {
    let words = arguments.split_whitespace().filter(|word| !word.starts_with("--"));
    match Vec::from_iter(words)[..] {
        [image] => Some((image, None)),
        [image, word, name] if word.eq_ignore_ascii_case("as") => Some((image, Some(name))),
        _ => None,
    }
}

/// The images that a Dockerfile's `FROM` lines name. Earlier stages, and names that hold a
/// variable, are left out.
pub fn parents(dockerfile: &str) -> Vec<String> {
    let mut stages = vec!["scratch".to_owned()];
    let mut parents = Vec::new();
    for Instruction { keyword, arguments } in instructions(dockerfile) {
        if keyword == "FROM"
            && let Some((image, stage)) = from_arguments(&arguments)
        {
            if !stages.contains(&image.to_lowercase()) && !image.contains(['$', '\\']) {
                parents.push(image.to_owned());
            }
            stages.extend(stage.map(str::to_lowercase));
        }
    }
    parents
}

/// The text of a Dockerfile, whatever its encoding.
pub fn read(file: &Path) -> std::io::Result<String> {
    Ok(String::from_utf8_lossy(&fs_err::read(file)?).into_owned())
}

/// Whether this Dockerfile has a `RUN`.
pub fn runs_commands(file: &Path) -> std::io::Result<bool> {
    Ok(instructions(&read(file)?).iter().any(|it| it.keyword == "RUN"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn parents_are_images_not_stages_or_python_imports() {
        let dockerfile = "\u{feff}FROM --platform=linux/amd64 a:1 AS Build\r\nRUN python <<E\nfrom os import path\nFROM c\nE\nfrom build\nFROM scratch\nFROM $X\nFROM \\\n # a comment\n b";
        assert_eq!(super::parents(dockerfile), ["a:1", "b"]);
    }
}
