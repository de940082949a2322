//! Stock agents, which are the ones that Harbor ships. drydock runs Harbor's own adapters.

use std::path::Path;

use serde::Serialize;

/// The version of Harbor whose adapters run.
pub const HARBOR_VERSION: &str = "0.26.0";
const REQUIREMENTS: &str = include_str!("requirements.txt");

/// These run with a scripted model in drydock's own tests.
const TESTED: &str = "claude-code codex mini-swe-agent terminus-2";
/// Their adapters accept the gateway's address.
const UNTESTED: &str = "
    acp aider antigravity-cli antigravity-sdk code-puppy computer-1 copilot-cli deerflow dspy-rlm eve
    fabric fx fx-dev gemini-cli goose grok-build hermes kimi-cli kimi-code langgraph mcode mimo
    muse-code nemo-agent openclaw opencode opencode-v2 openhands openhands-sdk pi qwen-coder strands
    swe-agent trae-agent vibe
";
/// Their adapters take no address for the model.
const OWN_SERVICE: &str = "cline-cli cortex-code cursor-cli devin junie rovodev-cli";

/// One of the agents that Harbor ships.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct StockAgent {
    /// What `-a` calls it.
    pub name: &'static str,
    /// drydock's own tests run it.
    pub tested: bool,
    /// It can call its model through the gateway. Otherwise it needs a network and a key of its own.
    pub uses_gateway: bool,
}

impl StockAgent {
    /// All of them, with the tested ones first.
    pub fn all() -> impl Iterator<Item = Self> {
        let groups = [(TESTED, true, true), (UNTESTED, false, true), (OWN_SERVICE, false, false)];
        groups.into_iter().flat_map(|(names, tested, uses_gateway)| {
            names.split_whitespace().map(move |name| Self { name, tested, uses_gateway })
        })
    }

    /// The one with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|agent| agent.name == name)
    }

    /// The API format of its model calls, if it is known to have only one.
    pub fn only_format(self) -> Option<&'static str> {
        match self.name {
            "claude-code" => Some("anthropic_messages"),
            "codex" => Some("openai_responses"),
            _ => None,
        }
    }

    /// The text of a module that starts it.
    pub(super) fn entry_module(self) -> String {
        format!(
            "from harbor.agents.factory import AgentFactory\n\
             from harbor.models.agent.name import AgentName\n\n\
             Agent = AgentFactory.get_agent_class(AgentName(\"{}\"))\n",
            self.name
        )
    }
}

/// Harbor and all that it depends on, at exact versions: sorted, one a line.
pub fn pinned_requirements() -> String {
    let mut lines = Vec::from_iter(REQUIREMENTS.lines().filter(|line| !line.starts_with('#')));
    lines.sort_unstable();
    lines.join("\n") + "\n"
}

/// The requirement that pins `package` for stock agents.
pub(super) fn pin_of(package: &str) -> Option<&'static str> {
    REQUIREMENTS.lines().find(|line| line.split("==").next() == Some(package))
}

/// Whether one of `requirements`, which are one a line, is Harbor.
pub(super) fn is_among(requirements: &str) -> bool {
    let is_in_name = |character: char| character.is_alphanumeric() || "._-".contains(character);
    let mut names = requirements.lines().filter_map(|line| line.split(|it| !is_in_name(it)).next());
    names.any(|name| name.eq_ignore_ascii_case("harbor"))
}

/// Whether `code`, which has no strings or comments, cannot be imported with the driver's stand-in
/// for Harbor. An indented import does not count, since the code may do without it.
pub(super) fn is_needed_by(code: &str) -> bool {
    const STAND_IN: [&str; 6] = [
        "harbor.agents.base",
        "harbor.environments.base",
        "harbor.models.agent.context",
        "harbor.models.task.config",
        "harbor.models.trial.paths",
        "harbor.models.trial.result",
    ];
    let imports = code.lines().filter_map(|line| {
        line.strip_prefix("from ").or(line.strip_prefix("import "))?.split_whitespace().next()
    });
    let mut of_harbor = imports.filter(|module| module.starts_with("harbor."));
    of_harbor.any(|module| !STAND_IN.iter().any(|known| known.starts_with(module)))
}

/// Whether a Python file below `folder` names one of the modules of Harbor's agents.
pub(super) fn has_agent_in(folder: &Path) -> bool {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten();
    let modules = files.filter(|file| file.path().extension().is_some_and(|ending| ending == "py"));
    let mut sources = modules.filter_map(|module| fs_err::read(module.path()).ok());
    sources.any(|source| {
        String::from_utf8_lossy(&source).replace("harbor.agents.base", "").contains("harbor.agents")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pins_are_those_of_the_stated_version() {
        assert_eq!(pin_of("harbor"), Some(&*format!("harbor=={HARBOR_VERSION}")));
        assert!(pinned_requirements().lines().all(|line| line.contains("==")));
    }

    #[test]
    fn harbor_is_needed_for_what_the_stand_in_lacks() {
        for (code, expected) in [
            ("from harbor.agents.installed.codex import Codex", true),
            ("import os\r\nimport harbor.llms.chat as chat\r\n", true),
            ("from harbor.agents.base import BaseAgent", false),
            ("from harbor.agents import base", false),
            ("try:\n    from harbor.agents.terminus_2 import Terminus2", false),
            ("from harbor_tools.x import y", false),
        ] {
            assert_eq!(is_needed_by(code), expected, "{code}");
        }
        assert!(is_among("httpx\nHarbor[e2b]>=0.2\n") && !is_among("harbor-tools\n"));
    }
}
