//! A submission with a tool and a hook of its own.

use baseagent::{Config, Context, Effect, Hook, Output, Tool, ToolError};
use drydock_bridge::Session;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct CountWords {}

/// Counts the words in a text file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    file_path: String,
}

impl Tool for CountWords {
    type Args = Args;

    const NAME: &str = "count_words";
    const EFFECT: Effect = Effect::Reads;

    async fn run(&self, args: Args, context: Context<'_>) -> Result<Output, ToolError> {
        let path = context.workspace.resolve(&args.file_path).await?;
        let content = context.workspace.read(&path).await?;
        Ok(Output::new(String::from_utf8_lossy(&content).split_whitespace().count().to_string()))
    }
}

struct NoPushing;

impl Hook for NoPushing {
    fn before<'a>(
        &'a self,
        name: &'a str,
        arguments: &'a mut Value,
        _: Context<'a>,
    ) -> BoxFuture<'a, Result<(), ToolError>> {
        Box::pin(async move {
            let command = arguments["command"].as_str().unwrap_or_default();
            if name == "shell_command" && command.contains("git push") {
                return Err(ToolError::new("do not push; commit, and leave it there"));
            }
            Ok(())
        })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> drydock_bridge::Result<()> {
    let config = Config::default().with_tool(CountWords {}).with_hook(NoPushing);
    let session = Session::connect().await?;
    let finish = baseagent::run(&session, config).await;
    session.finish(finish).await
}
