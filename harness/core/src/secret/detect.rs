//! Decides whether a value may be a credential, by its name or by its look.

use percent_encoding::percent_decode_str;
use serde_json::Value;

/// A name that contains one of these is a password's, even if the value is a number or a path.
const PASSWORD_PARTS: &str = "PASSWORD PASSWD PASSPHRASE PASSCODE";
const SECRET_PARTS: &str = "SECRET CREDENTIAL APIKEY AUTHORIZATION COOKIE WEBHOOK";
const SECRET_WORDS: &str = "KEYS TOKENS PAT PW AUTH OAUTH BEARER JWT CREDS SIG SIGNATURE PSK PIN";
/// These count at the end of a word too, as in `SSHPASS` and `NPMTOKEN`.
const SECRET_ENDINGS: &str = "KEY TOKEN PASS PWD";
const INNOCENT_WORDS: &str = "MONKEY TURKEY HOTKEY PUBKEY BYPASS COMPASS OLDPWD SECRETARY";
/// Before a word such as `KEY`, these give it another meaning: `SORT_KEY`, `EOS_TOKEN`.
const OTHER_MEANINGS: &str = "PUBLIC PRIMARY FOREIGN SORT PARTITION CACHE MAX MIN NUM EOS BOS PAD \
                              STOP SPECIAL FIRST SECOND";
/// A name that ends in one of these describes a credential and is none: `TOKEN_FILE`, `AUTH_MODE`.
const DESCRIPTIONS: &str = "FILE PATH DIR SOCK NAME USER USERNAME EMAIL HOST PORT URL URI ENDPOINT \
                            TYPE MODE METHOD SCHEME PROVIDER FORMAT ALGORITHM ENCODING PREFIX \
                            FIELD COLUMN ENV VAR LIMIT LIMITS BUDGET COUNT SIZE LENGTH TTL TIMEOUT \
                            RATE THRESHOLD MODEL REGION";
/// A value with one of these in its name looks random for another reason.
const IDENTIFIERS: &str =
    "COMMIT SHA HASH DIGEST CHECKSUM MD REV REVISION REF ID UUID SEED VERSION MODEL PUBLIC";
const SWITCHES: &str = "TRUE FALSE YES NO ON OFF NONE NULL AUTO ENABLED DISABLED REQUIRED";

/// How the keys of well-known services begin.
const KEY_PREFIXES: &str = "sk- sk_live_ sk_test_ rk_live_ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ \
                            glpat- xoxb- xoxp- xoxa- xapp- AKIA ASIA AIza ya29. hf_ gsk_ xai- \
                            pplx- r8_ npm_ pypi- dckr_pat_ dop_v1_ whsec_ tvly- nvapi- cpk_";
const MIN_KEY_CHARS: usize = 20;

/// Whether `value`, given under `name`, may be or hold a credential.
pub fn is_secret(name: &str, value: &str) -> bool {
    let value = value.trim();
    let words = words(name);
    let is_identifier = words.iter().any(|word| is_among(IDENTIFIERS, word));
    is_secret_by_name(&words, value)
        || !embedded(value).is_empty()
        || value.contains("PRIVATE KEY-----")
        || (!is_identifier && is_random(value))
}

fn is_secret_by_name(words: &[String], value: &str) -> bool {
    let Some(last) = words.last() else { return false };
    let joined = words.concat();
    // Whoever knows the address of a webhook can post to it.
    let is_description = is_among(DESCRIPTIONS, last) && !joined.ends_with("WEBHOOKURL");
    let is_switch = value.len() < 2 || is_among(SWITCHES, &value.to_uppercase());
    if is_description || is_switch || joined == "PWD" {
        return false;
    }
    if names_a_password(&joined) || (is_among("PASS PWD PW PIN", last) && value.len() >= 4) {
        return true;
    }
    let names_a_secret = |(index, word): (usize, &String)| {
        let has_other_meaning = index > 0 && is_among(OTHER_MEANINGS, &words[index - 1]);
        let is_secret_word = is_among(SECRET_WORDS, word)
            || SECRET_PARTS.split(' ').any(|part| word.contains(part))
            || SECRET_ENDINGS.split(' ').any(|ending| word.ends_with(ending));
        is_secret_word && !has_other_meaning && !is_among(INNOCENT_WORDS, word)
    };
    let is_count = value.parse::<f64>().is_ok() && (value.len() < 6 || joined.contains("TOKENS"));
    let is_path = ["/", "./", "~/"].iter().any(|start| value.starts_with(start))
        && (value.contains('.') || !value.contains(char::is_uppercase));
    words.iter().enumerate().any(names_a_secret) && !is_count && !is_path
}

fn names_a_password(name: &str) -> bool {
    PASSWORD_PARTS.split(' ').any(|part| name.to_uppercase().contains(part))
}

