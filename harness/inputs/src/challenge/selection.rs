//! Picks a submission's tasks. Appeals depend on this never changing.

use std::num::NonZeroUsize;

use serde::Deserialize;

use drydock_core::digest;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    pub count: NonZeroUsize,
    #[serde(default)]
    seed: String,
    #[serde(default)]
    by: Basis,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Basis {
    /// The same tasks for all.
    #[default]
    Seed,
    /// Other tasks for each, which rewards resubmitting until they are easy.
    AgentHash,
}

impl Selection {
    pub fn is_the_same_for_all(&self) -> bool {
        self.by == Basis::Seed
    }

    /// The places in `names` of the tasks whose SHA-256 of seed, agent hash and name, a line each,
    /// is lowest. By seed, the agent hash is empty.
    pub fn pick(&self, names: &[&str], agent_hash: &str) -> Vec<usize> {
        let agent_hash = if self.is_the_same_for_all() { "" } else { agent_hash };
        let mut places: Vec<_> = (0..names.len()).collect();
        places.sort_by_cached_key(|place| {
            digest::of_bytes(format!("{}\n{agent_hash}\n{}\n", self.seed, names[*place]))
        });
        places.truncate(self.count.get());
        places.sort();
        places
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected places come from `printf '%s\n' SEED HASH NAME | sha256sum`.
    #[test]
    fn selections_are_fixed_for_good() {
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
