//! Finds the pictures in a recorded message, in any wire format.

use serde_json::Value;

/// A picture whose bytes are in the message. One that is given by its address is not found.
pub struct InlinePicture<'a> {
    pub base64: &'a str,
    /// The tool call whose result holds it.
    pub call_id: Option<&'a str>,
}

/// The pictures in `message`, always in the same order.
pub fn pictures_in(message: &Value) -> Vec<InlinePicture<'_>> {
    let mut found = Vec::new();
    collect(message, None, &mut found);
    found
}

fn collect<'a>(value: &'a Value, call_id: Option<&'a str>, found: &mut Vec<InlinePicture<'a>>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect(item, call_id, found)),
        Value::Object(members) => {
            let text = |keys: &[&str]| keys.iter().find_map(|key| members.get(*key)?.as_str());
            let call_id = text(&["tool_use_id", "tool_call_id", "call_id"]).or(call_id);
            // Anthropic and Gemini give the type beside the data. OpenAI's formats have a data URL.
            let is_picture = text(&["media_type", "mimeType", "mime_type"])
                .is_some_and(|kind| kind.starts_with("image/"));
            let in_url = text(&["url", "image_url"])
                .and_then(|url| url.strip_prefix("data:image/")?.split_once(";base64,"));
            match text(&["data"]).filter(|_| is_picture).or(in_url.map(|(_, data)| data)) {
                Some(base64) => found.push(InlinePicture { base64, call_id }),
                None => members.values().for_each(|member| collect(member, call_id, found)),
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_format_s_pictures_are_found_with_the_call_that_they_answer() {
        let url = "data:image/png;base64,QQ==";
        let source = json!({"type": "base64", "media_type": "image/png", "data": "QQ=="});
        let result =
            json!({"type": "tool_result", "tool_use_id": "c", "content": [{"source": source}]});
        let pdf = json!({"media_type": "application/pdf", "data": "QQ=="});
        for (message, expected) in [
            (json!({"content": [{"image_url": {"url": url}}]}), vec![None]),
            (json!({"call_id": "c", "output": [{"image_url": url}]}), vec![Some("c")]),
            (json!({"content": [result, {"source": source}]}), vec![Some("c"), None]),
            (
                json!({"parts": [{"inlineData": {"mimeType": "image/png", "data": "QQ=="}}]}),
                vec![None],
            ),
            (
                json!({"content": [{"text": url}, {"source": pdf}, {"url": "https://a/b.png"}]}),
                vec![],
            ),
        ] {
            let found = pictures_in(&message);
            assert!(found.iter().all(|it| it.base64 == "QQ=="), "{message}");
            assert_eq!(Vec::from_iter(found.iter().map(|it| it.call_id)), expected, "{message}");
        }
    }
}
