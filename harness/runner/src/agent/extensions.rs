//! The MCP servers and the skills that an agent is offered: the task's, and those that the user adds.

use anyhow::{Result, ensure};
use drydock_bridge::{McpServer, Remove};
use drydock_core::{Failure, PinnedPath};
use drydock_inputs::task::Task;
use drydock_sandbox::{ROOT, Sandbox};

use super::definition::Agent;

/// Where the user's skills go if the task has no `skills_dir`. Harbor uses the same folder.
const DEFAULT_SKILLS_DIR: &str = "/runtime/skills";

impl Agent {
    /// The task's servers and the user's. The user's replaces one of the same name.
    pub(super) fn mcp_servers_for(&self, task: &Task) -> Vec<McpServer> {
        let own = self.mcp_servers.expose();
        let of_task =
            task.mcp_servers.iter().filter(|it| own.iter().all(|own| own.name != it.name));
        of_task.chain(own).cloned().collect()
    }

    /// `oracle` and `nop` get none of the user's skills.
    fn skills(&self) -> &[PinnedPath] {
        if self.is_autonomous() { &self.entry.agent.skills } else { &[] }
    }

    /// The folder of skills in the task's container, if it has one.
    pub(super) fn skills_dir_in(&self, task: &Task) -> Option<String> {
        let default = (!self.skills().is_empty()).then(|| DEFAULT_SKILLS_DIR.to_owned());
        task.skills_dir.clone().or(default)
    }

    pub(super) fn check_skills(&self, tasks: &[Task]) -> Result<()> {
        for task in tasks.iter().filter(|_| !self.skills().is_empty()) {
            let is_absolute = task.skills_dir.as_ref().is_none_or(|folder| folder.starts_with('/'));
            ensure!(
                is_absolute,
                "skills cannot be added to {}: its skills_dir must start with /",
                task.name
            );
        }
        Ok(())
    }

    /// Copies the user's skills into the task's container, each in place of any of the same name.
    pub async fn copy_skills(&self, task: &Task, sandbox: &Sandbox) -> Result<(), Failure> {
        let folder = self.skills_dir_in(task).unwrap_or_default();
        for PinnedPath { path: skill, .. } in self.skills() {
            let path =
                format!("{folder}/{}", skill.file_name().unwrap_or_default().to_string_lossy());
            sandbox
                .call(Remove { path: path.clone(), recursive: true, user: Some(ROOT.into()) })
                .await?;
            sandbox.upload(skill, &path).await?;
        }
        Ok(())
    }
}
