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

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, de::DeserializeOwned};

use crate::{Effect, Tool, nearest, registry::AnyTool};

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
    entry::<run_script::RunScript>().optional(),
];

type Preset = (&'static str, fn(&Entry) -> bool);

const PRESETS: &[Preset] = &[
    ("default", |entry| entry.by_default),
    ("read_only", |entry| entry.effect == Effect::Reads),
    ("all", |_| true),
];

struct Entry {
    name: &'static str,
    effect: Effect,
    by_default: bool,
    implies: &'static [&'static str],
    /// Makes the tool from its table of settings.
    build: fn(toml::Value) -> Result<Arc<dyn AnyTool>, toml::de::Error>,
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
    /// Leaves this tool out of the `default` preset.
    const fn optional(self) -> Self {
        Self { by_default: false, ..self }
    }

    /// Enabling this tool enables those too.
    const fn implies(self, implies: &'static [&'static str]) -> Self {
        Self { implies, ..self }
    }
}

/// The `[tools]` table.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// Names of tools and presets.
    enable: Vec<String>,
    /// Names of tools and presets to leave out, even if enabled or implied.
    disable: Vec<String>,
    /// Each tool's own table, by its name.
    settings: BTreeMap<String, toml::Table>,
    pub base_dir: Option<String>,
    pub max_output_bytes: usize,
    pub cache: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enable: vec!["default".into()],
            disable: Vec::new(),
            settings: BTreeMap::new(),
            base_dir: None,
            max_output_bytes: 10_000,
            cache: true,
        }
    }
}

impl Settings {
    /// The enabled tools. The settings of the others are checked too.
    pub(crate) fn build(&self) -> Result<Vec<Arc<dyn AnyTool>>, String> {
        if !(1_000..=1_000_000).contains(&self.max_output_bytes) {
            return Err("tools.max_output_bytes must be from 1000 to 1000000".into());
        }
        self.settings.keys().try_for_each(|name| check_name(name))?;
        let (mut enabled, disabled) = (expand(&self.enable)?, expand(&self.disable)?);
        enabled.retain(|name| !disabled.contains(name));
        let mut next = 0;
        while let Some(&name) = enabled.get(next) {
            let implied = CATALOG.iter().filter(|entry| entry.name == name).flat_map(|e| e.implies);
            for name in implied {
                if !enabled.contains(name) && !disabled.contains(name) {
                    enabled.push(name);
                }
            }
            next += 1;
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

/// Refuses a name that is neither a built-in tool's nor shaped like an MCP server's.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let known: Vec<_> = CATALOG.iter().map(|entry| entry.name).collect();
    match known.contains(&name) || name.contains("__") {
        true => Ok(()),
        false => Err(nearest::unknown("tool", name, &known)),
    }
}

/// The tools that a list of tools and presets stands for.
fn expand(names: &[String]) -> Result<Vec<&'static str>, String> {
    let mut tools = Vec::new();
    for name in names {
        let preset = PRESETS.iter().find(|(preset, _)| preset == name);
        let in_preset = |entry| preset.is_some_and(|(_, includes)| includes(entry));
        let before = tools.len();
        tools.extend(CATALOG.iter().filter(|e| e.name == name || in_preset(*e)).map(|e| e.name));
        if tools.len() == before {
            let presets = PRESETS.iter().map(|(preset, _)| *preset);
            let known: Vec<_> = presets.chain(CATALOG.iter().map(|entry| entry.name)).collect();
            return Err(nearest::unknown("tool or preset", name, &known));
        }
    }
    Ok(tools)
}
