//! The credentials that a task's own files hold.

use drydock_bridge::McpServer;
use drydock_core::secret;

use super::load::Task;
use crate::variables::note_written;

impl Task {
    /// Has the credentials in the task's variables, MCP servers and Compose files redacted from now
    /// on. A Compose file counts only once it has been read.
    pub fn note_secrets(&self) {
        let of_steps = self.steps.iter().flat_map(|step| [&step.agent.env, &step.verifier.env]);
        let of_environments = self.environments().map(|environment| &environment.env);
        for (name, value) in of_steps.chain(of_environments).flatten() {
            note_written(name, value);
        }
        self.mcp_servers.iter().for_each(note_secrets_of_server);
        for compose in self.environments().filter_map(|environment| environment.compose.as_ref()) {
            let services = compose.model["services"].as_object().into_iter().flatten();
            let tables = services.flat_map(|(_, it)| [&it["environment"], &it["build"]["args"]]);
            for (name, value) in tables.filter_map(|table| table.as_object()).flatten() {
                secret::note(name, &value.as_str().unwrap_or_default().replace("$$", "$"));
            }
        }
    }
}

/// Has the credentials in an MCP server's address, headers and arguments redacted from now on.
pub fn note_secrets_of_server(server: &McpServer) {
    server.headers.iter().for_each(|(name, value)| note_written(name, value));
    server.url.iter().for_each(|url| drop(secret::note("MCP_URL", url)));
    // A flag names the argument after it, as in `--api-key VALUE`.
    let mut flag = "MCP_ARGUMENT";
    for argument in &server.args {
        let name = argument.strip_prefix("--");
        secret::note(if name.is_some() { "MCP_ARGUMENT" } else { flag }, argument);
        flag = name.filter(|name| !name.contains('=')).unwrap_or("MCP_ARGUMENT");
    }
}
