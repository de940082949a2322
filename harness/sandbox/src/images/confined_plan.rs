//! Splits an untrusted Dockerfile into its `RUN` commands and a Dockerfile that has none.
//!
//! The builder sees only lines that are written here: one for each instruction, each of a kind that
//! runs nothing. So it does not matter if a builder would have read the original in another way.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use super::dockerfile::{Instruction, first_word, from_arguments, here_document_name};
use crate::engine::Image;

/// The instructions that a builder carries out without running anything.
const PASSIVE: [&str; 15] = [
    "ADD",
    "ARG",
    "CMD",
    "COPY",
    "ENTRYPOINT",
    "ENV",
    "EXPOSE",
    "HEALTHCHECK",
    "LABEL",
    "MAINTAINER",
    "SHELL",
    "STOPSIGNAL",
    "USER",
    "VOLUME",
    "WORKDIR",
];
/// The builder works out the value of each `ARG`, and reports it in a label with this prefix.
const ARG_LABEL: &str = "drydock.arg.";
/// These two bound the work of putting `ARG`s into the name after a `FROM`.
const MAX_DEFAULTS: usize = 100;
const MAX_NAME_BYTES: usize = 1000;

/// The Dockerfile so far. Each `RUN` that has been carried out has become its stage's parent.
#[derive(Default)]
pub struct ConfinedPlan {
    /// The `ARG` lines before the first `FROM`.
    header: Vec<String>,
    stages: Vec<Stage>,
}

#[derive(Default)]
struct Stage {
    name: Option<String>,
    lines: Vec<String>,
    args: BTreeSet<String>,
    /// Empty until it is known.
    shell: Vec<String>,
}

impl ConfinedPlan {
    /// Adds any instruction but `RUN`.
    pub fn add(&mut self, Instruction { keyword, arguments }: &Instruction) -> Result<()> {
        let mut words = arguments.split_whitespace();
        ensure!(
            words.all(|word| here_document_name(word).is_none()),
            "a submission can use a here-document only in RUN, not in {keyword:.40}"
        );
        let line = one_line(format!("{keyword} {arguments}"))?;
        if keyword == "FROM" {
            let arguments = self.with_defaults(arguments)?;
            let line = one_line(format!("FROM {arguments}"))?;
            let (image, name) = from_arguments(&arguments).context("FROM names no image")?;
            let is_parent = |it: &&Stage| it.name.as_deref() == Some(&image.to_lowercase());
            let parent = self.stages.iter().find(is_parent);
            self.stages.push(Stage {
                name: name.map(str::to_lowercase),
                lines: vec![line],
                args: parent.map(|it| it.args.clone()).unwrap_or_default(),
                shell: parent.map(|it| it.shell.clone()).unwrap_or_default(),
            });
            return Ok(());
        }
        ensure!(PASSIVE.contains(&keyword.as_str()), "a submission cannot use {keyword:.40}");
        let Some(stage) = self.stages.last_mut() else {
            ensure!(keyword == "ARG", "{keyword} comes before the first FROM");
            self.header.push(line);
            return Ok(());
        };
        if keyword == "ARG" {
            let names = arguments.split_whitespace().filter_map(|word| word.split('=').next());
            stage.args.extend(names.filter(|name| is_variable(name)).map(String::from));
        } else if keyword == "SHELL" {
            stage.shell = serde_json::from_str(arguments).context("SHELL needs a list")?;
        }
        stage.lines.push(line);
        Ok(())
    }

