//! drydock's end of the bridge. It answers the agent's handshake, enforces its timeout, and
//! forwards its commands and file operations to the task container's guest.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use drydock_bridge::{
    Assignment, Ending, Error, ErrorKind, Finish, Handshake, Initialize, PROTOCOL_VERSION, Reply,
    Request, Result, rpc,
};
use drydock_core::{AgentStop, Failure, secret, text};
use drydock_gateway::json;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::timeout;

use super::clock::AgentClock;
use super::command_log::CommandLog;
use super::definition::Origin;
use super::turn::{Stage, Stopped, Turn};

const MAX_METADATA_BYTES: usize = 64 << 10;
/// An error may quote a huge path, and the limit on buffered replies does not count errors.
const MAX_ERROR_CHARS: usize = 16 << 10;
const MAX_CALLS_OVER_LIMIT: u64 = 3;
const CALLS_IN_FLIGHT: usize = 64;
/// How long an agent that has finished, or closed its output, may take to exit.
const EXIT_GRACE: Duration = Duration::from_secs(2);

pub struct Bridge<'a> {
    turn: &'a Turn<'a>,
    pub handshake: Handshake,
    base64: AtomicBool,
    state: watch::Sender<State>,
    commands: CommandLog,
}

#[derive(Default)]
struct State {
    /// The agent has called `initialize`.
    initialized: bool,
    /// Its clock, once it has called `start`.
    started: Option<AgentClock>,
    /// What it passed to `finish`.
    finish: Option<Finish>,
}

/// How the agent's process ended.
pub struct Exit {
    pub code: i32,
    pub out_of_memory: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Answer {
    Handshake(Box<Handshake>),
    Assignment(Assignment),
    Operation(Relayed),
    Nothing,
}

/// The guest's reply to a forwarded request. It counts against the limit on buffered replies until
/// it is written. So if an agent does not read its answers, the rest wait in the task's container.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Relayed {
    reply: Reply,
    #[serde(skip)]
    _permit: rpc::BufferPermit,
}

impl<'a> Bridge<'a> {
    /// `port` is where the agent finds the gateway on its loopback.
    pub async fn new(turn: &'a Turn<'a>, logs_dir: String, port: u16) -> Result<Self, Failure> {
        let mut env = turn.agent.env.expose().clone();
        let mut options = turn.agent.options.expose().clone();
        // An installer may write what it is given into the image that is saved.
        if turn.stage == Stage::Installing {
            env.values_mut().for_each(|value| *value = secret::redact(value).into_owned());
            options.values_mut().for_each(secret::redact_value);
        }
        if let Some(gateway) = turn.gateway.clone() {
            gateway.add_variables(&mut env, port);
            if turn.has_gateway_in_task() {
                turn.sandbox.listen(port, move |stream| gateway.clone().serve(stream)).await?;
            }
        }
        let handshake = Handshake {
            protocol: PROTOCOL_VERSION,
            capabilities: Request::METHODS.iter().map(|method| (*method).to_owned()).collect(),
            session_id: turn.session_id.to_owned(),
            workdir: turn.sandbox.workdir.clone(),
            user: turn.step.agent.user.clone(),
            logs_dir,
            model: turn.settings.model.as_ref().map(|model| model.label()),
            env,
            options,
            mcp_servers: turn.agent.mcp_servers_for(turn.task),
            skills_dir: turn.agent.skills_dir_in(turn.task),
        };
        let commands = CommandLog::open(turn.trial_folder)?;
        let state = watch::Sender::default();
        Ok(Self { turn, handshake, base64: AtomicBool::new(false), state, commands })
    }

