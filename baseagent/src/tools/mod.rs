//! The built-in tools, one to a file, and the `[tools]` table that chooses among them.

mod apply_patch;
mod ask_user;
mod check_shell_command;
mod edit_file;
mod grep_files;
mod kill_shell_command;
mod list_dir;
mod read_file;
mod run_script;
mod search_files;
mod shell_command;
mod update_plan;
mod view_image;
mod write_file;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use smart_default::SmartDefault;

use crate::tool::DynTool;
use crate::{Effect, Tool, suggest};

/// Every built-in tool, in the order that the model sees them. A new tool is one more line.
const CATALOG: &[Entry] = &[
    entry::<shell_command::ShellCommand>().implies(&["check_shell_command", "kill_shell_command"]),
    entry::<check_shell_command::CheckShellCommand>(),
    entry::<kill_shell_command::KillShellCommand>(),
    entry::<read_file::ReadFile>(),
    entry::<write_file::WriteFile>(),
    entry::<edit_file::EditFile>().implies(&["read_file"]),
    entry::<apply_patch::ApplyPatch>().implies(&["read_file"]),
    entry::<grep_files::GrepFiles>(),
    entry::<search_files::SearchFiles>(),
    entry::<list_dir::ListDir>(),
    entry::<view_image::ViewImage>(),
    entry::<update_plan::UpdatePlan>(),
    entry::<ask_user::AskUser>(),
    Entry { by_default: false, ..entry::<run_script::RunScript>() },
];

/// The names that stand for a set of tools. [`Entry::is_named_by`] defines the sets.
const PRESETS: [&str; 3] = ["default", "read_only", "all"];

struct Entry {
    name: &'static str,
    effect: Effect,
    /// The tool is in the `default` preset.
    by_default: bool,
    implies: &'static [&'static str],
    /// Makes the tool from its table of settings.
    build: fn(toml::Value) -> Result<Arc<dyn DynTool>, toml::de::Error>,
}

const fn entry<T: Tool + DeserializeOwned>() -> Entry {
    Entry {
        name: T::NAME,
        effect: T::EFFECT,
        by_default: true,
        implies: &[],
        build: |settings| Ok(Arc::new(settings.try_into::<T>()?)),
    }
}

impl Entry {
    /// Lists the tools that are enabled along with this one.
    const fn implies(self, implies: &'static [&'static str]) -> Self {
        Self { implies, ..self }
    }

    /// Whether `name` is this tool's name, or a preset that includes it.
    fn is_named_by(&self, name: &str) -> bool {
        match name {
            "default" => self.by_default,
            "read_only" => self.effect == Effect::Reads,
            _ => name == "all" || name == self.name,
        }
    }
}

/// The `[tools]` table.
#[derive(Clone, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// Names of tools and presets.
    #[default(vec!["default".into()])]
    enable: Vec<String>,
    /// Names of tools and presets to leave out, even if enabled or implied.
    disable: Vec<String>,
    /// Each tool's own table, by its name.
    settings: BTreeMap<String, toml::Table>,
    pub base_dir: Option<String>,
    #[default(10_000)]
    pub max_output_bytes: usize,
    #[default(true)]
    pub cache: bool,
}

impl Settings {
    /// Builds the enabled tools. The settings of disabled tools are validated too.
    pub(crate) fn build(&self) -> Result<Vec<Arc<dyn DynTool>>, String> {
        if !(1_000..=1_000_000).contains(&self.max_output_bytes) {
            return Err("tools.max_output_bytes must be from 1000 to 1000000".into());
        }
        self.settings.keys().try_for_each(|name| check_name(name))?;
        let mut pending = expand(&self.enable)?;
        let disabled = expand(&self.disable)?;
        let mut enabled = BTreeSet::new();
        while let Some(name) = pending.pop() {
            if !disabled.contains(&name) && enabled.insert(name) {
                pending.extend(CATALOG.iter().filter(|e| e.name == name).flat_map(|e| e.implies));
            }
        }
        let mut tools = Vec::new();
        for Entry { name, build, .. } in CATALOG {
            let settings = self.settings.get(*name).cloned().unwrap_or_default();
            let tool = build(settings.into()).map_err(|e| format!("tools.settings.{name}: {e}"))?;
            tools.extend(enabled.contains(name).then_some(tool));
        }
        Ok(tools)
    }
}

fn built_in_names() -> Vec<&'static str> {
    CATALOG.iter().map(|entry| entry.name).collect()
}

/// Accepts the name of a built-in tool, or a name of the form `SERVER__TOOL` for an MCP tool.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    if built_in_names().contains(&name) || name.contains("__") {
        return Ok(());
    }
    Err(suggest::unknown_name("tool", name, &built_in_names()))
}

/// The tools that a list of tools and presets stands for.
fn expand(names: &[String]) -> Result<Vec<&'static str>, String> {
    let known = [PRESETS.to_vec(), built_in_names()].concat();
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(suggest::unknown_name("tool or preset", name, &known));
    }
    let named = CATALOG.iter().filter(|entry| names.iter().any(|name| entry.is_named_by(name)));
    Ok(named.map(|entry| entry.name).collect())
}
