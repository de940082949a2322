//! Finds the credentials that a user's own agent brings with it, so that they are redacted too.

use std::path::Path;

use anyhow::Result;
use drydock_core::secret;
use drydock_inputs::variables::read_env_file;

/// Larger files are data, and are not searched.
const MAX_FILE_BYTES: u64 = 256 << 10;
const MIN_PRIVATE_KEY_BYTES: usize = 60;

/// Notes the private keys and the keys of well-known services in an agent's files. Each is named
/// after its file, as in `KEY_IN_CONFIG_PY`.
pub fn note_keys_in_files(root: &Path) -> Result<()> {
    for entry in walkdir::WalkDir::new(root).sort_by_file_name() {
        let entry = entry?;
        if !entry.file_type().is_file() || entry.metadata()?.len() > MAX_FILE_BYTES {
            continue;
        }
        let Ok(text) = String::from_utf8(fs_err::read(entry.path())?) else { continue };
        let name = format!("KEY_IN_{}", entry.path().strip_prefix(root)?.display()).to_uppercase();
        for key in secret::keys_in(&text).chain(private_keys(&text)) {
            secret::remember(&name, key);
        }
    }
    Ok(())
}

/// What is between the first and the last line of each private key in PEM format.
fn private_keys(text: &str) -> impl Iterator<Item = &str> {
    let bodies = text.split("PRIVATE KEY-----").skip(1).filter_map(|it| it.split_once("-----END"));
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=\\\r\n".contains(c);
    let bodies = bodies.map(|(body, _)| body.trim());
    bodies.filter(move |body| body.len() >= MIN_PRIVATE_KEY_BYTES && body.chars().all(is_base64))
}

/// Notes the secrets in baseagent's settings, such as the headers of an MCP server, and in the
/// `.env` that it reads.
pub fn note_baseagent_settings(text: &str, dotenv: &Path) {
    // baseagent itself reports a file that cannot be parsed.
    if let Ok(settings) = toml::from_str(text) {
        secret::note_all("", &settings);
    }
    for (name, value) in read_env_file(dotenv).unwrap_or_default() {
        secret::note(&name, &value);
    }
}

/// Notes the secrets in this process's variables, which an agent on this machine inherits.
pub fn note_environment() {
    for (name, value) in std::env::vars_os() {
        secret::note(&name.to_string_lossy(), &value.to_string_lossy());
    }
}