    /// Serves the agent until it finishes, exits, breaks the protocol or runs out of time.
    pub async fn serve(
        &self,
        reader: impl AsyncRead + Send + Unpin,
        writer: impl AsyncWrite + Send + Unpin,
        exit: impl Future<Output = Exit>,
    ) -> Stopped {
        let disconnected = async {
            let cause = rpc::serve(reader, writer, CALLS_IN_FLIGHT, self).boxed().await;
            if cause.kind == ErrorKind::Malformed {
                return format!("it broke the bridge protocol: {cause}");
            }
            tokio::time::sleep(EXIT_GRACE).await;
            "it closed the bridge without exiting".to_owned()
        };
        let mut disconnected = std::pin::pin!(disconnected);
        let stopped = tokio::select! {
            biased;
            stopped = self.wait_for_deadline() => stopped,
            stopped = self.wait_for_limit() => stopped,
            why = &mut disconnected => Stopped::new(AgentStop::Crashed, why),
            exit = exit => {
                // What it said just before it exited may still be unread.
                let finished = self.state.borrow().finish.is_some();
                if !finished && let Ok(why) = timeout(Duration::from_millis(20), disconnected).await {
                    Stopped::new(AgentStop::Crashed, why)
                } else {
                    self.exited(&exit)
                }
            }
        };
        let state = self.state.send_replace(State::default());
        let started_at = state.started.map(|clock| clock.started_at);
        match state.finish {
            Some(finish) => {
                Stopped { stop: stop_of(finish.ending), finish, started_at, reading: None }
            }
            None => Stopped { started_at, ..stopped },
        }
    }

    /// Completes when the agent's time is up, or it has had time to exit after finishing.
    async fn wait_for_deadline(&self) -> Stopped {
        let limit = self.turn.timeout;
        let setup_limit = self.turn.setup_timeout();
        let setup = AgentClock::start(setup_limit, self.turn.gateway.as_ref());
        let mut state = self.state.subscribe();
        loop {
            let (started, has_finished) = {
                let state = state.borrow_and_update();
                (state.started.clone(), state.finish.is_some())
            };
            let (clock, stopped) = match started {
                Some(clock) => (clock, Stopped::timed_out(limit)),
                None => {
                    let message =
                        format!("it was still setting up after {} s", setup_limit.as_secs());
                    (setup.clone(), Stopped::new(AgentStop::Timeout, message))
                }
            };
            if has_finished {
                _ = timeout(EXIT_GRACE, clock.run_out()).await;
                return Stopped::finished();
            }
            tokio::select! {
                biased;
                () = clock.run_out() => return stopped,
                _ = state.changed() => {}
            }
        }
    }

    /// Completes if a stock agent keeps asking for a model that it has used up. Some retry for minutes.
    async fn wait_for_limit(&self) -> Stopped {
        match &self.turn.gateway {
            Some(gateway) if self.turn.agent.origin == Origin::Stock => {
                gateway.refused_over_limit(MAX_CALLS_OVER_LIMIT).await;
                Stopped::new(AgentStop::Budget, "it was stopped at its limit on the model")
            }
            _ => std::future::pending().await,
        }
    }

    fn exited(&self, exit: &Exit) -> Stopped {
        let exited = format!("it exited with code {}", exit.code);
        match (exit.out_of_memory, self.state.borrow().initialized) {
            (true, _) => Stopped::new(AgentStop::OutOfMemory, "its container ran out of memory"),
            (_, false) => Stopped::new(AgentStop::LoadFailed, exited + " before the handshake"),
            _ if exit.code != 0 => Stopped::new(AgentStop::Crashed, exited),
            _ => Stopped::finished(),
        }
    }

