//! MCP's older HTTP transport, which is the default of tasks and which the SDK no longer has.
//!
//! The server's messages are the events of one long response. Its first event names the URL to
//! which the client posts its own.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use reqwest::{Client, Url};
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use sse_stream::{Sse, SseStream};

use super::AnyResult;

pub(super) struct SseTransport {
    client: Client,
    endpoint: Url,
    events: BoxStream<'static, Result<Sse, sse_stream::Error>>,
}

impl SseTransport {
    pub async fn connect(client: Client, url: Url) -> AnyResult<Self> {
        let request = client.get(url.clone()).header("accept", "text/event-stream");
        let response = request.send().await?.error_for_status()?;
        let mut events = SseStream::from_bytes_stream(response.bytes_stream()).boxed();
        let endpoint = loop {
            let event = events.next().await.ok_or("its stream named no endpoint")??;
            if event.event.as_deref() == Some("endpoint") {
                break url.join(event.data.unwrap_or_default().trim())?;
            }
        };
        // The client's headers may hold a token, which is only for this server.
        if endpoint.origin() != url.origin() {
            return Err(
                format!("its stream named an endpoint at another address: {endpoint}").into()
            );
        }
        Ok(Self { client, endpoint, events })
    }
}

impl Transport<RoleClient> for SseTransport {
    type Error = reqwest::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = reqwest::Result<()>> + Send + 'static {
        let request = self.client.post(self.endpoint.clone()).json(&message);
        async { request.send().await?.error_for_status().map(drop) }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            // An event that holds no message, such as a ping, is skipped.
            let data = self.events.next().await?.ok()?.data.unwrap_or_default();
            if let Ok(message) = serde_json::from_str(&data) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> reqwest::Result<()> {
        self.events = stream::empty().boxed();
        Ok(())
    }
}
