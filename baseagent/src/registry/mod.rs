//! The pipeline that every tool call takes: validate, hooks, permit, cache, run, hooks, truncate.

mod cache;

use std::sync::Arc;

use drydock_bridge::{Environment, Handshake, Stat};
use futures_util::future::join_all;

pub(crate) use self::cache::CacheStats;
use self::cache::{Cache, Key};
use crate::clock::Clock;
use crate::error::Result;
use crate::model::ToolCall;
use crate::tool::{DynTool, OutputFuture, ToolSet, ToolSpec, schema};
use crate::truncate::truncate;
use crate::{Call, Config, Context, Effect, Output, ToolError, Workspace, mcp, suggest};

/// How many calls that only read run at once.
const CONCURRENT_READS: usize = 8;

/// The tools of one run.
pub struct Registry {
    pub(crate) workspace: Workspace,
    pub(crate) clock: Clock,
    /// One message for each of the task's MCP servers that could not be reached.
    pub(crate) mcp_errors: Vec<String>,
    tools: Vec<(ToolSpec, Arc<dyn DynTool>)>,
    config: Config,
    pub(crate) cache: Cache,
}

impl Registry {
    /// Sets up the tools that `config` enables and that can work in `environment`.
    pub async fn open(
        environment: Environment,
        handshake: &Handshake,
        config: &Config,
    ) -> Result<Self> {
        let variables = config.dotenv.clone().into_iter().chain(handshake.env.clone()).collect();
        let base_dir = config.tools.base_dir.as_deref();
        let workspace = Workspace::open(environment, variables, &handshake.workdir, base_dir);
        let mut registry = Self {
            workspace: workspace.await?,
            clock: Clock::new(f64::INFINITY, None),
            mcp_errors: Vec::new(),
            tools: Vec::new(),
            config: config.clone(),
            cache: Cache::new(),
        };
        let mut tools = config.tools.build()?;
        let (from_servers, errors) =
            mcp::open_all(&config.mcp, &handshake.mcp_servers, &registry.workspace).await?;
        registry.mcp_errors = errors;
        tools.extend(from_servers);
        tools.extend(config.added_tools.clone());
        for tool in tools {
            if tool.is_usable(registry.context()).await {
                let spec = tool.spec();
                // A later tool replaces an earlier one of the same name.
                registry.tools.retain(|(other, _)| other.name != spec.name);
                registry.tools.push((spec, tool));
            }
        }
        Ok(registry)
    }

    /// The names of the tools that the model is offered.
    pub fn names(&self) -> Vec<&str> {
        self.tools.iter().map(|(spec, _)| spec.name.as_str()).collect()
    }

    /// Runs one call, whose `arguments` are JSON text. A call that fails still returns an
    /// [`Output`]. An error means that the environment is gone.
    pub async fn call(&self, name: &str, arguments: &str) -> Result<Output> {
        self.dispatch(name, arguments, self.context()).await
    }

    /// Runs a reply's calls in order, except that adjacent calls that only read run concurrently.
    pub(crate) async fn call_all(&self, calls: &[ToolCall]) -> Result<Vec<Output>> {
        let reads = |call: &ToolCall| {
            self.find(&call.name).is_ok_and(|(spec, _)| spec.effect == Effect::Reads)
        };
        let groups = calls.chunk_by(|first, second| reads(first) && reads(second));
        let batches: Vec<_> = groups.flat_map(|group| group.chunks(CONCURRENT_READS)).collect();
        let mut outputs = Vec::new();
        for batch in batches {
            let running = batch.iter().map(|call| self.call(&call.name, &call.arguments));
            for output in join_all(running).await {
                outputs.push(output?);
            }
        }
        Ok(outputs)
    }

    fn find(&self, name: &str) -> Result<&(ToolSpec, Arc<dyn DynTool>), String> {
        let found = self.tools.iter().find(|(spec, _)| spec.name == name);
        found.ok_or_else(|| suggest::unknown_name("tool", name, &self.names()))
    }

    /// Every stage of the pipeline but the last, which is truncation.
    async fn run_stages(&self, name: &str, json: &str, context: Context<'_>) -> Result<Output> {
        let (spec, tool) = self.find(name)?;
        let usage =
            |cause| format!("{cause}. Usage: {}", schema::signature(name, &spec.parameters));
        let mut arguments = schema::parse(json).map_err(usage)?;
        let mut source = tool.validate(&arguments).map_err(usage)?;
        for hook in self.config.all_hooks() {
            hook.before(name, &mut arguments, context).await?;
            source = tool.validate(&arguments).map_err(usage)?;
        }
        let call = Call { name: name.into(), arguments };
        if spec.effect == Effect::Changes {
            self.config.permissions.permit(name, &call.arguments, context.person).await?;
        }
        self.clock.refresh_if_old().await;
        let result = match source {
            Some(file) if self.config.tools.cache && spec.effect == Effect::Reads => {
                self.run_cached(&**tool, &call, &file, context).await
            }
            _ => tool.invoke(&call.arguments, context).await,
        };
        let mut output = result.or_else(error_as_output)?;
        for hook in self.config.all_hooks() {
            hook.after(&call, &mut output, context).await?;
        }
        Ok(output)
    }

    /// Runs a tool whose result depends on `file` alone, unless the cache holds the result and the
    /// file has not changed since.
    async fn run_cached(
        &self,
        tool: &dyn DynTool,
        call: &Call,
        file: &str,
        context: Context<'_>,
    ) -> Result<Output> {
        let stat = Stat::new(self.workspace.resolve(file).await?);
        let entry = self.workspace.environment.call(stat).await?;
        let label = format!("{} {} {}", call.name, call.arguments, context.output_limit);
        let key = entry.and_then(|entry| Key::new(label, entry));
        if let Some(output) = self.cache.get(key.as_ref()) {
            return Ok(output);
        }
        let output = tool.invoke(&call.arguments, context).await?;
        if let Some(key) = key {
            self.cache.put(key, output.clone());
        }
        Ok(output)
    }

    fn context(&self) -> Context<'_> {
        let output_limit = self.config.tools.max_output_bytes;
        let person = self.config.person.as_deref();
        let Self { workspace, clock, .. } = self;
        Context { workspace, output_limit, clock, person, tools: self }
    }
}

impl ToolSet for Registry {
    fn specs(&self) -> Vec<&ToolSpec> {
        self.tools.iter().map(|(spec, _)| spec).collect()
    }

    fn dispatch<'a>(&'a self, name: &'a str, json: &'a str, ctx: Context<'a>) -> OutputFuture<'a> {
        Box::pin(async move {
            let mut output = self.run_stages(name, json, ctx).await.or_else(error_as_output)?;
            truncate(&mut output.text, ctx.output_limit, output.omitted_bytes);
            Ok(output)
        })
    }
}

/// Turns an error into a failed output for the model to read, unless the error ends the run.
fn error_as_output(error: ToolError) -> Result<Output> {
    if error.fatal { Err(error) } else { Ok(Output::failure(error)) }
}
