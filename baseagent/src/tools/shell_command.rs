use std::collections::BTreeMap;

use drydock_bridge::{ErrorKind, Exec, Stat};
use globset::GlobSet;

use crate::tool::prelude::*;
use crate::workspace::join;
use crate::{Workspace, model};

#[derive(Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ShellCommand {
    /// How long to wait when the call does not say.
    #[default(120_000)]
    timeout_ms: u64,
    /// Globs for the agent's variables that commands get. They never get the model's API key.
    pass_env: GlobSet,
    /// Folders to put first on PATH.
    path_prepend: Vec<String>,
}

/// Runs a shell command and gives its output and exit code. A `cd` lasts to later calls; variables
/// and other shell state do not. A command that outlasts its timeout keeps running in the
/// background, and you get a handle for it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Args {
    command: String,
    /// How long to wait for it. The default is normally 120000.
    timeout_ms: Option<u64>,
    /// Where to run this one command.
    workdir: Option<String>,
}

impl Tool for ShellCommand {
    type Args = Args;

    const NAME: &str = "shell_command";
    const EFFECT: Effect = Effect::Changes;

    async fn run(&self, args: Args, context: Context<'_>) -> Result<Output, ToolError> {
        let workspace = context.workspace;
        let cwd = workspace.cwd();
        let exec = Exec {
            cwd: Some(join(&cwd, args.workdir.as_deref().unwrap_or("."))),
            env: self.variables(workspace),
            timeout_ms: Some(context.cap_timeout_ms(args.timeout_ms.unwrap_or(self.timeout_ms))),
            background_on_timeout: true,
            // Ask for more than the output limit, so that the registry does the truncation that the
            // model sees.
            max_output_bytes: Some(4 * context.output_limit),
            ..Exec::new(self.script(&args.command, workspace))
        };
        let result = match workspace.environment.call(exec).await {
            Err(error) if error.kind == ErrorKind::NotFound => {
                return Err(reset_removed_cwd(workspace).await.unwrap_or(error.into()));
            }
            result => result?,
        };
        let handle = result.handle.map(|handle| workspace.add_background(handle));
        let mut output = command_output(&result, handle);
        if let Some(new_cwd) = result.stderr.text().split('\0').nth(1)
            && args.workdir.is_none()
            && new_cwd.starts_with('/')
            && new_cwd != cwd
        {
            workspace.set_cwd(new_cwd);
            output.footer += &format!("; the working directory is now {new_cwd:.500}");
        }
        Ok(output)
    }
}

impl ShellCommand {
    /// Wraps `command` in a script. The command's standard error is merged into its standard
    /// output, so the script can print the final working directory, between NULs, on its own
    /// standard error.
    fn script(&self, command: &str, workspace: &Workspace) -> String {
        let folders = self.path_prepend.iter().rev().map(|folder| join(&workspace.workdir, folder));
        let path: String = folders.map(|path| format!("PATH={}:$PATH; ", quote(&path))).collect();
        let command = quote(&format!(" {command}"));
        format!(r#"{path}eval {command} 2>&1; set -- $?; printf '\0%s\0' "$PWD" >&2; exit $1"#)
    }

    fn variables(&self, workspace: &Workspace) -> BTreeMap<String, String> {
        let mut variables = workspace.variables.clone();
        variables.retain(|name, _| self.pass_env.is_match(name) && !model::is_api_key(name));
        variables
    }
}

/// Formats a command's output. The footer gives the exit code or, if the command is still running,
/// its `handle`.
pub(super) fn command_output(result: &drydock_bridge::Output, handle: Option<usize>) -> Output {
    let footer = match (result.exit_code, handle) {
        (Some(code), _) if result.out_of_memory => format!("exit code {code}: out of memory"),
        (Some(code), _) => format!("exit code {code}"),
        (None, Some(handle)) => format!(
            "still running, as handle {handle} for check_shell_command and kill_shell_command"
        ),
        (None, None) => "still running".into(),
    };
    let mut output = Output::new(result.stdout.text()).with_footer(footer);
    output.omitted_bytes = result.stdout_bytes.saturating_sub(result.stdout.len() as u64);
    output.exit_code = result.exit_code;
    output
}

/// If the working directory was deleted, moves to the task's own, or to `/`, and returns an error
/// that says so. Otherwise no command could run again.
async fn reset_removed_cwd(workspace: &Workspace) -> Option<ToolError> {
    let cwd = workspace.cwd();
    if workspace.environment.call(Stat::new(&cwd)).await.ok()?.is_some() {
        return None;
    }
    let new_cwd = if cwd == workspace.workdir { "/" } else { &workspace.workdir };
    workspace.set_cwd(new_cwd);
    Some(format!("not run: {cwd} is gone, so the working directory is now {new_cwd}").into())
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
