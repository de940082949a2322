//! The person at the terminal, when the command runs alone.

use std::io::{self, Write};

use baseagent::{Call, Context, Hook, Output, Person, ToolError};
use futures_util::future::BoxFuture;

/// As a [`Person`], it asks on standard error and reads standard input. As a [`Hook`], it prints
/// each call.
pub(crate) struct Terminal;

impl Person for Terminal {
    fn ask<'a>(&'a self, question: &'a str) -> BoxFuture<'a, Option<String>> {
        Box::pin(async move {
            print_stderr(&format!("{question} "));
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
        let arguments = call.arguments.to_string();
        print_stderr(&format!("{} {arguments:.120}\n  {outcome:.160}\n", call.name));
        Box::pin(async { Ok(()) })
    }
}

/// Writes to standard error. Control characters become spaces, so that the model's text cannot send
/// escape sequences to the terminal.
pub(crate) fn print_stderr(text: &str) {
    let text = text.replace(|character: char| character.is_control() && character != '\n', " ");
    _ = io::stderr().write_all(text.as_bytes());
}
