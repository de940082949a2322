//! drydock's end of the bridge: the handshake, the agent's clock, and the door to its task.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use drydock_bridge::{
    Assignment, Ending, Error, ErrorKind, Finish, Handshake, Initialize, PROTOCOL_VERSION, Reply,
    Request, Result, rpc,
};
use futures_util::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::{Agent, Stopped, Turn, journal::Journal};
use drydock_gateway;
use drydock_sandbox::sandbox::SandboxError;
use drydock_core::{score::AgentStop, text};

const MAX_METADATA_BYTES: usize = 64 << 10;
/// An error may quote a path as long as a message, and takes no room while it waits.
const MAX_ERROR_CHARS: usize = 16 << 10;
const CALLS_IN_FLIGHT: usize = 64;
/// How long an agent that has finished, or closed its output, may take to exit.
const EXIT_GRACE: Duration = Duration::from_secs(2);

pub struct Bridge<'a> {
    agent: &'a Agent,
    turn: &'a Turn<'a>,
    pub handshake: Handshake,
    base64: AtomicBool,
    state: watch::Sender<State>,
    journal: Journal,
}

#[derive(Default)]
struct State {
    greeted: bool,
    started: Option<(Instant, Timestamp)>,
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

/// A reply keeps its room until it is written, so an agent that does not read its answers leaves
/// the rest of them in its task's container.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Relayed {
    reply: Reply,
    #[serde(skip)]
    _room: rpc::BufferPermit,
}

impl<'a> Bridge<'a> {
    /// `port` is where the agent finds the gateway on its loopback.
    pub async fn new(
        agent: &'a Agent,
        turn: &'a Turn<'a>,
        logs_dir: String,
        port: u16,
    ) -> Result<Self, SandboxError> {
        if let Some(tap) = turn.tap.filter(|_| turn.gateway_in_task).cloned() {
            turn.sandbox.listen(port, move |stream| tap.clone().serve(stream)).await?;
        }
        let mut env = agent.env.clone();
        env.extend(turn.tap.map(|tap| tap.variables(port)).unwrap_or_default());
        let handshake = Handshake {
            protocol: PROTOCOL_VERSION,
            capabilities: Request::METHODS.iter().map(|method| (*method).to_owned()).collect(),
            session_id: turn.session_id.to_owned(),
            workdir: turn.sandbox.workdir.clone(),
            user: turn.step.agent.user.clone(),
            logs_dir,
            model: turn.model.clone(),
            env,
            options: agent.entry.agent.options.clone(),
            mcp_servers: turn.task.mcp_servers.clone(),
            skills_dir: turn.task.skills_dir.clone(),
        };
        let journal = Journal::open(turn.trial)?;
        Ok(Self {
            agent,
            turn,
            handshake,
            base64: AtomicBool::new(false),
            state: watch::Sender::default(),
            journal,
        })
    }

    /// Serves the agent until it finishes, exits, breaks the protocol or runs out of time.
    pub async fn attend(
        &self,
        reader: impl AsyncRead + Send + Unpin,
        writer: impl AsyncWrite + Send + Unpin,
        exit: impl Future<Output = Exit>,
    ) -> Stopped {
        let hung_up = async {
            let cause = rpc::serve(reader, writer, CALLS_IN_FLIGHT, self).boxed().await;
            if cause.kind == ErrorKind::Malformed {
                return format!("it broke the bridge protocol: {cause}");
            }
            tokio::time::sleep(EXIT_GRACE).await;
            "it closed the bridge without exiting".to_owned()
        };
        let mut hung_up = std::pin::pin!(hung_up);
        let stopped = tokio::select! {
            biased;
            stopped = self.clock() => stopped,
            why = &mut hung_up => Stopped::new(AgentStop::Crashed, why),
            exit = exit => {
                // What it said just before it exited may still be unread.
                let finished = self.state.borrow().finish.is_some();
                if !finished && let Ok(why) = timeout(Duration::from_millis(20), hung_up).await {
                    Stopped::new(AgentStop::Crashed, why)
                } else {
                    self.exited(&exit)
                }
            }
        };
        let state = self.state.send_replace(State::default());
        let started_at = state.started.map(|(_, at)| at);
        match state.finish {
            Some(finish) => Stopped { stop: stop_of(finish.ending), finish, started_at },
            None => Stopped { started_at, ..stopped },
        }
    }

