//! The one pipeline that every call takes: validate, hooks, permit, cache, run, hooks, truncate.

mod cache;
mod hooks;
mod permissions;
mod schema;
mod tool;
mod truncate;

use std::{sync::Arc, time::Duration};

use drydock_bridge::{Environment, Handshake, Stat};
use futures_util::future::join_all;
use tokio::time::Instant;

use self::cache::{Cache, Key};
pub(crate) use self::{
    cache::CacheStats,
    hooks::CommandHook,
    permissions::Permissions,
    tool::{AnyTool, Spec},
    truncate::truncate,
};
pub use self::{
    hooks::{Call, Hook},
    permissions::Person,
    tool::{Effect, Output, Tool, ToolError},
};
use crate::{Config, Workspace, mcp, model::ToolCall, nearest};

/// How many calls that only read run at once.
const CONCURRENT_READS: usize = 8;

/// The tools of one run.
pub struct Registry {
    pub(crate) workspace: Workspace,
    pub(crate) person: Option<Arc<dyn Person>>,
    pub(crate) deadline: Option<Instant>,
    /// Why any of the task's MCP servers are not on offer.
    pub(crate) unreachable: Vec<String>,
    tools: Vec<(Spec, Arc<dyn AnyTool>)>,
    hooks: Vec<Arc<dyn Hook>>,
    permissions: Permissions,
    cache: Option<Cache>,
    output_limit: usize,
}

/// What a tool or a hook works with.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The task's environment.
    pub workspace: &'a Workspace,
    /// How many bytes of output get through uncut.
    pub output_limit: usize,
    pub(crate) registry: &'a Registry,
}

impl Context<'_> {
    /// How long to wait when `wanted_ms` is asked for: at most half of the time that the run has
    /// left, so that the model gets another turn.
    pub fn patience_ms(&self, wanted_ms: u64) -> u64 {
        let left = self.registry.deadline.map_or(Duration::MAX, |end| end - Instant::now());
        Duration::from_millis(wanted_ms).min(left / 2).as_millis() as u64
    }
}

impl Registry {
    /// The tools that `config` enables and that can work in `environment`.
    pub async fn open(
        environment: Environment,
        handshake: &Handshake,
        config: &Config,
    ) -> Result<Self, ToolError> {
        let variables = config.dotenv.clone().into_iter().chain(handshake.env.clone()).collect();
        let base_dir = config.tools.base_dir.as_deref();
        let workspace = Workspace::open(environment, variables, &handshake.workdir, base_dir);
        let hooks = config.hooks.iter().map(|hook| Arc::new(hook.clone()) as Arc<dyn Hook>);
        let mut registry = Self {
            workspace: workspace.await?,
            person: config.person.clone(),
            deadline: None,
            unreachable: Vec::new(),
            tools: Vec::new(),
            hooks: hooks.chain(config.added_hooks.clone()).collect(),
            permissions: config.permissions.clone(),
            cache: config.tools.cache.then(Cache::new),
            output_limit: config.tools.max_output_bytes,
        };
        let mut tools = config.tools.build().map_err(ToolError::new)?;
        for (name, server) in &config.mcp {
            tools.extend(server.tools(name, &registry.workspace).await.map_err(ToolError::new)?);
        }
        for server in &handshake.mcp_servers {
            let connect = async {
                mcp::Server::of_task(server)?.tools(&server.name, &registry.workspace).await
            };
            match connect.await {
                Ok(more) => tools.extend(more),
                Err(cause) => registry.unreachable.push(cause),
            }
        }
        tools.extend(config.added_tools.clone());
        for tool in tools {
            if tool.can_work(registry.context()).await {
                let spec = tool.spec();
                registry.tools.retain(|(other, _)| other.name != spec.name);
                registry.tools.push((spec, tool));
            }
        }
        Ok(registry)
    }

    /// The names of the tools on offer.
    pub fn names(&self) -> Vec<&str> {
        self.specs().map(|spec| spec.name.as_str()).collect()
    }

    /// Runs one call, whose `arguments` are JSON text. A failure is an [`Output`] too; the only
    /// error is that the environment is gone.
    pub async fn call(&self, name: &str, arguments: &str) -> Result<Output, ToolError> {
        self.call_in(self.context(), name, arguments).await
    }

    /// Runs a turn's calls in order, except that neighbours that only read run together.
    pub(crate) async fn call_all(&self, calls: &[ToolCall]) -> Result<Vec<Output>, ToolError> {
        let reads = |call: &ToolCall| {
            self.specs().any(|spec| spec.name == call.name && spec.effect == Effect::Reads)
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

    pub(crate) async fn call_in(
        &self,
        context: Context<'_>,
        name: &str,
        arguments: &str,
    ) -> Result<Output, ToolError> {
        let mut output = for_the_model(self.dispatch(context, name, arguments).await)?;
        truncate(&mut output.text, context.output_limit, output.omitted);
        Ok(output)
    }

    async fn dispatch(
        &self,
        context: Context<'_>,
        name: &str,
        arguments: &str,
    ) -> Result<Output, ToolError> {
        let Some((spec, tool)) = self.tools.iter().find(|(spec, _)| spec.name == name) else {
            return Err(ToolError::new(nearest::unknown("tool", name, &self.names())));
        };
        let invalid = |cause| ToolError::new(format!("{cause}. Usage: {}", schema::usage(spec)));
        let mut arguments = schema::parse(arguments).map_err(invalid)?;
        let mut source = tool.check(&arguments).map_err(invalid)?;
        for hook in &self.hooks {
            hook.before(name, &mut arguments, context).await?;
            source = tool.check(&arguments).map_err(invalid)?;
        }
        let call = Call { name: name.into(), arguments };
        if spec.effect == Effect::Changes {
            self.permissions.permit(&call, self.person.as_deref()).await?;
        }
        let source = source.filter(|_| spec.effect == Effect::Reads);
        let mut output = for_the_model(self.run(&**tool, &call, source, context).await)?;
        for hook in &self.hooks {
            hook.after(&call, &mut output, context).await?;
        }
        Ok(output)
    }

    /// Runs a tool, unless the cache holds its result for `source` as that file is now.
    async fn run(
        &self,
        tool: &dyn AnyTool,
        call: &Call,
        source: Option<String>,
        context: Context<'_>,
    ) -> Result<Output, ToolError> {
        let (Some(cache), Some(source)) = (&self.cache, source) else {
            return tool.invoke(&call.arguments, context).await;
        };
        let stat = Stat::new(self.workspace.resolve(&source).await?);
        let file = self.workspace.environment.call(stat).await?;
        let label = format!("{} {} {}", call.name, call.arguments, context.output_limit);
        let key = file.and_then(|file| Key::new(label, file));
        if let Some(output) = cache.get(key.as_ref()) {
            return Ok(output);
        }
        let output = tool.invoke(&call.arguments, context).await?;
        if let Some(key) = key {
            cache.put(key, output.clone());
        }
        Ok(output)
    }

    pub(crate) fn specs(&self) -> impl Iterator<Item = &Spec> {
        self.tools.iter().map(|(spec, _)| spec)
    }

    pub(crate) fn cache_stats(&self) -> CacheStats {
        self.cache.as_ref().map(Cache::stats).unwrap_or_default()
    }

    fn context(&self) -> Context<'_> {
        Context { workspace: &self.workspace, output_limit: self.output_limit, registry: self }
    }
}

/// Turns every error that the run can survive into output.
fn for_the_model(result: Result<Output, ToolError>) -> Result<Output, ToolError> {
    result.or_else(|error| if error.fatal { Err(error) } else { Ok(Output::failure(error)) })
}
