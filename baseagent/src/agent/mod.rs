//! The loop: ask the model, run its calls, tell it what it needs to know, record the step.

mod limits;
mod opening;
mod repetition;
mod stop;
mod trajectory;

use drydock_bridge::{Assignment, Ending, Environment, Finish, Handshake, Session};
use serde_json::{Map, json};

use self::limits::Limits;
use self::repetition::RepeatDetector;
use self::stop::Stop;
use self::trajectory::Trajectory;
use crate::clock::Clock;
use crate::history::History;
use crate::model::{EndReason, Model, Reply, Turn};
use crate::tool::ToolSet;
use crate::{Config, Output, Registry, ToolError};

const SYSTEM: &str = include_str!("../../prompts/system.md");
const VERIFY: &str = include_str!("../../prompts/verify.md");
const WRAP_UP: &str = include_str!("../../prompts/wrap_up.md");
const REPEATING: &str = include_str!("../../prompts/repeating.md");
const CUT: &str = include_str!("../../prompts/cut.md");
const EMPTY: &str = include_str!("../../prompts/empty.md");

/// How many empty or cut replies in a row end the run.
const MAX_UNUSABLE_REPLIES: usize = 4;
/// How many repeated turns in a row end the run.
const MAX_REPEATS: usize = 10;

/// Starts `session` and works on its task. The caller passes the result to [`Session::finish`].
pub async fn run(session: &Session, config: Config) -> Finish {
    match session.start().await {
        Ok(assignment) => {
            let clock = Clock::new(assignment.deadline, Some(session.clone()));
            work(session.environment(), &session.handshake, &assignment.instruction, clock, config)
                .await
        }
        Err(error) => Finish { ending: Ending::Crashed, ..Finish::with_summary(error.message) },
    }
}

/// Works on `assignment` in any environment. Unlike [`run`], it needs no session with drydock,
/// and its deadline never moves.
pub async fn solve(
    environment: Environment,
    handshake: &Handshake,
    assignment: Assignment,
    config: Config,
) -> Finish {
    let clock = Clock::new(assignment.deadline, None);
    work(environment, handshake, &assignment.instruction, clock, config).await
}

async fn work(
    environment: Environment,
    handshake: &Handshake,
    instruction: &str,
    clock: Clock,
    config: Config,
) -> Finish {
    match Agent::new(environment, handshake, instruction, clock, config).await {
        Ok(agent) => agent.run().await,
        Err(error) => Finish { ending: Ending::LoadFailed, ..Finish::with_summary(error.message) },
    }
}

struct Agent {
    model: Model,
    history: History,
    registry: Registry,
    limits: Limits,
    trajectory: Trajectory,
    repetition: RepeatDetector,
    /// How many replies in a row were empty or truncated.
    unusable_replies: usize,
    /// The model has yet to be asked to check its work.
    must_verify: bool,
    /// The model has been told that a limit is near.
    wrapping_up: bool,
}

impl Agent {
    async fn new(
        environment: Environment,
        handshake: &Handshake,
        instruction: &str,
        clock: Clock,
        config: Config,
    ) -> Result<Self, ToolError> {
        let mut registry = Registry::open(environment, handshake, &config).await?;
        let variables = &registry.workspace.variables;
        let model = Model::open(variables, &config.model, clock.clone()).await?;
        let limits = Limits::new(clock.clone(), config.agent.max_steps, variables)?;
        registry.clock = clock;

        let system = format!("{SYSTEM}\n{}", config.agent.instructions).trim_end().to_owned();
        let skills = handshake.skills_dir.as_deref();
        let opening = opening::write(instruction, &registry, skills).await;
        let tools: Vec<_> = registry.specs().into_iter().cloned().collect();
        let mut trajectory = Trajectory::create(handshake, &model.name, &tools);
        trajectory.message("system", &system);
        trajectory.message("user", &opening);
        Ok(Self {
            history: History::new(system, tools, opening, &model, config.context),
            model,
            registry,
            limits,
            trajectory,
            repetition: RepeatDetector::default(),
            unusable_replies: 0,
            must_verify: config.agent.verify,
            wrapping_up: false,
        })
    }

