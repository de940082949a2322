//! What anybody may read, and signing in.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use drydock_core::VERSION;
use drydock_runner::inputs::challenge::Challenge;
use jiff::Timestamp;

use super::{OfPhase, Server};
use crate::hosting::api::{ChallengeInfo, Health, Leaderboard, Phase, Session};
use crate::hosting::auth::{Caller, Token, cookie_removal};
use crate::hosting::error::Answer;

/// The rules and the phases. The answer's `Date` is the server's clock.
#[utoipa::path(get, path = "/api/v1/challenge", responses((status = OK, body = ChallengeInfo)))]
pub async fn challenge(State(shared): Server) -> Json<ChallengeInfo> {
    Json(describe(&shared.challenge()))
}

/// It names no task, and no address of the organizer's.
pub fn describe(challenge: &Challenge) -> ChallengeInfo {
    let now = Timestamp::now();
    let phases = challenge.phases.iter().enumerate().map(|(index, phase)| Phase {
        name: phase.name.clone(),
        opens: phase.opens,
        closes: phase.closes,
        has_opened: index <= challenge.phase_at(now),
        takes_entries: challenge.phase_taking_entries(now) == Some(index),
        hidden: phase.is_hidden,
        entry: phase.entry.map(|rule| rule.to_string()),
        entries_per_day: phase.entries_per_day.map(Into::into),
        attempts: phase.attempts,
    });
    let model = challenge.settings().model;
    ChallengeInfo {
        name: challenge.name.clone(),
        phases: phases.collect(),
        rules: challenge.rules.clone(),
        model: model.as_ref().map(|model| model.label()),
        trial_usd: model.and_then(|model| model.cost_limit_usd),
        participant_usd: challenge.scoring(&challenge.phases[0]).participant_usd,
    }
}

/// A phase's leaderboard, in its public form.
#[utoipa::path(get, path = "/api/v1/leaderboard", params(OfPhase), responses(
    (status = OK, body = Leaderboard),
    (status = NOT_MODIFIED, description = "It still has the `ETag` in `If-None-Match`."),
))]
pub async fn leaderboard(
    State(shared): Server,
    query: Result<Query<OfPhase>, QueryRejection>,
    headers: HeaderMap,
) -> Answer {
    Ok(shared.shown().boards.public(&shared, query?.phase.as_deref())?.answer(&headers))
}

/// Answers for as long as the server takes uploads, even while nothing can be scored.
#[utoipa::path(get, path = "/healthz", responses((status = OK, body = Health)))]
pub async fn health(State(shared): Server) -> Json<Health> {
    Json(Health { version: VERSION, scoring: shared.scoring.borrow().state })
}

/// Who holds the token.
#[utoipa::path(get, path = "/api/v1/session", security(("token" = [])), responses((status = OK, body = Session)))]
pub async fn session(Caller(holder): Caller) -> Json<Session> {
    Json(Session { name: holder.name, role: holder.role })
}

/// Signs a browser in, with a cookie that stands for the token.
#[utoipa::path(post, path = "/api/v1/session", security(("token" = [])), responses((status = OK, body = Session)))]
pub async fn sign_in(caller: Caller, token: Token, headers: HeaderMap) -> impl IntoResponse {
    ([(header::SET_COOKIE, token.into_cookie(&headers))], session(caller).await)
}

/// Signs a browser out.
#[utoipa::path(delete, path = "/api/v1/session", responses((status = NO_CONTENT)))]
pub async fn sign_out() -> impl IntoResponse {
    (StatusCode::NO_CONTENT, [(header::SET_COOKIE, cookie_removal())])
}