    /// Completes when the agent's time is up, or it has had time to exit after finishing.
    async fn clock(&self) -> Stopped {
        let limit = self.turn.timeout;
        let setup_limit = limit.clamp(Duration::from_secs(30), Duration::from_secs(360));
        let setup_ends = Instant::now() + setup_limit;
        let mut state = self.state.subscribe();
        loop {
            let (ends, stopped) = match &*state.borrow_and_update() {
                State { finish: Some(_), started, .. } => {
                    let deadline = started.map_or(setup_ends, |(at, _)| at + limit);
                    (deadline.min(Instant::now() + EXIT_GRACE), Stopped::finished())
                }
                State { started: Some((at, _)), .. } => (*at + limit, Stopped::timed_out(limit)),
                _ => {
                    let message =
                        format!("it was still setting up after {} s", setup_limit.as_secs());
                    (setup_ends, Stopped::new(AgentStop::Timeout, message))
                }
            };
            tokio::select! {
                biased;
                () = sleep_until(ends) => return stopped,
                _ = state.changed() => {}
            }
        }
    }

    fn exited(&self, exit: &Exit) -> Stopped {
        let code = exit.code;
        match (exit.out_of_memory, self.state.borrow().greeted) {
            (true, _) => Stopped::new(AgentStop::OutOfMemory, "its container ran out of memory"),
            (_, false) => Stopped::new(
                AgentStop::LoadFailed,
                format!("it exited with code {code} before the handshake"),
            ),
            _ if code != 0 => {
                Stopped::new(AgentStop::Crashed, format!("it exited with code {code}"))
            }
            _ => Stopped::finished(),
        }
    }

    fn initialize(&self, hello: &Initialize) -> Result<Answer> {
        if hello.protocol != PROTOCOL_VERSION {
            let message =
                format!("this drydock speaks protocol {PROTOCOL_VERSION}, not {}", hello.protocol);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        self.base64.store(hello.base64, Ordering::Relaxed);
        self.state.send_modify(|state| state.greeted = true);
        Ok(Answer::Handshake(Box::new(self.handshake.clone())))
    }

    /// Asking again does not wind the clock back.
    fn start(&self) -> Answer {
        self.agent.loading.settle(Ok(()));
        let mut at = Timestamp::now();
        self.state.send_modify(|state| at = state.started.get_or_insert((Instant::now(), at)).1);
        let deadline = at.as_duration().as_secs_f64() + self.turn.timeout.as_secs_f64();
        Answer::Assignment(Assignment { instruction: self.turn.step.instruction.clone(), deadline })
    }

    async fn operate(&self, request: Request) -> Result<Relayed> {
        let mut entry = match &request {
            Request::Exec(exec) => Some(self.journal.begin(exec)),
            _ => None,
        };
        let shorten =
            |error: Error| Error::new(error.kind, text::shorten(&error.message, MAX_ERROR_CHARS));
        let (reply, room) = self.turn.sandbox.client.relay(request).await.map_err(shorten)?;
        if let (Some(entry), Reply::Exec(output)) = (&mut entry, &reply) {
            entry.ended(output);
        }
        Ok(Relayed { reply, _room: room })
    }
}

impl rpc::Service for Bridge<'_> {
    type Reply = Answer;

    fn call(&self, method: &str, params: &RawValue) -> Result<BoxFuture<'_, Result<Answer>>> {
        let (greeted, finished) = {
            let state = self.state.borrow();
            (state.greeted, state.finish.is_some())
        };
        let answer = match method {
            _ if finished => return Err(Error::new(ErrorKind::Closed, "the agent has finished")),
            "initialize" => self.initialize(&rpc::params(method, params)?)?,
            _ if !greeted => return Err(Error::new(ErrorKind::Invalid, "call initialize first")),
            "start" => self.start(),
            "finish" => {
                let finish = last_word(params)?;
                self.state.send_modify(|state| state.finish = Some(finish));
                Answer::Nothing
            }
            _ => {
                let request = Request::parse(method, params)?;
                return Ok(self.operate(request).map(|reply| reply.map(Answer::Operation)).boxed());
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

/// Reads `finish`. Metadata is dropped unless the result file that it goes into will read back,
/// since an unreadable result is run again.
fn last_word(params: &RawValue) -> Result<Finish> {
    let invalid = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::Invalid, format_args!("finish: {cause}"))
    };
    let mut fields =
        gateway::json::parse(params.get().as_bytes()).map_err(|cause| invalid(&cause))?;
    if let Some(metadata) = fields.get_mut("metadata") {
        let nested = format!("{}{metadata}{}", "[".repeat(16), "]".repeat(16));
        // serde_json gives keys with this prefix a meaning of its own.
        if nested.len() > MAX_METADATA_BYTES
            || nested.contains("$serde_json::")
            || gateway::json::parse(nested.as_bytes()).is_err()
        {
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
