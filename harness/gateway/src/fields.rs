//! Edits a JSON object, and keeps the bytes of each value that it does not touch.
//!
//! The order of a schema's keys affects what the model writes, so a request is never parsed and
//! written out again as a whole.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Result, Value};

use crate::json;

/// The fields of a JSON object, each as it was written.
#[derive(Default, Serialize)]
pub struct Fields<'a>(BTreeMap<String, Cow<'a, RawValue>>);

impl<'a> Fields<'a> {
    /// Splits an object into its fields.
    pub fn parse(object: &'a [u8]) -> Result<Self> {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(object)?;
        Ok(Self(fields.into_iter().map(|(name, value)| (name, Cow::Borrowed(value))).collect()))
    }

    /// Whether the field is there, and is not null.
    pub fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| value.get() != "null")
    }

    /// Sets the field.
    pub fn set(&mut self, name: &str, value: impl Serialize) -> Result<()> {
        self.0.insert(name.to_owned(), Cow::Owned(to_raw_value(&value)?));
        Ok(())
    }

    /// Removes the field, in whatever case it is written.
    pub fn remove(&mut self, name: &str) {
        self.0.retain(|key, _| !key.eq_ignore_ascii_case(name));
    }

    /// Removes the fields whose names `is_kept` refuses.
    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| is_kept(name));
    }

    /// Writes each name in camel case. Fails if two then have the same name.
    pub fn use_camel_case(&mut self) -> Result<()> {
        for (name, value) in std::mem::take(&mut self.0) {
            if self.0.insert(json::camel_case(&name), value).is_some() {
                return Err(serde::de::Error::custom(format!("the key `{name}` appears twice")));
            }
        }
        Ok(())
    }

    /// Edits the object in a field. Any other value there is replaced with an empty object first.
    pub fn edit(
        &mut self,
        name: &str,
        edit: impl FnOnce(&mut Fields<'_>) -> Result<()>,
    ) -> Result<()> {
        let old = self.0.remove(name);
        let inner = old.as_ref().and_then(|old| Fields::parse(old.get().as_bytes()).ok());
        let mut inner = inner.unwrap_or_default();
        edit(&mut inner)?;
        self.set(name, inner)
    }

    /// Edits those objects in the array in a field that `is_wanted` picks.
    pub fn edit_items(
        &mut self,
        name: &str,
        is_wanted: impl Fn(&Value) -> bool,
        edit: impl Fn(&mut Fields<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(array) = self.0.get(name).filter(|it| it.get().starts_with('[')) else {
            return Ok(());
        };
        let mut items = Vec::new();
        for item in serde_json::from_str::<Vec<&RawValue>>(array.get())? {
            if is_wanted(&json::parse(item.get().as_bytes())?) {
                let mut fields = Fields::parse(item.get().as_bytes())?;
                edit(&mut fields)?;
                items.push(to_raw_value(&fields)?);
            } else {
                items.push(item.to_owned());
            }
        }
        self.set(name, items)
    }
}
