//! A tool's arguments: their JSON schema, and errors that tell the model how to correct a call.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The description and the schema of `T`, in the plain subset that every provider takes.
pub(crate) fn describe<T: JsonSchema>() -> (String, Value) {
    let mut settings = SchemaSettings::draft07();
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let generator = settings.with_transform(RecursiveTransform(simplify)).into_generator();
    let mut schema = generator.into_root_schema_for::<T>();
    schema.ensure_object().entry("properties").or_insert(json!({}));
    let description = schema.remove("description");
    (description.as_ref().and_then(Value::as_str).unwrap_or_default().into(), schema.to_value())
}

fn simplify(schema: &mut Schema) {
    for unneeded in ["title", "format", "default", "minimum"] {
        schema.remove(unneeded);
    }
    // An `Option<String>` has the type `["string", "null"]`. Keep only "string": the field is
    // absent from `required`, which already makes it optional.
    if let Some(kind) = schema.get("type").and_then(|kinds| kinds.get(0)).cloned() {
        schema.insert("type".into(), kind);
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

/// Parses the arguments that the model wrote. Empty text means no arguments, and a `null` field
/// counts as left out.
pub(crate) fn parse(arguments: &str) -> Result<Value, String> {
    match serde_json::from_str(if arguments.trim().is_empty() { "{}" } else { arguments }) {
        Ok(Value::Object(mut fields)) => {
            fields.retain(|_, value| !value.is_null());
            Ok(fields.into())
        }
        Ok(_) => Err("the arguments must be one JSON object".into()),
        Err(error) => Err(format!(
            "the arguments are not valid JSON ({error}); send one complete object, with quotes \
             and line breaks in strings escaped"
        )),
    }
}

/// Deserializes arguments. An error names the field and avoids Rust's type names.
pub(crate) fn read<T: DeserializeOwned>(arguments: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(arguments).map_err(|error| {
        let cause = format!("{:.300}", error.inner().to_string());
        let cause = cause.replace("a nonzero u64", "a whole number from 1");
        let cause = cause.replace("u64", "a whole number").replace("usize", "a whole number");
        match error.path().to_string() {
            path if path == "." || cause.starts_with("unknown field") => cause,
            path => format!("`{path}`: {cause}"),
        }
    })
}

/// A signature such as `read_file(file_path: string, limit?: integer)`.
pub(crate) fn signature(tool: &str, schema: &Value) -> String {
    let (mut required, mut optional) = (Vec::new(), Vec::new());
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let kind = property["type"].as_str().unwrap_or("any");
        if schema["required"].as_array().is_some_and(|names| names.contains(&json!(name))) {
            required.push(format!("{name}: {kind}"));
        } else {
            optional.push(format!("{name}?: {kind}"));
        }
    }
    required.sort();
    optional.sort();
    format!("{tool}({})", [required, optional].concat().join(", "))
}