    fn initialize(&self, request: &Initialize) -> Result<Answer> {
        if request.protocol != PROTOCOL_VERSION {
            let asked = request.protocol;
            let message = format!("this drydock speaks protocol {PROTOCOL_VERSION}, not {asked}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        self.base64.store(request.base64, Ordering::Relaxed);
        self.state.send_modify(|state| state.initialized = true);
        Ok(Answer::Handshake(Box::new(self.handshake.clone())))
    }

    /// Starts the agent's timeout, and gives it the instruction. A later call gains it no time, and
    /// tells it the deadline as that now stands.
    fn start(&self) -> Answer {
        let Turn { agent, gateway, timeout, .. } = self.turn;
        agent.load_probe.loaded();
        let start_clock = || {
            gateway.iter().for_each(|gateway| gateway.begin_turn(*timeout));
            AgentClock::start(*timeout, gateway.as_ref())
        };
        let mut deadline = 0.0;
        self.state.send_modify(|state| {
            deadline = state.started.get_or_insert_with(start_clock).deadline()
        });
        Answer::Assignment(Assignment { instruction: self.turn.step.instruction.clone(), deadline })
    }

    async fn forward(&self, request: Request) -> Result<Relayed> {
        if let Request::Exec(exec) = &request {
            (self.turn.on_command)(&[exec.command.clone(), exec.argv.join(" ")].concat());
        }
        let mut entry = match &request {
            Request::Exec(exec) => Some(self.commands.begin(exec)),
            _ => None,
        };
        let shorten =
            |error: Error| Error::new(error.kind, text::shorten(&error.message, MAX_ERROR_CHARS));
        let (reply, permit) = self.turn.sandbox.client.relay(request).await.map_err(shorten)?;
        if let (Some(entry), Reply::Exec(output)) = (&mut entry, &reply) {
            entry.ended(output);
        }
        Ok(Relayed { reply, _permit: permit })
    }
}

impl rpc::Service for Bridge<'_> {
    type Reply = Answer;

    fn call(&self, method: &str, params: &RawValue) -> Result<BoxFuture<'_, Result<Answer>>> {
        let (initialized, finished) = {
            let state = self.state.borrow();
            (state.initialized, state.finish.is_some())
        };
        let answer = match method {
            _ if finished => return Err(Error::new(ErrorKind::Closed, "the agent has finished")),
            "initialize" => self.initialize(&rpc::params(method, params)?)?,
            _ if !initialized => {
                return Err(Error::new(ErrorKind::Invalid, "call initialize first"));
            }
            "start" => self.start(),
            "finish" => {
                let finish = parse_finish(params)?;
                self.state.send_modify(|state| state.finish = Some(finish));
                Answer::Nothing
            }
            _ => {
                let request = Request::parse(method, params)?;
                return Ok(self.forward(request).map(|reply| reply.map(Answer::Operation)).boxed());
            }
        };
        Ok(std::future::ready(Ok(answer)).boxed())
    }

    fn encoding(&self) -> rpc::Encoding {
        if self.base64.load(Ordering::Relaxed) {
            rpc::Encoding::Base64
        } else {
            rpc::Encoding::Text
        }
    }
}

/// Parses the `finish` call. Metadata that would make `result.json` unreadable is dropped. A trial
/// with an unreadable result is run again, so an agent could otherwise earn itself a retry.
fn parse_finish(params: &RawValue) -> Result<Finish> {
    let invalid = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::Invalid, format_args!("finish: {cause}"))
    };
    let mut fields = json::parse(params.get().as_bytes()).map_err(|cause| invalid(&cause))?;
    if let Some(metadata) = fields.get_mut("metadata") {
        // In result.json it stands inside other objects, which count towards the limit on depth.
        let nested = format!("{}{metadata}{}", "[".repeat(16), "]".repeat(16));
        // serde_json gives keys with this prefix a meaning of its own.
        if nested.len() > MAX_METADATA_BYTES
            || nested.contains("$serde_json::")
            || json::parse(nested.as_bytes()).is_err()
        {
            tracing::warn!("the agent's metadata is too large or too deep, and is dropped");
            metadata.take();
        }
    }
    serde_json::from_value(fields).map_err(|cause| invalid(&cause))
}

fn stop_of(ending: Ending) -> AgentStop {
    match ending {
        Ending::Finished => AgentStop::Finished,
        Ending::LoadFailed => AgentStop::LoadFailed,
        Ending::Timeout => AgentStop::Timeout,
        Ending::Budget => AgentStop::Budget,
        _ => AgentStop::Crashed,
    }
}
