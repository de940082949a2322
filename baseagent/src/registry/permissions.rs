//! Who may change the environment.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use serde::Deserialize;

use super::{Call, ToolError};

/// Someone who can answer the agent's questions. An evaluation has nobody.
pub trait Person: Send + Sync + 'static {
    /// The answer, or `None` if there will be none.
    fn ask<'a>(&'a self, question: &'a str) -> BoxFuture<'a, Option<String>>;
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Permission {
    Allow,
    Deny,
    Ask,
}

/// The `[permissions]` table. It is consulted only for tools that change the environment.
#[derive(Clone, Default, Deserialize)]
pub(crate) struct Permissions {
    /// Without one: ask if there is someone to ask, and otherwise allow.
    default: Option<Permission>,
    #[serde(flatten)]
    by_tool: BTreeMap<String, Permission>,
    #[serde(skip)]
    pub assume_yes: bool,
}

impl Permissions {
    pub(crate) fn tools(&self) -> impl Iterator<Item = &String> {
        self.by_tool.keys()
    }

    pub(super) async fn permit(
        &self,
        call: &Call,
        person: Option<&dyn Person>,
    ) -> Result<(), ToolError> {
        let refuse = |why: &str| Err(ToolError::new(format!("{} was not run: {why}", call.name)));
        match (self.by_tool.get(&call.name).or(self.default.as_ref()), person) {
            (Some(Permission::Deny), _) => refuse("the configuration denies it"),
            (Some(Permission::Allow), _) | (None, None) => Ok(()),
            _ if self.assume_yes => Ok(()),
            (Some(Permission::Ask), None) => refuse("it needs consent, and nobody is here to ask"),
            (Some(Permission::Ask) | None, Some(person)) => {
                let question = format!("Allow {} {:#}? [y/N]", call.name, call.arguments);
                let answer = person.ask(&question).await.unwrap_or_default();
                match answer.trim().to_lowercase().as_str() {
                    "y" | "yes" => Ok(()),
                    "" | "n" | "no" => refuse("the user declined"),
                    _ => refuse(&format!("the user declined, saying: {}", answer.trim())),
                }
            }
        }
    }
}
