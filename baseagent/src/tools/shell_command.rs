use std::collections::BTreeMap;

use drydock_bridge::{ErrorKind, Exec, Stat};
use globset::GlobSet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Context, Effect, Output, Tool, ToolError, Workspace, model, workspace::join};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ShellCommand {
    /// How long to wait when the call does not say.
    timeout_ms: u64,
    /// Which of the agent's variables commands get. Never the model's key.
    pass_env: GlobSet,
    /// Folders to put first on PATH.
    path_prepend: Vec<String>,
}

impl Default for ShellCommand {
    fn default() -> Self {
        Self { timeout_ms: 120_000, pass_env: GlobSet::empty(), path_prepend: Vec::new() }
    }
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
        let (workspace, cwd) = (context.workspace, context.workspace.cwd());
        let exec = Exec {
            cwd: Some(join(&cwd, args.workdir.as_deref().unwrap_or("."))),
            env: self.variables(workspace),
            timeout_ms: Some(context.patience_ms(args.timeout_ms.unwrap_or(self.timeout_ms))),
            background_on_timeout: true,
            // More than gets through, so that the cut that the model sees is the registry's.
            max_output_bytes: Some(4 * context.output_limit),
            ..Exec::new(self.script(&args.command, workspace))
        };
        let ended = match workspace.environment.call(exec).await {
            Err(error) if error.kind == ErrorKind::NotFound => {
                return Err(leave_if_removed(workspace).await.unwrap_or(error.into()));
            }
            ended => ended?,
        };
        let mut output = report(&ended, ended.handle.map(|handle| workspace.hold(handle)));
        if let Some(moved) = ended.stderr.text().split('\0').nth(1)
            && args.workdir.is_none()
            && moved.starts_with('/')
            && moved != cwd
        {
            workspace.set_cwd(moved);
            output.footer += &format!("; the working directory is now {moved:.500}");
        }
        Ok(output)
    }
}

impl ShellCommand {
    /// The command's two streams are merged, which frees standard error to report where it ended.
    fn script(&self, command: &str, workspace: &Workspace) -> String {
        let folders = self.path_prepend.iter().rev();
        let path: String = folders
            .map(|folder| format!("PATH={}:$PATH; ", quote(&join(&workspace.workdir, folder))))
            .collect();
        let command = quote(&format!(" {command}"));
        format!(r#"{path}eval {command} 2>&1; set -- $?; printf '\0%s\0' "$PWD" >&2; exit $1"#)
    }

    fn variables(&self, workspace: &Workspace) -> BTreeMap<String, String> {
        let mut variables = workspace.variables.clone();
        variables.retain(|name, _| self.pass_env.is_match(name) && !model::is_key(name));
        variables
    }
}

/// A command's output, and how it ended or else the `handle` that it is still running under.
pub(super) fn report(ended: &drydock_bridge::Output, handle: Option<usize>) -> Output {
    let footer = match (ended.exit_code, handle) {
        (Some(code), _) if ended.out_of_memory => format!("exit code {code}: out of memory"),
        (Some(code), _) => format!("exit code {code}"),
        (None, Some(handle)) => format!(
            "still running, as handle {handle} for check_shell_command and kill_shell_command"
        ),
        (None, None) => "still running".into(),
    };
    let omitted = ended.stdout_bytes.saturating_sub(ended.stdout.len() as u64);
    Output {
        omitted,
        exit_code: ended.exit_code,
        ..Output::new(ended.stdout.text()).with_footer(footer)
    }
}

/// Goes back to the start if the working directory is gone, or no command could ever run again.
async fn leave_if_removed(workspace: &Workspace) -> Option<ToolError> {
    let cwd = workspace.cwd();
    let None = workspace.environment.call(Stat::new(&cwd)).await.ok()? else { return None };
    let home = if cwd == workspace.workdir { "/" } else { &workspace.workdir };
    workspace.set_cwd(home);
    Some(ToolError::new(format!("not run: {cwd} is gone, so the working directory is now {home}")))
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
