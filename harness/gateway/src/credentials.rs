//! The secrets that go with each request: the provider's key, and the organizer's headers.

use anyhow::{Context, Result, bail, ensure};
use drydock_core::secret::MIN_KEY_BYTES;
use drydock_core::{HeaderTemplate, ModelConfig};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};

/// Gives the value of a variable that holds a secret.
pub type ReadVariable<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The gateway writes these headers itself.
const RESERVED_HEADERS: [&str; 6] = [
    "host",
    "connection",
    "content-length",
    "content-type",
    "transfer-encoding",
    "accept-encoding",
];

pub struct Credentials {
    key: Option<SecretString>,
    /// The organizer's headers, with their variables filled in.
    pub headers: HeaderMap,
    /// Each secret as it is, and as it would appear in JSON and in a URL.
    forms: Vec<SecretString>,
}

impl Credentials {
    pub fn read(config: &ModelConfig, variable: ReadVariable<'_>) -> Result<Self> {
        let mut forms = Vec::new();
        let mut read = |name: &str, what: &str| {
            let value = variable(name).unwrap_or_default().trim().to_owned();
            if value.is_empty() {
                bail!("the model needs {what}: export {name}, or put it in .env or an --env-file");
            }
            ensure!(
                value.bytes().all(|byte| matches!(byte, b' '..=b'~')),
                "{name} holds a line break or another character that no key has"
            );
            forms.extend(written_forms(&value));
            Ok(value)
        };
        let key = config.key_name().map(|name| read(name, "a key")).transpose()?;
        let mut headers = HeaderMap::new();
        for (name, value) in &config.headers {
            let HeaderTemplate { before, variable, after } = HeaderTemplate::parse(value)?;
            let what = format!("a value for the header {name}");
            let filled = variable.map(|name| read(name, &what)).transpose()?.unwrap_or_default();
            let (name, value) = header(name, &[before, &filled, after].concat())?;
            headers.insert(name, value);
        }
        Ok(Self { key: key.map(Into::into), headers, forms })
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// The header with the key: the one named, or else a bearer token.
    pub fn key_header(&self, name: Option<&'static str>) -> Option<(HeaderName, HeaderValue)> {
        let key = self.key.as_ref()?.expose_secret();
        match name {
            Some(name) => header(name, key).ok(),
            None => header(AUTHORIZATION.as_str(), &format!("Bearer {key}")).ok(),
        }
    }

    /// `text` without the secrets.
    pub fn redact(&self, mut text: String) -> String {
        for form in self.forms.iter().map(ExposeSecret::expose_secret) {
            if text.contains(form) {
                text = text.replace(form, "[redacted]");
            }
        }
        text
    }
}

/// A header that the gateway may add to a request. No error quotes the value.
pub fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue)> {
    let name = HeaderName::try_from(name)
        .ok()
        .context("a header's name must be one word, such as X-Title")?;
    ensure!(
        !RESERVED_HEADERS.contains(&name.as_str()),
        "the gateway sets the header {name} itself"
    );
    let mut value = HeaderValue::from_str(value)
        .ok()
        .with_context(|| format!("the header {name} must be one line of text"))?;
    value.set_sensitive(true);
    Ok((name, value))
}

/// The forms of `key` to redact.
fn written_forms(key: &str) -> Vec<SecretString> {
    let in_json = key.replace('\\', r"\\").replace('"', "\\\"");
    let in_url = key.bytes().map(|byte| match byte {
        _ if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    });
    let mut forms = vec![in_json.replace('/', r"\/"), in_json, key.into(), in_url.collect()];
    forms.dedup();
    forms.into_iter().filter(|_| key.len() >= MIN_KEY_BYTES).map(Into::into).collect()
}
