//! The settings: one TOML file and the `.env` beside it. `baseagent.example.toml` shows every key.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use serde::Deserialize;
use smart_default::SmartDefault;

use crate::hooks::CommandHook;
use crate::permissions::Permissions;
use crate::tool::DynTool;
use crate::{Hook, Person, Tool, history, mcp, model, tools};

/// How the agent behaves. The default needs no file.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub(crate) agent: AgentSettings,
    pub(crate) model: model::Settings,
    pub(crate) context: history::Settings,
    pub(crate) tools: tools::Settings,
    pub(crate) permissions: Permissions,
    pub(crate) hooks: Vec<CommandHook>,
    pub(crate) mcp: BTreeMap<String, mcp::Server>,
    /// From the `.env` file. Variables that the agent is given win over these.
    #[serde(skip)]
    pub(crate) dotenv: BTreeMap<String, String>,
    #[serde(skip)]
    pub(crate) added_tools: Vec<Arc<dyn DynTool>>,
    #[serde(skip)]
    pub(crate) added_hooks: Vec<Arc<dyn Hook>>,
    #[serde(skip)]
    pub(crate) person: Option<Arc<dyn Person>>,
}

/// The `[agent]` table.
#[derive(Clone, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AgentSettings {
    /// Added to the system prompt.
    pub instructions: String,
    /// Ask the model to check its work the first time that it says it is done.
    #[default(true)]
    pub verify: bool,
    /// The most model calls in one run.
    #[default(1000)]
    pub max_steps: u64,
}

/// A configuration file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", file.display())]
pub struct ConfigError {
    file: PathBuf,
    cause: String,
}

impl ConfigError {
    fn new(file: &Path, cause: impl fmt::Display) -> Self {
        Self { file: file.into(), cause: cause.to_string().trim_end().into() }
    }
}

impl Config {
    /// Reads and checks `file`, and the `.env` beside it if there is one.
    pub fn load(file: &Path) -> Result<Self, ConfigError> {
        let text = fs::read_to_string(file).map_err(|error| ConfigError::new(file, error))?;
        let config: Self = toml::from_str(&text).map_err(|error| ConfigError::new(file, error))?;
        config.check().map_err(|cause| ConfigError::new(file, cause))?;
        Ok(Self { dotenv: read_dotenv(&file.with_file_name(".env"))?, ..config })
    }

    /// Reads `baseagent.toml` and `.env` in `folder`. Either may be missing.
    pub fn discover(folder: &Path) -> Result<Self, ConfigError> {
        let file = folder.join("baseagent.toml");
        if file.exists() {
            return Self::load(&file);
        }
        Ok(Self { dotenv: read_dotenv(&folder.join(".env"))?, ..Self::default() })
    }

    /// Adds a tool. It replaces any other tool of the same name.
    pub fn with_tool(mut self, tool: impl Tool) -> Self {
        self.added_tools.push(Arc::new(tool));
        self
    }

    /// Runs `hook` around every call, after the settings file's hooks.
    pub fn with_hook(mut self, hook: impl Hook) -> Self {
        self.added_hooks.push(Arc::new(hook));
        self
    }

    /// Lets the agent put questions to `person`, who must then agree to each change unless the
    /// permissions say otherwise.
    pub fn with_person(mut self, person: impl Person) -> Self {
        self.person = Some(Arc::new(person));
        self
    }

    /// Allows every call that would have needed a person's consent. Denied tools stay denied.
    pub fn without_asking(mut self) -> Self {
        self.permissions.assume_yes = true;
        self
    }

    /// The settings file's hooks, and then those that were added in Rust.
    pub(crate) fn all_hooks(&self) -> Vec<&dyn Hook> {
        let from_file = self.hooks.iter().map(|hook| hook as &dyn Hook);
        from_file.chain(self.added_hooks.iter().map(Arc::as_ref)).collect()
    }

    fn check(&self) -> Result<(), String> {
        if self.agent.max_steps == 0 {
            return Err("agent.max_steps must be at least 1".into());
        }
        self.model.check()?;
        self.context.check()?;
        self.tools.build()?;
        self.mcp.iter().try_for_each(|(name, server)| server.check(name))?;
        let hooked = self.hooks.iter().flat_map(|hook| &hook.tools);
        self.permissions.by_tool.keys().chain(hooked).try_for_each(|name| tools::check_name(name))
    }
}

fn read_dotenv(file: &Path) -> Result<BTreeMap<String, String>, ConfigError> {
    let text = match fs::read_to_string(file) {
        Ok(text) => text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n"),
        // A Python virtual environment is often a folder of this name.
        Err(error) if error.kind() == io::ErrorKind::NotFound || file.is_dir() => String::new(),
        Err(error) => return Err(ConfigError::new(file, error)),
    };
    // The parser's error is not shown, because it quotes the line, which may hold an API key.
    let bad = |index| ConfigError::new(file, format!("entry {} is not NAME=value", index + 1));
    let entries = dotenvy::from_read_iter(text.as_bytes()).enumerate();
    entries.map(|(index, entry)| entry.map_err(|_| bad(index))).collect()
}
