//! Decides whether a call that changes the environment may run.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Result, bail};

/// A user who can answer the agent's questions. A run under drydock has none.
pub trait Person: Send + Sync + 'static {
    /// Returns the user's answer, or `None` if the user cannot answer.
    fn ask<'a>(&'a self, question: &'a str) -> BoxFuture<'a, Option<String>>;
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Permission {
    Allow,
    Deny,
    Ask,
}

/// The `[permissions]` table. It is consulted only for tools that change the environment.
#[derive(Clone, Default, Deserialize)]
pub(crate) struct Permissions {
    /// The rule for tools that are not listed. If it is unset, the agent asks when a user is
    /// present and otherwise allows the call.
    default: Option<Permission>,
    #[serde(flatten)]
    pub by_tool: BTreeMap<String, Permission>,
    #[serde(skip)]
    pub assume_yes: bool,
}

impl Permissions {
    /// Succeeds if the tool `name` may run, after asking `person` where the settings say so.
    pub(crate) async fn permit(
        &self,
        name: &str,
        arguments: &Value,
        person: Option<&dyn Person>,
    ) -> Result<()> {
        let reason = match (self.by_tool.get(name).or(self.default.as_ref()), person) {
            (Some(Permission::Deny), _) => "the configuration denies it".into(),
            (Some(Permission::Allow), _) | (None, None) => return Ok(()),
            _ if self.assume_yes => return Ok(()),
            (Some(Permission::Ask), None) => "it needs consent, and nobody is here to ask".into(),
            (Some(Permission::Ask) | None, Some(person)) => {
                let question = format!("Allow {name} {arguments:#}? [y/N]");
                let answer = person.ask(&question).await.unwrap_or_default();
                match answer.trim().to_lowercase().as_str() {
                    "y" | "yes" => return Ok(()),
                    "" | "n" | "no" => "the user declined".into(),
                    _ => format!("the user declined, saying: {}", answer.trim()),
                }
            }
        };
        bail!("{name} was not run: {reason}")
    }
}
