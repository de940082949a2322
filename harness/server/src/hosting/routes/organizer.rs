//! What only an organizer can do.

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use drydock_core::WrittenRuling;

use super::{Server, body};
use crate::hosting::api::{NewRuling, Overview, Ruling};
use crate::hosting::auth::AsOrganizer;
use crate::hosting::error::{Answer, Refusal};
use crate::hosting::state::Shared;

/// The queue, the spending, the entries that await a ruling with their evidence, and the rulings.
#[utoipa::path(get, path = "/api/v1/organizer", security(("token" = [])), responses((status = OK, body = Overview)))]
pub async fn overview(_: AsOrganizer, State(shared): Server) -> Answer<Json<Overview>> {
    Ok(Json(crate::hosting::overview::overview(&shared)?))
}

/// Makes a ruling. It is kept in the ledger, and stands until it is lifted here.
#[utoipa::path(post, path = "/api/v1/rulings", security(("token" = [])),
    request_body = NewRuling, responses((status = CREATED, body = Ruling)),
)]
pub async fn rule(_: AsOrganizer, State(shared): Server, body: Body) -> Answer {
    let NewRuling { participant, submission, trial, phase, verdict, reason } =
        body::json(body).await?;
    let written = WrittenRuling { participant, submission, trial, phase, verdict, reason };
    let rule = move |shared: &Shared| {
        let teams = shared.hosted.rule(shared.open_teams()?, written)?;
        let made = teams.ledger.rulings.last().map(Ruling::from);
        shared.announce_change();
        shared.show_teams(teams);
        made.ok_or_else(|| Refusal::missing("ruling"))
    };
    Ok((StatusCode::CREATED, Json(shared.write_ledger(rule).await?)).into_response())
}

/// Lifts a ruling that was made here.
#[utoipa::path(delete, path = "/api/v1/rulings/{id}", params(("id" = usize, Path)),
    security(("token" = [])), responses((status = NO_CONTENT)),
)]
pub async fn lift(
    _: AsOrganizer,
    State(shared): Server,
    id: Result<Path<usize>, PathRejection>,
) -> Answer<StatusCode> {
    let Path(id) = id?;
    let lift = move |shared: &Shared| {
        let teams = shared.open_teams()?.lift(id)?;
        shared.announce_change();
        shared.show_teams(teams);
        Ok(StatusCode::NO_CONTENT)
    };
    shared.write_ledger(lift).await
}

/// The server's figures, for Prometheus.
#[utoipa::path(get, path = "/metrics", security(("token" = [])),
    responses((status = OK, body = String, content_type = "application/openmetrics-text")),
)]
pub async fn metrics(_: AsOrganizer, State(shared): Server) -> Answer {
    use crate::hosting::metrics::{CONTENT_TYPE, render};
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], render(&shared)?).into_response())
}
