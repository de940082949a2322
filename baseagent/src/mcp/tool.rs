//! One of a server's tools, as the registry sees it.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rmcp::RoleClient;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientConfig, ContentBlock, ImageContent, Tool,
};
use rmcp::service::RunningService;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::spec;
use crate::error::bail;
use crate::tool::{DynTool, OutputFuture, ToolSpec};
use crate::{Context, Effect, Output, ToolError};

const MAX_PICTURES: usize = 4;

pub(super) type Client = RunningService<RoleClient, ClientConfig>;

/// The connection to one server, which its tools share.
pub(super) struct Connection {
    pub name: String,
    pub client: Client,
    pub timeout_ms: u64,
    /// Ends the tunnel, if there is one, when dropped.
    pub _tasks: JoinSet<()>,
}

pub(super) struct McpTool {
    /// The name that the model sees.
    pub name: String,
    pub connection: Arc<Connection>,
    pub tool: Tool,
}

impl DynTool for McpTool {
    fn spec(&self) -> ToolSpec {
        let mut description = self.tool.description.as_deref().unwrap_or_default().to_owned();
        let (parameters, removed) = spec::plain_object_schema(&self.tool.input_schema);
        if !removed.is_empty() {
            description += &format!("\nThe arguments must also match: {}", Value::from(removed));
        }
        let read_only = self.tool.annotations.as_ref().and_then(|hints| hints.read_only_hint);
        ToolSpec {
            name: self.name.clone(),
            description,
            parameters: parameters.into(),
            effect: if read_only == Some(true) { Effect::Reads } else { Effect::Changes },
        }
    }

    /// Checks only that the required arguments are present. The server validates the rest.
    fn validate(&self, arguments: &Value) -> Result<Option<String>, String> {
        let required = self.tool.input_schema.get("required").and_then(Value::as_array);
        let mut required = required.into_iter().flatten().filter_map(Value::as_str);
        match required.find(|name| arguments.get(name).is_none()) {
            Some(name) => Err(format!("missing field `{name}`")),
            None => Ok(None),
        }
    }

    fn invoke<'a>(&'a self, arguments: &'a Value, context: Context<'a>) -> OutputFuture<'a> {
        Box::pin(async move {
            let Connection { name, client, timeout_ms, .. } = &*self.connection;
            let mut request = CallToolRequestParams::new(self.tool.name.clone());
            request.arguments = arguments.as_object().cloned();
            let timeout = Duration::from_millis(context.cap_timeout_ms(*timeout_ms));
            match context.clock.timeout(timeout, client.call_tool(request)).await {
                Some(Ok(result)) => Ok(to_output(result).await),
                Some(Err(error)) => bail!("MCP server {name}: {error}"),
                None => bail!("MCP server {name} did not answer in time"),
            }
        })
    }
}

async fn to_output(result: CallToolResult) -> Output {
    let mut parts = Vec::new();
    let mut pictures = Vec::new();
    for block in result.content {
        parts.push(match block {
            ContentBlock::Text(block) => block.text,
            ContentBlock::Image(block) if pictures.len() < MAX_PICTURES => {
                let shown = show(block).await.unwrap_or_else(Output::failure);
                pictures.extend(shown.pictures);
                shown.text
            }
            ContentBlock::Image(_) | ContentBlock::Audio(_) => "[media left out]".into(),
            other => json!(other).to_string(),
        });
    }
    if parts.is_empty() {
        parts.extend(result.structured_content.as_ref().map(Value::to_string));
    }
    Output { failed: result.is_error == Some(true), pictures, ..Output::new(parts.join("\n")) }
}

/// A picture as the model can take it. No provider takes an SVG as a picture, but it is text.
async fn show(image: ImageContent) -> Result<Output, ToolError> {
    let bytes = BASE64_STANDARD.decode(image.data).map_err(ToolError::new)?;
    if image.mime_type.starts_with("image/svg") {
        return Ok(Output::new(String::from_utf8_lossy(&bytes)));
    }
    Output::picture("picture", bytes).await
}
