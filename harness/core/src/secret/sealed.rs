//! Files that are stored without their credentials, and whose true bytes are needed again: a
//! trial's artifacts, and a job's copy of its agent.
//!
//! Sealing puts markers in place of credentials, in a way that can be undone exactly. A file beside
//! the sealed ones lists the name and the fingerprint of each credential that this takes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, PoisonError};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::redactor::{Redactor, label_of, unsealer};
use super::registry;
use super::replacer::{Replacer, Stream, Used};
use crate::results::write_whole;

const FILE: &str = "redactions.json";

/// Seals a set of files.
pub struct Sealer {
    redactor: Arc<Redactor>,
    used: Used,
}

impl Sealer {
    /// A sealer for the credentials that are known now, or `None` if there are none.
    pub fn new() -> Option<Self> {
        Some(Self { redactor: registry::redactor()?, used: Used::default() })
    }

    /// Seals one file.
    pub fn file(&self) -> Stream {
        Stream::new(self.redactor.seal.clone(), self.used.clone())
    }

    /// Writes the [`Redactions`] in `folder`, unless every file stayed as it was.
    pub fn finish(self, folder: &Path) -> Result<()> {
        let markers = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        if markers.is_empty() {
            return Ok(());
        }
        let mut secrets = BTreeMap::new();
        for credential in &self.redactor.credentials {
            if markers.iter().any(|marker| label_of(marker) == Some(&credential.label)) {
                let name = credential.name.clone();
                let fingerprint = credential.fingerprint().to_owned();
                secrets.insert(credential.label.clone(), Withheld { name, fingerprint });
            }
        }
        let json = serde_json::to_string_pretty(&Redactions { secrets })?;
        write_whole(&folder.join(FILE), json + "\n")
    }
}

/// What a [`Sealer`] took out of a set of files.
#[derive(Serialize, Deserialize)]
pub struct Redactions {
    /// By the label in their markers.
    secrets: BTreeMap<String, Withheld>,
}

#[derive(Serialize, Deserialize)]
struct Withheld {
    name: String,
    fingerprint: String,
}

impl Redactions {
    /// Reads what [`Sealer::finish`] wrote in `folder`. `None` means that nothing is sealed.
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        if !path.exists() {
            return Ok(None);
        }
        serde_json::from_slice(&fs_err::read(&path)?)
            .with_context(|| format!("{} is damaged", path.display()))
    }

    /// The name and the fingerprint of each credential that it takes to unseal the files.
    pub fn needed(&self) -> impl Iterator<Item = (&str, &str)> {
        self.secrets.values().map(|it| (it.name.as_str(), it.fingerprint.as_str()))
    }

    /// Fails unless this process knows each credential that is [`needed`](Self::needed).
    pub fn unsealer(&self) -> Result<Unsealer> {
        let mut known = Vec::new();
        for (label, Withheld { name, fingerprint }) in &self.secrets {
            let credential = registry::find(name, fingerprint);
            known.push((label, credential.with_context(|| format!("{name} is not known"))?));
        }
        let labelled = known.iter().map(|(label, credential)| (label.as_str(), &**credential));
        Ok(Unsealer(Arc::new(unsealer(labelled))))
    }
}

/// Gives sealed files their true bytes back.
pub struct Unsealer(Arc<Replacer>);

impl Unsealer {
    /// Unseals one file.
    pub fn file(&self) -> Stream {
        Stream::new(self.0.clone(), Used::default())
    }
}
