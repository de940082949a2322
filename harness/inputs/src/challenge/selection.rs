//! Picks a submission's tasks. The method must never change, so that anyone can check a past
//! selection.

use std::num::NonZeroUsize;

use drydock_core::digest;
use serde::Deserialize;

/// The `[selection]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// How many tasks each submission gets.
    pub count: NonZeroUsize,
    #[serde(default)]
    seed: String,
    #[serde(default)]
    by: Basis,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Basis {
    /// Every submission gets the same tasks.
    #[default]
    Seed,
    /// The tasks depend on the submission's code. A participant can then resubmit until they get
    /// easy ones.
    AgentHash,
}

impl Selection {
    /// Whether every submission gets the same tasks.
    pub fn is_the_same_for_all(&self) -> bool {
        self.by == Basis::Seed
    }

    /// Returns the indices in `names` of the `count` tasks with the lowest SHA-256 of three lines:
    /// the seed, the agent's hash and the task's name. With `by = "seed"`, the second line is
    /// empty.
    pub fn pick(&self, names: &[&str], agent_hash: &str) -> Vec<usize> {
        let agent_hash = if self.is_the_same_for_all() { "" } else { agent_hash };
        let mut indices: Vec<_> = (0..names.len()).collect();
        indices.sort_by_cached_key(|index| {
            digest::of_bytes(format!("{}\n{agent_hash}\n{}\n", self.seed, names[*index]))
        });
        indices.truncate(self.count.get());
        indices.sort();
        indices
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected indices come from `printf '%s\n' SEED HASH NAME | sha256sum`.
    #[test]
    fn selections_never_change() {
        let pick = |by: &str, hash| {
            let selection: Selection =
                toml::from_str(&format!("count = 3\nseed = \"winter\"\nby = \"{by}\"")).unwrap();
            selection.pick(&["a", "b", "c", "d", "e", "f", "g", "h"], hash)
        };
        assert_eq!(pick("seed", "abc"), [0, 1, 5]);
        assert_eq!(pick("seed", "xyz"), [0, 1, 5]);
        assert_eq!(pick("agent-hash", "abc"), [0, 4, 7]);
    }
}
