use std::{collections::BTreeMap, time::Duration};

use drydock_bridge::{Exec, Handle, Kill, Read, Spawn, Write};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use crate::{Context, Effect, Output, Tool, ToolError};

const RUNNER: &str = include_str!("runner.py");
/// A script can use more of a tool's output than a model can.
const SCRIPT_OUTPUT_BYTES: usize = 1 << 20;
const MAX_MESSAGE_BYTES: usize = 8 << 20;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RunScript {
    python: String,
    /// How long a script may take when the call does not say.
    timeout_ms: u64,
}

impl Default for RunScript {
    fn default() -> Self {
        Self { python: "python3".into(), timeout_ms: 120_000 }
    }
}

/// Runs Python in the environment, to do many steps in one turn. It can call your other tools, as
/// in `tools.grep_files(pattern="x", mode="count")`: each gives its output as a str with the
/// attributes `footer` and `exit_code`, or raises `ToolError`. You get what the script prints, and
/// its last expression as JSON.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Args {
    code: String,
    /// When to kill it. The default is normally 120000.
    timeout_ms: Option<u64>,
}

/// What the runner sends.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Message {
    Call { name: String, arguments: String },
    Value(String),
    Raised(String),
}

impl Tool for RunScript {
    type Args = Args;

    const NAME: &str = "run_script";
    const EFFECT: Effect = Effect::Changes;

    async fn run(&self, args: Args, context: Context<'_>) -> Result<Output, ToolError> {
        let specs = context.registry.specs();
        let tools: BTreeMap<_, _> =
            specs.filter_map(|spec| Some((&spec.name, spec.parameters.get("required")?))).collect();
        let job = json!({"code": args.code, "tools": tools, "cwd": context.workspace.cwd()});
        let exec = Exec {
            argv: [&self.python, "-u", "-c", RUNNER].map(String::from).into(),
            // The runner moves on once a `json.py` of the task's can no longer shadow its imports.
            cwd: Some("/".into()),
            // Sets then iterate in one order, which a replay needs.
            env: [("PYTHONHASHSEED".into(), "0".into())].into(),
            stdin: format!("{job}\n").into(),
            ..Exec::default()
        };
        let patience = context.patience_ms(args.timeout_ms.unwrap_or(self.timeout_ms));
        let handle = context.workspace.environment.call(Spawn(exec)).await?;
        let mut script = Script { context, handle, printed: Vec::new(), output: Output::default() };
        let ended = script.serve(Instant::now() + Duration::from_millis(patience)).await;
        if !matches!(ended, Ok(Some(_))) {
            // It may have exited already.
            _ = context.workspace.environment.call(Kill { handle }).await;
        }
        Ok(script.finish(ended?))
    }

    async fn is_available(&self, context: Context<'_>) -> bool {
        let check = "import sys; sys.exit(sys.version_info < (3, 7))";
        let argv = [&self.python, "-S", "-c", check].map(String::from).into();
        let exec = Exec { argv, timeout_ms: Some(10_000), ..Exec::default() };
        context.workspace.environment.call(exec).await.is_ok_and(|ran| ran.exit_code == Some(0))
    }
}

struct Script<'a> {
    context: Context<'a>,
    handle: Handle,
    printed: Vec<u8>,
    /// Until the end, its text is only the script's value or traceback.
    output: Output,
}

impl Script<'_> {
    /// Answers the script's calls, and gives its exit code unless `deadline` comes first.
    async fn serve(&mut self, deadline: Instant) -> Result<Option<i32>, ToolError> {
        let mut pending = Vec::new();
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let timeout_ms = Some(left.as_millis() as u64 + 1);
            let read = Read { handle: self.handle, timeout_ms, until_exit: false };
            let read = self.context.workspace.environment.call(read).await?;
            self.keep_printed(&read.stderr);
            pending.extend_from_slice(&read.stdout);
            while let Some(end) = memchr::memchr(b'\n', &pending) {
                let message = serde_json::from_slice(&pending[..end]);
                pending.drain(..=end);
                // Python's start-up files may print before the runner takes over the stream.
                match message {
                    Ok(Message::Call { name, arguments }) => self.answer(&name, &arguments).await?,
                    Ok(Message::Value(json)) => self.output.text = format!("Value: {json}"),
                    Ok(Message::Raised(text)) => {
                        (self.output.text, self.output.failed) = (text, true)
                    }
                    Err(_) => {}
                }
            }
            if pending.len() > MAX_MESSAGE_BYTES {
                return Err(ToolError::new("the script sent a call or a value of over 8 MiB"));
            }
            if read.exit_code.is_some() {
                return Ok(read.exit_code);
            }
        }
        Ok(None)
    }

    async fn answer(&mut self, name: &str, arguments: &str) -> Result<(), ToolError> {
        let context = Context { output_limit: SCRIPT_OUTPUT_BYTES, ..self.context };
        let Output { text, footer, failed, exit_code, .. } = match name {
            RunScript::NAME => Output::failure("a script cannot run another"),
            _ => context.registry.call_in(context, name, arguments).await?,
        };
        let answer =
            json!({"text": text, "footer": footer, "failed": failed, "exit_code": exit_code});
        let write = Write { handle: self.handle, data: format!("{answer}\n").into(), close: false };
        Ok(context.workspace.environment.call(write).await?)
    }

    /// Keeps more of both ends than the registry lets through.
    fn keep_printed(&mut self, bytes: &[u8]) {
        let end = self.context.output_limit;
        self.printed.extend_from_slice(bytes);
        let excess = self.printed.len().saturating_sub(2 * end);
        if excess > 0 {
            self.printed.drain(end..end + excess);
            self.output.omitted += excess as u64;
        }
    }

    fn finish(self, exit_code: Option<i32>) -> Output {
        let mut text = String::from_utf8_lossy(&self.printed).into_owned();
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        let footer = match exit_code {
            Some(0) => String::new(),
            Some(code) => format!("exit code {code}"),
            None => "killed at its timeout".into(),
        };
        let failed = self.output.failed || !footer.is_empty();
        Output { text: text + &self.output.text, footer, failed, ..self.output }
    }
}