/// The words of a name in capitals: `x-apiKey2` has `X`, `API` and `KEY`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for character in name.chars() {
        if character.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if character.is_alphabetic() { character } else { ' ' });
        previous = character;
    }
    spaced.split_whitespace().map(str::to_uppercase).collect()
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// The credentials inside a value, each of which may also turn up on its own.
pub(super) fn embedded(value: &str) -> Vec<String> {
    let mut found = Vec::new();
    if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(value) {
        in_json("", &json, &mut found);
        return found;
    }
    let words = Vec::from_iter(value.split_whitespace());
    let logins = words.iter().filter_map(|word| secret_of_login(word));
    // A URL's query, a connection string and a command line all have `name=value`.
    let pairs = value.split(['?', '&', ';', ' ', '\n']).filter_map(|pair| pair.split_once('='));
    // In a prompt, `key=len` is no credential. So among other words, the value must look like one.
    let pairs = pairs.filter(|(name, value)| {
        is_secret_pair(name, value)
            && (words.len() == 1 || names_a_password(name) || is_opaque(value))
    });
    for encoded in logins.chain(pairs.map(|(_, value)| value.trim_matches(['"', '\'']))) {
        found.push(encoded.to_owned());
        found.push(percent_decode_str(encoded).decode_utf8_lossy().into_owned());
    }
    for pair in words.windows(2) {
        let is_scheme = ["Bearer", "Basic", "Token"].contains(&pair[0]);
        if is_scheme && is_opaque(pair[1]) {
            found.push(pair[1].to_owned());
        }
    }
    found.extend(keys_in(value).map(str::to_owned));
    found
}

fn is_secret_pair(name: &str, value: &str) -> bool {
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    is_name && is_secret_by_name(&words(name), value)
}

/// Whether `text` is one token, and more than a word.
fn is_opaque(text: &str) -> bool {
    let text = text.trim_matches(['"', '\'']);
    let is_token = text.len() >= 8 && text.chars().all(|c| is_token_char(c) || ".%~".contains(c));
    is_token && text.chars().skip(1).any(|c| c.is_ascii_digit() || c.is_uppercase())
}

fn in_json(name: &str, value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Object(members) => members.iter().for_each(|(name, it)| in_json(name, it, found)),
        Value::Array(items) => items.iter().for_each(|item| in_json(name, item, found)),
        Value::String(text) if is_secret(name, text) => {
            found.push(text.clone());
            found.extend(embedded(text));
        }
        _ => {}
    }
}

/// What is between `://` and `@` in a URL.
fn login(url: &str) -> Option<&str> {
    let (_, rest) = url.split_once("://")?;
    let authority = rest.split(['/', '?', '#']).next()?;
    if let Some((login, _)) = authority.rsplit_once('@') {
        return Some(login);
    }
    // People leave a `/` or a `#` in a password unescaped. Then what follows the colon is no port.
    let (_, port) = authority.rsplit_once(':')?;
    let is_port = !port.is_empty() && port.chars().all(|c| c.is_ascii_digit());
    let (login, _) = rest.split_once('@')?;
    (!is_port && !authority.starts_with('[')).then_some(login)
}

/// A URL's password, or its user if that is a token, as in `https://TOKEN@github.com`.
fn secret_of_login(url: &str) -> Option<&str> {
    let login = login(url)?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    if password.is_empty() || password == "x-oauth-basic" {
        return (user.len() >= 16).then_some(user);
    }
    Some(password)
}

/// `url` without its credentials: no login that has a secret in it, and no token in its query.
pub fn without_login(url: &str) -> String {
    let mut url = match login(url).filter(|_| secret_of_login(url).is_some()) {
        Some(login) => url.replacen(&format!("{login}@"), "", 1),
        None => url.to_owned(),
    };
    if let Some(query) = url.find('?').filter(|query| !embedded(&url[*query..]).is_empty()) {
        let end = url[query..].find(['#', '@']).map_or(url.len(), |end| query + end);
        url.replace_range(query..end, "");
    }
    url
}

/// The keys of well-known services and the JSON Web Tokens in `text`.
pub fn keys_in(text: &str) -> impl Iterator<Item = &str> {
    let tokens = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c));
    tokens.map(|token| token.trim_end_matches('.')).filter(|token| is_key(token))
}

fn is_key(token: &str) -> bool {
    if token.len() < MIN_KEY_CHARS || token.contains("EXAMPLE") {
        return false;
    }
    if token.starts_with("eyJ") {
        return token.matches('.').count() >= 2;
    }
    let rest = KEY_PREFIXES.split(' ').find_map(|prefix| token.strip_prefix(prefix));
    // A name such as `hf_hub_download_timeout` has only short words after its prefix.
    let is_body = |run: &str| run.len() >= 12 && run.contains(|c: char| !c.is_lowercase());
    rest.is_some_and(|rest| rest.split(['_', '-', '.']).any(is_body))
}

/// Whether `value` is one long token that reads like random bytes in hexadecimal or base64.
fn is_random(value: &str) -> bool {
    let is_token = value.chars().all(is_token_char) && value.len() >= MIN_KEY_CHARS;
    let is_hexadecimal = value.len() >= 32 && value.chars().all(|c| c.is_ascii_hexdigit());
    let is_path = value.starts_with('/') && value.matches('/').count() > 1;
    let mut runs = value.split(|c: char| !c.is_ascii_alphanumeric());
    is_token && !is_path && (is_hexadecimal || runs.any(|run| run.len() >= 16 && is_jumbled(run)))
}

pub(super) fn is_token_char(character: char) -> bool {
    character.is_ascii_alphanumeric() || "+/=_-".contains(character)
}

/// Whether at least every fourth character turns from letters to digits, from digits to letters or
/// from small letters to capitals. In random text nearly every second does.
pub(super) fn is_jumbled(text: &str) -> bool {
    let turns = text.as_bytes().windows(2).filter(|pair| {
        let is_alphanumeric = pair.iter().all(u8::is_ascii_alphanumeric);
        (is_alphanumeric && pair[0].is_ascii_digit() != pair[1].is_ascii_digit())
            || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    });
    turns.count() * 4 >= text.len()
}
