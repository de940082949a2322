//! The person at the terminal, when the command runs alone.

use std::io::{self, Write};

use baseagent::{Call, Context, Hook, Output, Person, ToolError};
use futures_util::future::BoxFuture;

/// Asks on standard error and reads standard input; as a hook, shows each call.
pub(crate) struct Terminal;

impl Person for Terminal {
    fn ask<'a>(&'a self, question: &'a str) -> BoxFuture<'a, Option<String>> {
        Box::pin(async move {
            show(&format!("{question} "));
            let line = tokio::task::spawn_blocking(|| io::stdin().lines().next());
            line.await.ok()??.ok()
        })
    }
}

impl Hook for Terminal {
    fn after<'a>(
        &'a self,
        call: &'a Call,
        output: &'a mut Output,
        _: Context<'a>,
    ) -> BoxFuture<'a, Result<(), ToolError>> {
        let outcome = if output.failed { &output.text } else { &output.footer };
        let outcome = outcome.lines().next().unwrap_or("ok");
        show(&format!("{} {:.120}\n  {outcome:.160}\n", call.name, call.arguments.to_string()));
        Box::pin(async { Ok(()) })
    }
}

/// Writes to standard error. The model's text must not be able to steer the terminal.
pub(crate) fn show(text: &str) {
    let text = text.replace(|character: char| character.is_control() && character != '\n', " ");
    _ = io::stderr().write_all(text.as_bytes());
}