    /// The arguments of a `FROM`, with the default of each `ARG` in the image's name. The builder then
    /// starts from no image but the one that drydock has looked at.
    fn with_defaults(&self, arguments: &str) -> Result<String> {
        let words = self.header.iter().rev().flat_map(|line| line.split_whitespace());
        let mut defaults = Vec::from_iter(words.filter_map(|word| word.split_once('=')));
        defaults.retain(|(_, value)| value.len() <= MAX_NAME_BYTES);
        // `$AB` is not `$A` and a B.
        defaults.sort_by_key(|(name, _)| Reverse(name.len()));
        let expand = |word: &str| {
            defaults.iter().take(MAX_DEFAULTS).try_fold(word.to_owned(), |word, (name, value)| {
                let value = value.trim_matches(['"', '\'']);
                let word = word.replace(&format!("${{{name}}}"), &format!("${name}"));
                ensure!(word.len() <= MAX_NAME_BYTES, "the name after FROM is too long");
                Ok(word.replace(&format!("${name}"), value))
            })
        };
        let words = arguments.split_whitespace().map(expand);
        let arguments = words.collect::<Result<Vec<_>>>()?.join(" ");
        let image = from_arguments(&arguments).unwrap_or_default().0;
        ensure!(!image.contains(['$', '\\', '"', '\'']), "FROM {image:.80} is not a plain name");
        Ok(arguments)
    }

    /// The Dockerfile of the image as it is so far.
    pub fn dockerfile(&self) -> String {
        let lines = self.header.iter().chain(self.stages.iter().flat_map(|stage| &stage.lines));
        let mut text = String::from_iter(lines.flat_map(|line| [line, "\n"]));
        let args = self.stages.last().into_iter().flat_map(|stage| &stage.args);
        let labels = String::from_iter(args.map(|name| format!(" {ARG_LABEL}{name}=\"${name}\"")));
        if !labels.is_empty() {
            text += &format!("LABEL{labels}\n");
        }
        text
    }

    /// The `ARG`s that have a value in `image`, which was built from [`Self::dockerfile`].
    pub fn args(&self, image: &Image) -> BTreeMap<String, String> {
        let names = self.stages.last().into_iter().flat_map(|stage| &stage.args);
        let with_value = |name: &String| {
            let value = image.labels.get(&format!("{ARG_LABEL}{name}"))?;
            (!value.is_empty()).then(|| (name.clone(), value.clone()))
        };
        names.filter_map(with_value).collect()
    }

    /// The program and arguments of a `RUN` in `image`.
    pub fn command(&mut self, mut arguments: &str, image: &Image) -> Result<Vec<String>> {
        let stage = self.stages.last_mut().context("RUN comes before the first FROM")?;
        while arguments.starts_with("--") {
            let (flag, rest) = first_word(arguments);
            // A command works as well with an empty cache, and it has no network anyway.
            let is_scratch = |field| ["type=cache", "type=tmpfs"].contains(&field);
            let mount = flag.strip_prefix("--mount=").unwrap_or_default();
            if flag != "--network=none" && !mount.split(',').any(is_scratch) {
                bail!("a submission cannot use RUN {flag:.80}; COPY what the command needs");
            }
            arguments = rest;
        }
        if let Ok(argv) = serde_json::from_str::<Vec<String>>(arguments) {
            ensure!(!argv.is_empty(), "RUN has no command");
            return Ok(argv);
        }
        if stage.shell.is_empty() {
            stage.shell.clone_from(&image.shell);
        }
        let default = ["/bin/sh", "-c"].map(String::from);
        let shell = if stage.shell.is_empty() { &default[..] } else { &stage.shell };
        Ok([shell, &[script(arguments)]].concat())
    }

    /// Goes on from the image `saved`, which is `before` with the files that a `RUN` has left. A saved
    /// container has the guest's settings, so those of `before` are set again.
    pub fn continue_from(&mut self, saved: &str, before: &Image) -> Result<()> {
        let args = self.args(before);
        let stage = self.stages.last_mut().context("there is no stage")?;
        let name = stage.name.as_ref().map(|name| format!(" AS {name}")).unwrap_or_default();
        let mut lines = vec![format!("FROM {saved}{name}")];
        lines.extend(before.workdir.as_ref().map(|folder| format!("WORKDIR {}", quoted(folder))));
        lines.extend(before.user.as_ref().map(|user| format!("USER {}", quoted(user))));
        lines.extend(args.iter().map(|(name, value)| format!("ARG {name}={}", quoted(value))));
        stage.lines = lines.into_iter().map(one_line).collect::<Result<_>>()?;
        Ok(())
    }
}

