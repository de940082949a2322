//! Holds a submission's Dockerfile to the listed images, since any other image on the engine may
//! hold a task's tests. Where builders differ on how to read a line, the line is refused.

use super::{Code, LoadError, Rules, snapshot::Snapshot};
use drydock_core::text;

pub const FILE: &str = "Dockerfile";

/// Checks everything that the Dockerfile would take from outside the submission.
pub fn inspect(snapshot: &Snapshot, rules: &Rules) -> Result<(), LoadError> {
    if rules.allows_any_image() {
        return Ok(());
    }
    let content = snapshot.parse(FILE, Code::InvalidDockerfile, text::read)?;
    let mut build = Build { rules, line: 0, stages: Vec::new() };
    let mut instruction = String::new();
    for (number, line) in (1..).zip(content.split('\n')) {
        if instruction.is_empty() {
            build.line = number;
        }
        if line.contains(|c: char| c.is_control() && c != '\t') {
            return Err(build.refuse("it has a control character"));
        }
        if let Some(comment) = line.trim_start().strip_prefix('#') {
            build.directive(comment)?;
        } else if let Some(start) = line.trim_end_matches([' ', '\t']).strip_suffix('\\') {
            if start.ends_with('\\') {
                return Err(build.refuse("builders differ on a line that ends in two backslashes"));
            }
            instruction.push_str(start);
        } else if !line.trim().is_empty() {
            build.instruction(&(std::mem::take(&mut instruction) + line))?;
        }
    }
    build.instruction(&instruction)?;
    if build.stages.is_empty() {
        return Err(Code::InvalidDockerfile.because(format!("{FILE} has no FROM line")));
    }
    Ok(())
}

/// A build, as far as it has been read.
struct Build<'a> {
    rules: &'a Rules,
    line: usize,
    /// The name of each stage that has one. The last is under way.
    stages: Vec<Option<String>>,
}

impl Build<'_> {
    fn directive(&self, comment: &str) -> Result<(), LoadError> {
        let Some((key, value)) = comment.split_once('=') else { return Ok(()) };
        match (key.trim().to_lowercase().as_str(), value.trim()) {
            ("escape", value) if value != "\\" => Err(self.refuse("`escape` cannot be changed")),
            ("syntax", image) if !image.starts_with("docker/dockerfile:") => self.image(image),
            _ => Ok(()),
        }
    }

    fn instruction(&mut self, instruction: &str) -> Result<(), LoadError> {
        let (mut keyword, mut rest) = first_word(instruction);
        if keyword.eq_ignore_ascii_case("ONBUILD") {
            (keyword, rest) = first_word(rest);
            if keyword.eq_ignore_ascii_case("FROM") || keyword.eq_ignore_ascii_case("ONBUILD") {
                return Err(self.refuse("ONBUILD cannot take this instruction"));
            }
        }
        if !keyword.chars().all(|c| c.is_ascii_alphabetic()) {
            return Err(self.refuse("it does not start with an instruction"));
        }
        // A line within a here-document is a stage to one builder and text to another.
        let opens_document =
            |word: &str| word.trim_start_matches(char::is_numeric).starts_with("<<");
        if rest.split_whitespace().any(opens_document) {
            return Err(self.refuse("here-documents are not allowed; copy in a file"));
        }
        while rest.starts_with("--") {
            let (flag, after) = first_word(rest);
            self.flag(flag)?;
            rest = after;
        }
        match keyword.to_ascii_uppercase().as_str() {
            "FROM" => self.start_stage(rest),
            // The engine fetches a URL itself, whatever network the build has.
            "ADD" if rest.contains([':', '$', '\\']) => {
                Err(self.refuse("ADD may only name files of the submission, with no variables"))
            }
            _ => Ok(()),
        }
    }

    fn flag(&self, flag: &str) -> Result<(), LoadError> {
        let is_plain = flag.is_ascii() && !flag.contains(['\\', '\'']);
        if !is_plain || !flag.matches('"').count().is_multiple_of(2) {
            return Err(
                self.refuse("write flags in ASCII, with no space, backslash or single quote")
            );
        }
        let flag = flag.replace('"', "");
        let (name, value) = flag.split_once('=').unwrap_or((&flag, ""));
        match name.to_ascii_lowercase().as_str() {
            "--from" => self.source(value),
            "--mount" => value
                .split(',')
                .filter_map(|field| field.split_once('='))
                .filter(|(key, _)| key.eq_ignore_ascii_case("from") || key.contains('$'))
                .try_for_each(|(_, source)| self.source(source)),
            "--network" | "--security" if value != "none" => {
                Err(self.refuse("a step cannot ask for a network or for privileges"))
            }
            _ => Ok(()),
        }
    }

    fn start_stage(&mut self, arguments: &str) -> Result<(), LoadError> {
        let (base, name) = match arguments.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            [base] => (base, None),
            [base, word, name] if word.eq_ignore_ascii_case("AS") && is_stage_name(name) => {
                (base, Some(name.to_owned()))
            }
            _ => return Err(self.refuse("write `FROM image` or `FROM image AS name`")),
        };
        if base != "scratch" && !self.stages.iter().flatten().any(|stage| stage == base) {
            self.image(base)?;
        }
        self.stages.push(name);
        Ok(())
    }

    /// What is not a finished stage, by name or number, the builder takes for an image.
    fn source(&self, source: &str) -> Result<(), LoadError> {
        let mut finished = self.stages.iter().enumerate().rev().skip(1);
        if finished
            .any(|(number, name)| name.as_deref() == Some(source) || source.parse() == Ok(number))
        {
            return Ok(());
        }
        self.image(source)
    }

    fn image(&self, image: &str) -> Result<(), LoadError> {
        if image.contains('$') {
            return Err(self.refuse("write out the image's name, with no variable"));
        }
        super::rules::admit_image(self.rules, &format!("{FILE}:{}", self.line), image)
    }

    fn refuse(&self, fault: &str) -> LoadError {
        Code::InvalidDockerfile.because(format!("{FILE}:{}: {fault}", self.line))
    }
}

fn is_stage_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let (word, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    (word, rest.trim_start())
}
