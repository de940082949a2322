//! The figures that a job file asks for beside the score, and the file that holds them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::files::write_json;

const FILE: &str = "metrics.json";

/// A figure that is computed from the rewards of all of an agent's trials.
#[derive(Clone, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Metric {
    /// Each key's mean.
    Mean,
    /// Each key's sum.
    Sum,
    /// Each key's lowest value.
    Min,
    /// Each key's highest value.
    Max,
    /// Whatever this Python script writes.
    Script(PathBuf),
}

/// Each entry's figures by name, under the entry's label.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MetricValues(pub BTreeMap<String, BTreeMap<String, f64>>);

impl MetricValues {
    /// Reads those of the job in `folder`. It has none until it is complete.
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let file = folder.join(FILE);
        Ok(if file.exists() {
            serde_json::from_slice(&fs_err::read(file)?)?
        } else {
            Self::default()
        })
    }

    /// Writes them in the job's `folder`.
    pub fn write(&self, folder: &Path) -> Result<()> {
        write_json(&folder.join(FILE), self)
    }
}
