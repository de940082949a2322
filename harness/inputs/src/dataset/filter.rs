//! Picks tasks by name.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use anyhow::{Result, bail, ensure};
use drydock_core::text;
use globset::GlobMatcher;

use super::candidate::Candidate;

/// Which of the tasks found to use.
#[derive(Clone, Default)]
pub struct Filter {
    /// If this is not empty, only the tasks whose name matches one of these globs.
    pub include_task_name: Vec<GlobMatcher>,
    /// None of the tasks whose name matches one of these.
    pub exclude_task_name: Vec<GlobMatcher>,
    /// If this is set, only the tasks that have one of these names.
    pub names: Option<BTreeSet<String>>,
    /// At most this many tasks: the first that a dataset lists, or else the first by name.
    pub n_tasks: Option<NonZeroUsize>,
}

impl Filter {
    pub(super) fn apply(&self, tasks: &mut Vec<Candidate>) -> Result<()> {
        let Self { include_task_name: included, exclude_task_name: excluded, names, n_tasks } =
            self;
        let matches = |glob: &GlobMatcher, task: &Candidate| {
            glob.is_match(&task.name) || task.package.as_ref().is_some_and(|it| glob.is_match(it))
        };
        for glob in included {
            if !tasks.iter().any(|task| matches(glob, task)) {
                let pattern = glob.glob().glob();
                let meant = text::closest(pattern, tasks.iter().map(|task| &*task.name));
                let hint = meant.map(|name| format!("; did you mean `{name}`?"));
                bail!("no task's name matches {pattern:?}{}", hint.unwrap_or_default());
            }
        }
        tasks.retain(|task| included.is_empty() || included.iter().any(|it| matches(it, task)));
        tasks.retain(|task| !excluded.iter().any(|glob| matches(glob, task)));
        ensure!(!tasks.is_empty(), "every task is excluded");
        if let Some(names) = names {
            tasks.retain(|task| names.contains(&task.name));
            let wanted = text::list_names(names.iter().map(String::as_str), 5);
            ensure!(!tasks.is_empty(), "the tasks to run again are not among these: {wanted}");
        }
        tasks.truncate(n_tasks.map_or(usize::MAX, usize::from));
        Ok(())
    }
}

/// The `-x` flags that leave out the tasks with these names, as they are typed in a shell.
pub fn exclusion_flags<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let flag = |name: &str| {
        // Without the `=`, a name that starts with a hyphen would be read as a flag.
        let separator = if name.starts_with('-') { '=' } else { ' ' };
        format!("-x{separator}{}", text::shell_word(&glob_for(name)))
    };
    names.into_iter().map(flag).collect::<Vec<_>>().join(" ")
}

/// A glob that matches `name`, and that a terminal can show.
fn glob_for(name: &str) -> String {
    let escape = |character: char| {
        let plain = character.to_string();
        if "*?[]{}\\".contains(character) {
            format!("\\{character}")
        } else if character == '\n' || text::printable(&plain) != plain {
            // A `?` matches one byte.
            "?".repeat(character.len_utf8())
        } else {
            plain
        }
    };
    name.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_names_glob_matches_it_and_no_longer_name(name in "[a*?\\[\\]{},!\\\\ é\n\t\u{202e}-]{1,8}") {
            let glob = glob_for(&name);
            prop_assert_eq!(&text::printable(&glob), &glob);
            let glob = globset::Glob::new(&glob).unwrap().compile_matcher();
            prop_assert!(glob.is_match(&name));
            let longer = name + "a";
            prop_assert!(!glob.is_match(longer));
        }
    }
}
