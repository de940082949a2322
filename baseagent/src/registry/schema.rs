//! Arguments: their JSON schema, and errors that tell the model how to mend a call.

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Spec;

/// The description and the schema of `T`, in the plain subset that every provider takes.
pub(super) fn describe<T: JsonSchema>() -> (String, Value) {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(RecursiveTransform(simplify)).into_generator();
    let mut schema = generator.into_root_schema_for::<T>();
    schema.ensure_object().entry("properties").or_insert(json!({}));
    let description = schema.remove("description");
    (description.as_ref().and_then(Value::as_str).unwrap_or_default().into(), schema.to_value())
}

fn simplify(schema: &mut Schema) {
    for noise in ["title", "format", "default", "minimum"] {
        schema.remove(noise);
    }
    // An `Option` is `["string", "null"]`, and being left out of `required` says as much.
    if let Some(kind) = schema.get("type").and_then(|kinds| kinds.get(0)).cloned() {
        schema.insert("type".into(), kind);
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

/// Parses what the model wrote. Nothing at all means no arguments, and `null` means left out.
pub(super) fn parse(arguments: &str) -> Result<Value, String> {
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

pub(super) fn read<T: DeserializeOwned>(arguments: &Value) -> Result<T, String> {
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
pub(super) fn usage(spec: &Spec) -> String {
    let required = spec.parameters["required"].as_array().map_or(&[][..], Vec::as_slice);
    let properties = spec.parameters["properties"].as_object().into_iter().flatten();
    let mut parameters: Vec<_> = properties
        .map(|(name, schema)| {
            let optional = !required.iter().any(|other| other == name);
            let (mark, kind) = (if optional { "?" } else { "" }, schema["type"].as_str());
            (optional, format!("{name}{mark}: {}", kind.unwrap_or("any")))
        })
        .collect();
    parameters.sort();
    let parameters: Vec<_> = parameters.into_iter().map(|(_, text)| text).collect();
    format!("{}({})", spec.name, parameters.join(", "))
}