    async fn run(mut self) -> Finish {
        let stop = loop {
            self.trajectory.save(&self.model, self.registry.cache.stats(), None);
            if let Err(stop) = self.step().await {
                break stop;
            }
        };
        self.registry.workspace.detach_background().await;
        self.finish(stop)
    }

    async fn step(&mut self) -> Result<(), Stop> {
        if self.limits.is_out_of_budget(&self.model) {
            return Err(Stop::OutOfBudget);
        }
        let asked = self.limits.clock.until_deadline(self.history.ask(&mut self.model)).await;
        for compaction in self.history.compactions.drain(..) {
            self.trajectory.compaction(&compaction);
        }
        let reply = asked.ok_or(Stop::OutOfTime)??;
        self.limits.clock.refresh().await;

        let results = self.run_calls(&reply).await;
        self.trajectory.reply(&reply, results.as_deref().unwrap_or_default());
        let results = results?;
        self.limits.clock.refresh_if_old().await;

        let note = self.respond(&reply, &results)?;
        if let Some(note) = &note {
            self.trajectory.message("user", note);
        }
        self.history.push(Turn::new(Some(reply), results, note));
        Ok(())
    }

    async fn run_calls(&self, reply: &Reply) -> Result<Vec<Output>, Stop> {
        match reply.end {
            EndReason::Refused => Err(Stop::Refused(reply.text.clone())),
            // Truncated arguments can still parse, and the call might then write half a file.
            EndReason::Truncated => Ok(vec![Output::failure("not run"); reply.calls.len()]),
            EndReason::Complete => {
                let results =
                    self.limits.clock.until_deadline(self.registry.call_all(&reply.calls));
                results.await.ok_or(Stop::OutOfTime)?.map_err(Stop::EnvironmentLost)
            }
        }
    }

    /// Decides what to tell the model after its reply, in addition to the tool results. An error is
    /// the reason that the run is over.
    fn respond(&mut self, reply: &Reply, results: &[Output]) -> Result<Option<String>, Stop> {
        let unusable = reply.end == EndReason::Truncated || reply.is_empty();
        self.unusable_replies = if unusable { self.unusable_replies + 1 } else { 0 };
        let near_a_limit = self.limits.is_near(&self.model);
        let mut notes = Vec::new();
        if self.unusable_replies == MAX_UNUSABLE_REPLIES {
            return Err(Stop::Stuck);
        } else if unusable {
            notes.push(if reply.end == EndReason::Truncated { CUT } else { EMPTY });
        } else if !reply.calls.is_empty() {
            match self.repetition.observe(&reply.calls, results) {
                MAX_REPEATS.. => return Err(Stop::Stuck),
                2 | 5 | 8 => notes.push(REPEATING),
                _ => {}
            }
        } else if self.must_verify && !near_a_limit && !self.wrapping_up {
            self.must_verify = false;
            notes.push(VERIFY);
        } else {
            return Err(Stop::Done(reply.text.clone()));
        }
        if near_a_limit && !self.wrapping_up {
            self.wrapping_up = true;
            notes.push(WRAP_UP);
        }
        Ok((!notes.is_empty()).then(|| notes.join("\n")))
    }

    fn finish(mut self, stop: Stop) -> Finish {
        let (stop, ending, summary) = stop.describe();
        let cache = self.registry.cache.stats();
        self.trajectory.save(&self.model, cache, Some(stop));
        let mut metadata = Map::from_iter([
            ("stop".into(), json!(stop)),
            ("model_calls".into(), json!(self.model.calls)),
            ("tool_cache".into(), json!(cache)),
        ]);
        metadata.extend(self.trajectory.error().map(|why| ("trajectory_error".into(), json!(why))));
        let usage = self.model.usage;
        Finish {
            ending,
            summary: Some(summary),
            input_tokens: Some(usage.input),
            cached_tokens: Some(usage.cached),
            output_tokens: Some(usage.output),
            cost_usd: usage.cost_usd,
            metadata: Some(metadata),
        }
    }
}
