//! The status stream. Each event is a whole state, and its id names the states that the client has. So a
//! client that comes back, even to a server that has restarted, gets exactly what differs.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use drydock_core::{Role, TokenHolder};
use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::{OfPhase, Server, public};
use crate::hosting::auth::Token;
use crate::hosting::document::Document;
use crate::hosting::error::Answer;
use crate::hosting::limits::{Client, Slot};
use crate::hosting::overview::overview;
use crate::hosting::state::{Shared, Shown};

/// A stream that has nothing to say sends a comment this often, so that proxies keep it open.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// An organizer's stream also has the running trials, which nothing announces.
const ORGANIZER_S_INTERVAL: Duration = Duration::from_secs(1);
/// After a change, each stream waits for a random share of this for every open stream. If all were sent at once,
/// other requests would have to wait behind them.
const SPREAD_PER_STREAM: Duration = Duration::from_millis(2);
const MIN_PAUSE: Duration = Duration::from_millis(50);
const HEADERS: [(&str, &str); 2] =
    [("content-type", "text/event-stream"), ("x-accel-buffering", "no")];

/// Server-sent events, each with the whole JSON of the route of its name: `challenge`, `leaderboard` and,
/// with a token, `team` or `organizer`. Each comes at the start, and again when it has changed. With
/// `Last-Event-ID`, only those come that have changed since that event.
#[utoipa::path(get, path = "/api/v1/events", security((), ("token" = [])),
    params(OfPhase, ("Last-Event-ID" = Option<String>, Header, nullable = false)),
    responses((status = OK, body = String, content_type = "text/event-stream")),
)]
pub async fn events(
    token: Token,
    State(shared): Server,
    Extension(client): Extension<Client>,
    query: Result<Query<OfPhase>, QueryRejection>,
    headers: HeaderMap,
) -> Answer {
    let Query(OfPhase { phase }) = query?;
    shared.shown().boards.find(phase.as_deref())?;
    let holder = token.holder(&shared)?;
    let of_address = shared.limits.streams.take(client, "status streams")?;
    let name = holder.as_ref().map(|holder| holder.name.clone());
    let of_token = shared.limits.streams_of_token.take(name, "status streams")?;
    let last_id = headers.get("last-event-id").and_then(|it| it.to_str().ok()).unwrap_or_default();
    let follower = Follower {
        changes: shared.shown.subscribe(),
        versions: versions_in(last_id),
        sent_at: None,
        _slots: (of_address, of_token),
        shared,
        token,
        holder,
        phase,
    };
    let chunks = stream::unfold(follower, async |mut it| Some((it.next_chunks().await?, it)));
    let chunks = chunks.flat_map(stream::iter).map(Ok::<_, Infallible>);
    Ok((HEADERS, Body::from_stream(chunks)).into_response())
}

/// The versions of the three events that an id names. Any that it does not name is 0.
fn versions_in(id: &str) -> [u64; 3] {
    let mut parts = id.split('.');
    [(); 3].map(|()| parts.next().and_then(|it| u64::from_str_radix(it, 16).ok()).unwrap_or(0))
}

struct Follower {
    shared: Arc<Shared>,
    changes: watch::Receiver<Shown>,
    token: Token,
    holder: Option<TokenHolder>,
    phase: Option<String>,
    /// Those of the states that the client has.
    versions: [u64; 3],
    sent_at: Option<Instant>,
    _slots: (Slot<IpAddr>, Slot<String>),
}

impl Follower {
    /// Waits until there is something to send. `None` ends the stream, as when its token is revoked.
    async fn next_chunks(&mut self) -> Option<Vec<Bytes>> {
        loop {
            if self.sent_at.is_some() {
                self.wait_for_change().await;
            }
            let mut chunks = self.changed_events().ok()??;
            if chunks.is_empty() && self.sent_at.is_none_or(|time| time.elapsed() >= HEARTBEAT) {
                chunks.push(Bytes::from_static(b":\n\n"));
            }
            if !chunks.is_empty() {
                self.sent_at = Some(Instant::now());
                return Some(chunks);
            }
        }
    }

    async fn wait_for_change(&mut self) {
        let is_organizer = self.holder.as_ref().is_some_and(|it| it.role == Role::Organizer);
        let longest = if is_organizer { ORGANIZER_S_INTERVAL } else { HEARTBEAT };
        drop(timeout(longest, self.changes.changed()).await);
        let spread = SPREAD_PER_STREAM * self.shared.limits.streams.total() as u32;
        sleep(MIN_PAUSE + spread.mul_f64(fastrand::f64())).await;
    }

    fn changed_events(&mut self) -> Answer<Option<Vec<Bytes>>> {
        let shown = self.changes.borrow_and_update().clone();
        let shared = &self.shared;
        let own = match &self.holder {
            Some(_) if self.token.holder(shared)?.is_none() => return Ok(None),
            Some(TokenHolder { role: Role::Team, name, .. }) => {
                Some(("team", Document::of(&shown.team(name))?))
            }
            Some(_) => Some(("organizer", Document::of(&overview(shared)?)?)),
            None => None,
        };
        let challenge = Document::of(&public::describe(&shown.teams.challenge))?;
        let board = shown.boards.public(shared, self.phase.as_deref())?;
        let events = [("challenge", challenge), ("leaderboard", board)].into_iter().chain(own);
        let mut chunks = Vec::new();
        for (index, (name, Document { json, version })) in events.enumerate() {
            if std::mem::replace(&mut self.versions[index], version) != version {
                let id = self.versions.map(|version| format!("{version:x}")).join(".");
                let head = Bytes::from(format!("event: {name}\nid: {id}\ndata: "));
                chunks.extend([head, json, Bytes::from_static(b"\n\n")]);
            }
        }
        Ok(Some(chunks))
    }
}