/// Refuses text that a builder could read as more or less than one line.
fn one_line(line: String) -> Result<String> {
    let has_control = line.contains(|c: char| c.is_control() && c != '\t');
    ensure!(!has_control && !line.trim_end().ends_with('\\'), "{line:.80?} is not one line");
    Ok(line)
}

/// What the shell is given for a `RUN`. A here-document with no command is itself the script.
fn script(arguments: &str) -> String {
    let (first_line, document) = arguments.split_once('\n').unwrap_or_default();
    let name = here_document_name(first_line).filter(|_| !first_line.contains([' ', '\t']));
    let Some(name) = name else { return arguments.to_owned() };
    let body = document.rsplit_once('\n').unwrap_or_default().0;
    match body.lines().next().and_then(|line| line.strip_prefix("#!")) {
        Some(interpreter) => format!("{interpreter} /dev/fd/3 3<<'{name}'\n{body}\n{name}"),
        None => body.to_owned(),
    }
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// `text` as one word of a Dockerfile, in which nothing is expanded.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::images::dockerfile::instructions;

    /// The commands of `dockerfile`, and what the builder gets last.
    fn split(dockerfile: &str, image: &Image) -> Result<(Vec<Vec<String>>, String)> {
        let mut plan = ConfinedPlan::default();
        let mut commands = Vec::new();
        for instruction in instructions(dockerfile) {
            if instruction.keyword == "RUN" {
                commands.push(plan.command(&instruction.arguments, image)?);
                plan.continue_from("saved", image)?;
            } else {
                plan.add(&instruction)?;
            }
        }
        Ok((commands, plan.dockerfile()))
    }

    #[test]
    fn a_run_becomes_its_stage_s_parent() {
        let dockerfile = "# syntax=other\nFROM a AS One\nSHELL [\"bash\", \"-c\"]\nrun a \\\n  b\n\
            COPY x y\nFROM one\nRUN --mount=type=cache,target=/c c\nRUN [\"d\"]";
        let image = Image { user: Some("a$b".into()), ..Image::default() };
        let (commands, rest) = split(dockerfile, &image).unwrap();
        assert_eq!(commands, [&["bash", "-c", "a   b"][..], &["bash", "-c", "c"], &["d"]]);
        let user = "USER \"a\\$b\"";
        assert_eq!(rest, format!("FROM saved AS one\n{user}\nCOPY x y\nFROM saved\n{user}\n"));
    }

    #[test]
    fn a_parent_s_name_is_plain_or_refused() {
        let header = "ARG V=1 VX=\"2\"\n";
        let rest =
            |from| Ok::<_, anyhow::Error>(split(&format!("{header}{from}"), &Image::default())?.1);
        assert_eq!(rest("FROM a:${V}-$VX").unwrap(), format!("{header}FROM a:1-2\n"));
        assert!(rest("FROM ${W:-a}").is_err() && rest("FROM 'a'").is_err());
    }

    #[test]
    fn what_would_run_in_the_builder_is_refused() {
        for line in ["ONBUILD RUN a", "RUN --mount=type=bind a", "COPY <<E /e", "ENV a=b\rRUN c"] {
            assert!(split(&format!("FROM a\n{line}"), &Image::default()).is_err(), "{line}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn the_builder_gets_no_line_that_runs_anything(
            dockerfile in r#"((FROM a|RUN|run|ENV|ARG|COPY|#)[ a=\\\r\t"]{0,4}\n?){0,8}"#,
            folder in r#"(/|\\|"|\n|RUN a){0,4}"#,
        ) {
            let image = Image { workdir: Some(folder), ..Image::default() };
            let Ok((_, rest)) = split(&format!("FROM a\n{dockerfile}"), &image) else { return Ok(()) };
            for line in rest.split_terminator(['\n', '\r']) {
                let keyword = first_word(line).0;
                prop_assert!(keyword == "FROM" || PASSIVE.contains(&keyword), "{line}");
                prop_assert!(!line.trim_end().ends_with('\\'), "{line}");
            }
        }
    }
}
