//! The credentials that this process knows. All its jobs share them, and none is ever forgotten.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;

use super::credential::{Credential, variable_name};
use super::detect::is_secret;
use super::redactor::Redactor;

struct Registry {
    credentials: Vec<Arc<Credential>>,
    /// Built when it is first needed after a change.
    redactor: Option<Arc<Redactor>>,
}

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> =
        Mutex::new(Registry { credentials: Vec::new(), redactor: None });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has `value` redacted from now on, if it may be a credential.
pub fn note(name: &str, value: &str) -> Option<Arc<Credential>> {
    is_secret(name, value).then(|| remember(name, value))
}

/// Calls [`note`] for each string in `value`. Each is named after the key that it stands under.
pub fn note_all(name: &str, value: &Value) {
    match value {
        Value::Object(members) => members.iter().for_each(|(name, value)| note_all(name, value)),
        Value::Array(items) => items.iter().for_each(|item| note_all(name, item)),
        Value::String(text) => drop(note(name, text)),
        _ => {}
    }
}

/// Has `value` redacted from now on, whatever its name and look.
pub fn remember(name: &str, value: &str) -> Arc<Credential> {
    let name = variable_name(name);
    let mut registry = registry();
    let namesakes = Vec::from_iter(registry.credentials.iter().filter(|it| it.name == name));
    if let Some(known) = namesakes.iter().find(|it| it.value.expose() == value) {
        return Arc::clone(known);
    }
    let label = match namesakes.len() {
        0 => name.clone(),
        others => format!("{name}#{}", others + 1),
    };
    let credential = Arc::new(Credential::new(&name, &label, value));
    registry.credentials.push(credential.clone());
    registry.redactor = None;
    credential
}

/// The known credential that has this name and fingerprint.
pub fn find(name: &str, fingerprint: &str) -> Option<Arc<Credential>> {
    let credentials = registry().credentials.clone();
    credentials.into_iter().find(|it| it.name == name && it.fingerprint() == fingerprint)
}

/// Whether there is anything to redact.
pub fn any_known() -> bool {
    !registry().credentials.is_empty()
}

/// The redactor for all that is known now, or `None` if nothing is.
pub(super) fn redactor() -> Option<Arc<Redactor>> {
    let Registry { credentials, redactor } = &mut *registry();
    if credentials.is_empty() {
        return None;
    }
    Some(redactor.get_or_insert_with(|| Arc::new(Redactor::new(credentials.clone()))).clone())
}
