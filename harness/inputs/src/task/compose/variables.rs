//! The variables that a Compose file can read as `${NAME}`.

use std::collections::BTreeSet;
use std::path::Path;

use drydock_core::{ImageSource, StatedLimits, Variables};

use super::images::PLACEHOLDER;
use super::logs;

/// This machine's variables that Compose itself needs.
pub const OF_COMPOSE: [&str; 3] = ["PATH", "HOME", "DOCKER_CONFIG"];
/// Harbor's own, apart from those of the log folders. Old files use `TEST_DIR`, which is blank now.
const OF_HARBOR: [&str; 6] =
    ["CONTEXT_DIR", "MAIN_IMAGE_NAME", "PREBUILT_IMAGE_NAME", "CPUS", "MEMORY", "TEST_DIR"];

/// What Harbor tells a Compose file in `folder` about the task's image and its log folders.
pub fn of_harbor(folder: &Path, image: &ImageSource) -> Variables {
    let mut variables: Variables = logs::variables().collect();
    variables.insert("CONTEXT_DIR".into(), folder.display().to_string());
    variables.insert("MAIN_IMAGE_NAME".into(), PLACEHOLDER.into());
    variables.extend(image.name.clone().map(|name| ("PREBUILT_IMAGE_NAME".into(), name)));
    variables
}

/// What Harbor tells a Compose file about the limits that the task states.
pub fn of_limits(stated: &StatedLimits) -> impl Iterator<Item = (String, String)> {
    let cpus = stated.cpus.map(|cpus| ("CPUS".to_owned(), cpus.to_string()));
    cpus.into_iter().chain(stated.memory_mb.map(|mb| ("MEMORY".to_owned(), format!("{mb}M"))))
}

/// The variables that `text` uses with no default, and that neither Harbor nor Compose provides.
pub fn needed_by(text: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
        // `$$` is a dollar sign.
        for after_dollar in line.replace("$$", " ").split('$').skip(1) {
            let braced = after_dollar.strip_prefix('{');
            let rest = braced.unwrap_or(after_dollar);
            let end = rest.find(|it: char| !it.is_ascii_alphanumeric() && it != '_');
            let (name, modifier) = rest.split_at(end.unwrap_or(rest.len()));
            let modifier = modifier.strip_prefix(':').unwrap_or(modifier);
            let is_optional = braced.is_some() && modifier.starts_with(['-', '+']);
            if !is_optional && name.starts_with(|first: char| !first.is_ascii_digit()) {
                names.insert(name.to_owned());
            }
        }
    }
    names.retain(|name| !OF_COMPOSE.contains(&&**name) && !OF_HARBOR.contains(&&**name));
    logs::variables().for_each(|(name, _)| _ = names.remove(&name));
    names
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A piece of a file, and the variable that it needs.
    fn piece() -> impl Strategy<Value = (String, Option<String>)> {
        let forms = [
            ("$N", true),
            ("${N}", true),
            ("$N-suffix", true),
            ("${N:?unset}", true),
            ("$$$N", true),
            ("${CPUS:-${N}}", true),
            ("${N:-default}", false),
            ("${N-default}", false),
            ("${N:+other}", false),
            ("$$N", false),
            ("$${N} $1 é$é ${HOME} ${HOST_AGENT_LOGS_PATH} $", false),
            ("\r\n  # $N\r\nkey:", false),
        ];
        ("v[a-z_0-9]{0,6}", prop::sample::select(forms.to_vec())).prop_map(
            |(name, (form, needs))| {
                let text =
                    form.replace("$N", &format!("${name}")).replace("{N", &format!("{{{name}"));
                (text, needs.then_some(name))
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_file_needs_the_variables_that_have_no_default(pieces in prop::collection::vec(piece(), 0..8)) {
            let (texts, names): (Vec<_>, Vec<_>) = pieces.into_iter().unzip();
            prop_assert_eq!(needed_by(&texts.join(" ")), names.into_iter().flatten().collect());
        }
    }
}
