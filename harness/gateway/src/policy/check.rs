//! Applies the tables, and the organizer's additions to them, to one request.

use drydock_core::{ModelConfig, text};
use serde_json::{Map, Value};

use super::{Part, Reason, Verdict, plain, rules, verdict};
use crate::json::{self, items};

/// The message with which a request is refused.
type Refusal = String;

/// The fields that hold what the model reads, and so may point at something to fetch.
const CONTENT_FIELDS: [&str; 7] =
    ["messages", "input", "instructions", "prediction", "system", "contents", "systemInstruction"];

/// The keys under which a provider goes by an object's `type`.
const TYPED_PLACES: [&str; 6] = ["content", "source", "system", "input", "output", "action"];

/// The rules for one job's model.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub config: &'a ModelConfig,
    /// The request's format takes each field in snake case too, as Gemini's does.
    pub camel_case: bool,
}

impl Policy<'_> {
    /// Whether to forward the field at `path`. If not, the request goes on without it.
    pub fn field(self, path: &str, value: &Value) -> Result<bool, Refusal> {
        let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        match self.verdict(Part::Field, path) {
            Verdict::Forward | Verdict::Label => self.look_into(path, value).map(|()| true),
            Verdict::Remove => Ok(false),
            Verdict::Refuse(_) if is_empty => Ok(false),
            // Each field that the tables refuse is off by default. An unknown one may be on by
            // default, so leaving it out could invert its meaning.
            Verdict::Refuse(reason) if *value == false => Ok(reason == Reason::Unknown),
            Verdict::Refuse(reason) => Err(refusal(Part::Field, path, reason)),
        }
    }

    /// Fails with a note for the record if the beta is to be removed.
    pub fn beta(self, name: &str) -> Result<(), Refusal> {
        self.require(Part::Beta, name)
    }

    fn is_allowed(self, part: Part, name: &str) -> bool {
        let allowed = match part {
            Part::Field | Part::Content | Part::ContentKey => &self.config.allow_fields,
            Part::Tool => &self.config.allow_tools,
            Part::Beta => &self.config.allow_betas,
            Part::Path => return false,
        };
        allowed.iter().any(|allowed| plain(part, allowed) == plain(part, name))
    }

    fn verdict(self, part: Part, name: &str) -> Verdict {
        if self.is_allowed(part, name) {
            return Verdict::Forward;
        }
        verdict(part, name).unwrap_or(Verdict::Refuse(Reason::Unknown))
    }

    fn require(self, part: Part, name: &str) -> Result<(), Refusal> {
        match self.verdict(part, name) {
            Verdict::Refuse(reason) => Err(refusal(part, name, reason)),
            _ => Ok(()),
        }
    }

    fn look_into(self, path: &str, value: &Value) -> Result<(), Refusal> {
        if path == "tools" {
            return self.tools(value);
        }
        if CONTENT_FIELDS.contains(&path) {
            return self.content(path, value);
        }
        let Value::Object(fields) = value else { return Ok(()) };
        let is_inside = |name: &str| name.strip_prefix(path).is_some_and(|it| it.starts_with('.'));
        if rules().any(|(part, name, _)| part == Part::Field && is_inside(name)) {
            for (key, value) in fields {
                let key = if self.camel_case { &json::camel_case(key) } else { key };
                self.field(&format!("{path}.{key}"), value)?;
            }
        }
        Ok(())
    }

    fn tools(self, tools: &Value) -> Result<(), Refusal> {
        if !tools.is_array() && !tools.is_null() {
            return Err("`tools` must be an array".into());
        }
        for tool in items(tools) {
            self.tool(tool.as_object().ok_or("a tool must be an object")?)?;
        }
        Ok(())
    }

    /// Refuses a tool that the provider would run.
    fn tool(self, tool: &Map<String, Value>) -> Result<(), Refusal> {
        // Google's tools have no type and no name, as in `{"google_search": {}}`.
        let is_named_by_key = !tool.contains_key("type") && !tool.contains_key("name");
        for (key, value) in tool.iter().filter(|(_, value)| !value.is_null()) {
            match (key.to_lowercase().as_str(), value) {
                ("type", _) => self.require(Part::Tool, json::string(value))?,
                // A namespace holds more tools, and a shell's environment says where it runs.
                ("tools", _) => self.tools(value)?,
                ("environment", Value::Object(environment)) => self.tool(environment)?,
                _ if is_named_by_key || verdict(Part::Tool, key).is_some() => {
                    self.require(Part::Tool, key)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Refuses content that the provider would fetch from the web or from its own storage.
    /// `parent` is the key that `content` stands under.
    fn content(self, parent: &str, content: &Value) -> Result<(), Refusal> {
        let Value::Object(fields) = content else {
            return items(content).iter().try_for_each(|item| self.content(parent, item));
        };
        // Elsewhere, as in an `image_url`, a provider ignores a `type`, so that proves nothing.
        let kind = if TYPED_PLACES.contains(&parent) { json::string(&content["type"]) } else { "" };
        let values = fields.values().filter(|value| !value.is_null()).count();
        for (key, value) in fields {
            let name = plain(Part::ContentKey, key);
            let is_forwarded =
                |name: &str| self.verdict(Part::ContentKey, name) == Verdict::Forward;
            let is_only_text = || {
                is_forwarded(key)
                    || [kind, parent].iter().any(|it| is_forwarded(&format!("{it}.{key}")))
            };
            match (&*name, value) {
                // An object with nothing but an id stands for a stored item.
                ("id", _) if values == 1 && !self.is_allowed(Part::ContentKey, key) => {
                    return Err(refusal(Part::ContentKey, key, Reason::State));
                }
                ("type", Value::String(kind)) if verdict(Part::Content, kind).is_some() => {
                    self.require(Part::Content, kind)?;
                }
                // A conversation may add tools as it goes.
                ("tools", Value::Array(_)) => self.tools(value)?,
                ("definition", Value::Object(tool)) => self.tool(tool)?,
                _ => match points_outside(&name, value) {
                    Some(reason) if !is_only_text() => {
                        return Err(refusal(Part::ContentKey, key, reason));
                    }
                    None if (value.is_object() || value.is_array()) && !is_only_text() => {
                        self.content(key, value)?;
                    }
                    _ => {}
                },
            }
        }
        Ok(())
    }
}

/// Why the text under a key, whose `name` is in its plain form, is more than text to the provider.
fn points_outside(name: &str, value: &Value) -> Option<Reason> {
    let Value::String(text) = value else {
        return items(value).iter().find_map(|item| points_outside(name, item));
    };
    let reason = match (name, verdict(Part::ContentKey, name)) {
        (_, Some(Verdict::Refuse(reason))) => reason,
        // These hold bare base64 for some servers, and an address for others.
        ("data" | "filedata" | "image" | "images" | "video" | "audio", _) if text.contains(':') => {
            Reason::Outside
        }
        _ if name.ends_with("url") || name.ends_with("uri") => Reason::Outside,
        _ => return None,
    };
    (reason != Reason::Outside || !text.starts_with("data:")).then_some(reason)
}

fn refusal(part: Part, name: &str, reason: Reason) -> Refusal {
    let (noun, setting) = match part {
        Part::Tool => ("tool type", "--allow-tool (`allow_tools`)"),
        Part::Beta => ("beta", "--allow-beta (`allow_betas`)"),
        Part::Content => ("content type", "--allow-field (`allow_fields`)"),
        _ => ("field", "--allow-field (`allow_fields`)"),
    };
    let advice = match part {
        Part::Content | Part::ContentKey => "Send the content itself, a file as a data: URL. ",
        _ => "",
    };
    let name = text::shorten(name, 80);
    format!(
        "the {noun} `{name}` is not forwarded: {reason}. {advice}The organizer can allow it with {setting}"
    )
}
