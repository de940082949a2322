//! Checks that a submission's Dockerfile uses only the images that the rules list. Any other image
//! on the engine may hold a task's tests. A line is refused if builders such as BuildKit and
//! Buildah read it differently.

use drydock_core::{BASE_IMAGE, Rules, same_image, text};

use super::refusal::{Code, LoadError, excerpt, refuse};
use super::snapshot::Snapshot;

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
            build.check_directive(comment)?;
        } else if let Some(start) = line.trim_end_matches([' ', '\t']).strip_suffix('\\') {
            if start.ends_with('\\') {
                return Err(build.refuse("builders differ on a line that ends in two backslashes"));
            }
            instruction.push_str(start);
        } else if !line.trim().is_empty() {
            build.check_instruction(&(std::mem::take(&mut instruction) + line))?;
        }
    }
    build.check_instruction(&instruction)?;
    if build.stages.is_empty() {
        refuse!(InvalidDockerfile, "{FILE} has no FROM line");
    }
    Ok(())
}

/// The state of a Dockerfile that is being read.
struct Build<'a> {
    rules: &'a Rules,
    /// The line on which the current instruction starts.
    line: usize,
    /// The stages so far, with the name of each that has one. The last is the current stage.
    stages: Vec<Option<String>>,
}

impl Build<'_> {
    fn check_directive(&self, comment: &str) -> Result<(), LoadError> {
        let Some((key, value)) = comment.split_once('=') else { return Ok(()) };
        match (key.trim().to_lowercase().as_str(), value.trim()) {
            ("escape", value) if value != "\\" => Err(self.refuse("`escape` cannot be changed")),
            ("syntax", image) if !image.starts_with("docker/dockerfile:") => {
                self.check_image(image)
            }
            _ => Ok(()),
        }
    }

    fn check_instruction(&mut self, instruction: &str) -> Result<(), LoadError> {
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
        // A `FROM` line inside a here-document is text to one builder, and starts a stage in
        // another.
        let opens_document =
            |word: &str| word.trim_start_matches(char::is_numeric).starts_with("<<");
        if rest.split_whitespace().any(opens_document) {
            return Err(self.refuse("here-documents are not allowed; copy in a file"));
        }
        while rest.starts_with("--") {
            let (flag, after) = first_word(rest);
            self.check_flag(flag)?;
            rest = after;
        }
        match keyword.to_ascii_uppercase().as_str() {
            "FROM" => self.start_stage(rest),
            // For `ADD URL` the engine does the download itself, even if the build has no network.
            "ADD" if rest.contains([':', '$', '\\']) => {
                Err(self.refuse("ADD may only name files of the submission, with no variables"))
            }
            _ => Ok(()),
        }
    }

    fn check_flag(&self, flag: &str) -> Result<(), LoadError> {
        let is_plain = flag.is_ascii() && !flag.contains(['\\', '\'']);
        if !is_plain || !flag.matches('"').count().is_multiple_of(2) {
            let advice = "write flags in ASCII, with no space, backslash or single quote";
            return Err(self.refuse(advice));
        }
        let flag = flag.replace('"', "");
        let (name, value) = flag.split_once('=').unwrap_or((&flag, ""));
        match name.to_ascii_lowercase().as_str() {
            "--from" => self.check_source(value),
            "--mount" => value
                .split(',')
                .filter_map(|field| field.split_once('='))
                .filter(|(key, _)| key.eq_ignore_ascii_case("from") || key.contains('$'))
                .try_for_each(|(_, source)| self.check_source(source)),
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
            self.check_image(base)?;
        }
        self.stages.push(name);
        Ok(())
    }

    /// Checks the value of `--from`. Unless it is the name or number of an earlier stage, the
    /// builder treats it as an image.
    fn check_source(&self, source: &str) -> Result<(), LoadError> {
        let mut finished = self.stages.iter().enumerate().rev().skip(1);
        let is_stage = finished
            .any(|(number, name)| name.as_deref() == Some(source) || source.parse() == Ok(number));
        if is_stage { Ok(()) } else { self.check_image(source) }
    }

    fn check_image(&self, image: &str) -> Result<(), LoadError> {
        if image.contains('$') {
            return Err(self.refuse("write out the image's name, with no variable"));
        }
        check_image(self.rules, &format!("{FILE}:{}", self.line), image)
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

/// Refuses an image that is not listed. `place` is where the submission names it.
pub fn check_image(rules: &Rules, place: &str, image: &str) -> Result<(), LoadError> {
    let mut listed = vec![BASE_IMAGE];
    listed.extend(rules.images.iter().map(String::as_str));
    if rules.allows_any_image() || listed.iter().any(|listed| same_image(listed, image)) {
        return Ok(());
    }
    let image = excerpt(image);
    let listed = listed.join(", ");
    refuse!(ImageNotAllowed, "{place}: the image `{image}` is not allowed; the rules list {listed}")
}
