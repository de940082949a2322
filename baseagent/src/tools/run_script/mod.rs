use std::collections::BTreeMap;
use std::time::Duration;

use bstr::ByteSlice;
use drydock_bridge::{Exec, Handle, Kill, Read, Spawn, Write};
use serde_json::json;

use crate::tool::prelude::*;

const RUNNER: &str = include_str!("runner.py");
/// The output limit for a script's calls. A script can process more output than a model can read.
const SCRIPT_OUTPUT_BYTES: usize = 1 << 20;
const MAX_MESSAGE_BYTES: usize = 8 << 20;

#[derive(Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RunScript {
    #[default("python3")]
    python: String,
    /// How long a script may take when the call does not say.
    #[default(120_000)]
    timeout_ms: u64,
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

/// A message from `runner.py`: a tool call, the script's value, or its traceback.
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
        let specs = context.tools.specs().into_iter();
        let tools: BTreeMap<_, _> =
            specs.filter_map(|spec| Some((&spec.name, spec.parameters.get("required")?))).collect();
        let job = json!({"code": args.code, "tools": tools, "cwd": context.workspace.cwd()});
        let exec = Exec {
            argv: [&self.python, "-u", "-c", RUNNER].map(String::from).into(),
            // The runner starts in `/` so that a task's file such as `json.py` cannot shadow its
            // imports. It changes to the working directory afterwards.
            cwd: Some("/".into()),
            // A fixed seed makes Python's sets iterate in the same order every time, which a replay
            // needs.
            env: [("PYTHONHASHSEED".into(), "0".into())].into(),
            stdin: format!("{job}\n").into(),
            ..Exec::default()
        };
        let timeout_ms = context.cap_timeout_ms(args.timeout_ms.unwrap_or(self.timeout_ms));
        let handle = context.workspace.environment.call(Spawn(exec)).await?;
        let mut script = Script { context, handle, printed: Vec::new(), output: Output::default() };
        let exit_code = script.serve(Duration::from_millis(timeout_ms)).await;
        if !matches!(exit_code, Ok(Some(_))) {
            // It may have exited already.
            _ = context.workspace.environment.call(Kill { handle }).await;
        }
        Ok(script.finish(exit_code?))
    }

    async fn is_available(&self, context: Context<'_>) -> bool {
        let check = "import sys; sys.exit(sys.version_info < (3, 7))";
        let argv = [&self.python, "-S", "-c", check].map(String::from).into();
        let exec = Exec { argv, timeout_ms: Some(10_000), ..Exec::default() };
        let result = context.workspace.environment.call(exec).await;
        result.is_ok_and(|output| output.exit_code == Some(0))
    }
}

struct Script<'a> {
    context: Context<'a>,
    handle: Handle,
    printed: Vec<u8>,
    /// Its text holds the script's value or traceback. `finish` puts the printed text before that.
    output: Output,
}

impl Script<'_> {
    /// Answers the script's calls until it exits. Returns its exit code, or `None` if it
    /// takes more than `timeout` of the run's time.
    async fn serve(&mut self, timeout: Duration) -> Result<Option<i32>, ToolError> {
        let mut pending = Vec::new();
        let clock = self.context.clock;
        let floor = clock.left().saturating_sub(timeout);
        while let Some(left) = clock.left().checked_sub(floor).filter(|left| !left.is_zero()) {
            let timeout_ms = Some(left.as_millis() as u64 + 1);
            let read = Read { handle: self.handle, timeout_ms, until_exit: false };
            let read = self.context.workspace.environment.call(read).await?;
            self.keep_printed(&read.stderr);
            pending.extend_from_slice(&read.stdout);
            while let Some(end) = pending.find_byte(b'\n') {
                let message = serde_json::from_slice(&pending[..end]);
                pending.drain(..=end);
                // Lines that are not messages are ignored, because Python's start-up files may
                // print before the runner takes over the stream.
                match message {
                    Ok(Message::Call { name, arguments }) => self.answer(&name, &arguments).await?,
                    Ok(Message::Value(json)) => self.output.text = format!("Value: {json}"),
                    Ok(Message::Raised(text)) => {
                        self.output.text = text;
                        self.output.failed = true;
                    }
                    Err(_) => {}
                }
            }
            if pending.len() > MAX_MESSAGE_BYTES {
                bail!("the script sent a call or a value of over 8 MiB");
            }
            if read.exit_code.is_some() {
                return Ok(read.exit_code);
            }
            clock.refresh_if_old().await;
        }
        Ok(None)
    }

    async fn answer(&mut self, name: &str, arguments: &str) -> Result<(), ToolError> {
        let context = Context { output_limit: SCRIPT_OUTPUT_BYTES, ..self.context };
        let Output { text, footer, failed, exit_code, .. } = match name {
            RunScript::NAME => Output::failure("a script cannot run another"),
            _ => context.tools.dispatch(name, arguments, context).await?,
        };
        let answer =
            json!({"text": text, "footer": footer, "failed": failed, "exit_code": exit_code});
        let write = Write { handle: self.handle, data: format!("{answer}\n").into(), close: false };
        Ok(context.workspace.environment.call(write).await?)
    }

    /// Keeps the first and the last `output_limit` bytes of what the script prints. That is more
    /// than the registry's truncation leaves.
    fn keep_printed(&mut self, bytes: &[u8]) {
        let end = self.context.output_limit;
        self.printed.extend_from_slice(bytes);
        let excess = self.printed.len().saturating_sub(2 * end);
        if excess > 0 {
            self.printed.drain(end..end + excess);
            self.output.omitted_bytes += excess as u64;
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
