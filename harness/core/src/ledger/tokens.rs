//! Who may use a challenge's server. The file is in the ledger's folder, and has only the tokens' hashes.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::digest;
use crate::results::FORMAT;
use crate::text::{closest, name_key};

const FILE: &str = "tokens.json";
const LOCK: &str = "tokens.lock";
/// It lets secret scanners, and people, tell a token from a hash.
const PREFIX: &str = "drydock_";

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    /// It sends entries, and sees its own feedback.
    Team,
    /// It sees everything, and makes rulings.
    Organizer,
}

/// Somebody who was given a token.
#[derive(Clone, Serialize, Deserialize)]
pub struct TokenHolder {
    /// A team's name is its name as a participant.
    pub name: String,
    /// What the token allows.
    pub role: Role,
    /// When the token was made.
    pub added_at: Timestamp,
    /// When it was revoked, if it was.
    pub revoked_at: Option<Timestamp>,
    /// The token has 256 random bits, so a slow hash would add nothing.
    sha256: String,
}

/// The holders of a challenge's tokens. Each has one.
#[derive(Serialize, Deserialize)]
pub struct Tokens {
    format: u32,
    /// In the order in which they were first added.
    pub holders: Vec<TokenHolder>,
}

impl Tokens {
    /// The file in the ledger's `folder`.
    pub fn file_in(folder: &Path) -> PathBuf {
        folder.join(FILE)
    }

    /// Reads the tokens of the ledger in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let file = Self::file_in(folder);
        let bytes = match fs_err::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Self { format: FORMAT, holders: Vec::new() });
            }
            read => read?,
        };
        let shown = file.display();
        let tokens: Self =
            serde_json::from_slice(&bytes).with_context(|| format!("{shown} cannot be read"))?;
        let format = tokens.format;
        ensure!(format <= FORMAT, "{shown} has format {format}, which needs a newer drydock");
        Ok(tokens)
    }

    /// Who holds `token`, unless it is unknown or revoked.
    pub fn holder_of(&self, token: &str) -> Option<&TokenHolder> {
        let sha256 = digest::of_bytes(token);
        self.holders.iter().find(|it| it.sha256 == sha256 && it.revoked_at.is_none())
    }

    /// Makes a token for `name` and returns it. A name whose token was revoked gets a new one.
    pub fn add(folder: &Path, name: &str, role: Role) -> Result<String> {
        let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
        let random = random.map_err(|_| anyhow!("the system has no random numbers"))?;
        let token = format!("{PREFIX}{}", digest::of_bytes(random.expose()));
        let added = TokenHolder {
            name: name.to_owned(),
            role,
            added_at: Timestamp::now(),
            revoked_at: None,
            sha256: digest::of_bytes(&token),
        };
        Self::edit(folder, |holders| {
            match holders.iter_mut().find(|it| name_key(&it.name) == name_key(name)) {
                Some(known) if known.revoked_at.is_none() => {
                    bail!("{:?} has a token already; to replace it, revoke it first", known.name)
                }
                Some(known) => *known = TokenHolder { name: known.name.clone(), ..added },
                None => holders.push(added),
            }
            Ok(())
        })?;
        Ok(token)
    }

    /// Revokes the token of `name`.
    pub fn revoke(folder: &Path, name: &str) -> Result<()> {
        Self::edit(folder, |holders| {
            if let Some(holder) = holders.iter_mut().find(|it| name_key(&it.name) == name_key(name))
            {
                holder.revoked_at.get_or_insert_with(Timestamp::now);
                return Ok(());
            }
            let meant = closest(name, holders.iter().map(|it| it.name.as_str()));
            let hint = meant.map(|meant| format!("; did you mean {meant:?}?")).unwrap_or_default();
            bail!("{name:?} has no token{hint}")
        })
    }

    fn edit(folder: &Path, change: impl FnOnce(&mut Vec<TokenHolder>) -> Result<()>) -> Result<()> {
        fs_err::create_dir_all(folder)?;
        let lock = fs_err::File::create(folder.join(LOCK))?;
        lock.file().lock().with_context(|| format!("cannot lock {}", folder.display()))?;
        let mut tokens = Self::read(folder)?;
        change(&mut tokens.holders)?;
        // A token is shown only once, so its hash must outlast a power cut.
        let partial = Self::file_in(folder).with_extension("partial");
        let mut file = fs_err::File::create(&partial)?;
        file.write_all((serde_json::to_string_pretty(&tokens)? + "\n").as_bytes())?;
        file.sync_all()?;
        fs_err::rename(partial, Self::file_in(folder))?;
        Ok(fs_err::File::open(folder)?.sync_all()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_works_until_it_is_revoked_and_is_never_stored() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let name_of =
            |token: &str| Some(Tokens::read(folder).unwrap().holder_of(token)?.name.clone());
        let first = Tokens::add(folder, "Ada", Role::Team).unwrap();
        assert_eq!(name_of(&first).as_deref(), Some("Ada"));
        let stored = fs_err::read_to_string(Tokens::file_in(folder)).unwrap();
        assert!(!stored.contains(&first[PREFIX.len()..]));
        assert_eq!(name_of(&digest::of_bytes(&first)), None);
        assert!(Tokens::add(folder, "ADA", Role::Organizer).is_err());

        Tokens::revoke(folder, "ada").unwrap();
        let second = Tokens::add(folder, "ada", Role::Team).unwrap();
        assert_eq!((name_of(&first), name_of(&second)), (None, Some("Ada".to_owned())));
    }

    #[test]
    fn tokens_that_are_added_at_once_are_all_kept() {
        let folder = tempfile::tempdir().unwrap();
        let add =
            |number: &u32| Tokens::add(folder.path(), &number.to_string(), Role::Team).unwrap();
        let added = crate::in_parallel(&Vec::from_iter(0..20), add);
        let tokens = Tokens::read(folder.path()).unwrap();
        assert!(added.iter().all(|token| tokens.holder_of(token).is_some()));
    }
}
