//! What a team can do: send entries, follow them, and choose one. It reaches only its own.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use drydock_report::{Audience, ReportFormat};
use drydock_runner::inputs::challenge::{Receipt, Upload};
use drydock_runner::read_exchanges;
use jiff::Timestamp;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use utoipa::{IntoParams, ToSchema};

use super::body::{self, LimitedBody};
use super::{OfPhase, PAGE_POLICY, Server};
use crate::hosting::api::{Entry, NewChoice, Team};
use crate::hosting::auth::AsTeam;
use crate::hosting::error::{Answer, Refusal};
use crate::hosting::state::Shared;

const REPORT_CHUNK_BYTES: usize = 64 << 10;

/// A ZIP or a tarball.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
struct Archive(#[allow(dead_code, reason = "it only describes the body")] Vec<u8>);

/// The team's entries, quota, budget and choice.
#[utoipa::path(get, path = "/api/v1/team", security(("token" = [])), responses((status = OK, body = Team)))]
pub async fn status(AsTeam(team): AsTeam, State(shared): Server) -> Json<Team> {
    Json(shared.shown().team(&team))
}

/// Sends an entry. Its time is when its last byte arrives. Once this has answered, the entry is on the disk.
#[utoipa::path(post, path = "/api/v1/entries", security(("token" = [])),
    request_body(content = Archive, content_type = "application/octet-stream"),
    responses(
        (status = CREATED, body = Entry),
        (status = OK, body = Entry, description = "The team had sent this code already. Nothing has changed."),
    ),
)]
pub async fn upload(AsTeam(team): AsTeam, State(shared): Server, body: Body) -> Answer {
    let received = receive(&shared, &team, body).await;
    shared.counters.count_upload(match &received {
        Ok((_, true)) => "entered",
        Ok((_, false)) => "repeated",
        Err(refusal) => refusal.code(),
    });
    let (id, is_new) = received?;
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    let location = [(header::LOCATION, format!("/api/v1/entries/{id}"))];
    Ok((status, location, own_entry(&shared, &team, id)?).into_response())
}

/// Returns the entry's number, and whether it is new.
async fn receive(shared: &Arc<Shared>, team: &str, body: Body) -> Answer<(usize, bool)> {
    let team = team.to_owned();
    let challenge = shared.challenge();
    let limit = challenge.rules.python.max_zip_bytes.max(challenge.rules.program.max_zip_bytes);
    let mut body = LimitedBody::new(body, limit)?;
    let slot = shared.limits.admit_write(&team)?;

    let upload = Upload::begin(&challenge, shared.can_build)?;
    let mut file = tokio::fs::File::from_std(upload.file().try_clone()?);
    while let Some(chunk) = body.next_chunk().await? {
        file.write_all(&chunk).await?;
    }
    file.flush().await?;

    let arrived_at = Timestamp::now();
    let enter = move |shared: &Shared| {
        let _slot = slot;
        let Receipt { entry, is_new, teams } =
            upload.enter(shared.challenge(), &shared.hosted.ledger_folder, &team, arrived_at)?;
        if is_new {
            shared.announce_upload();
            let name = &teams.ledger.entries[entry].sent.submission;
            shared.options.events.preparing(format!("{name} has arrived"));
        }
        shared.show_teams(teams);
        Ok((entry, is_new))
    };
    shared.write_ledger(enter).await
}

/// One of the team's entries.
#[utoipa::path(get, path = "/api/v1/entries/{id}", params(("id" = usize, Path)),
    security(("token" = [])), responses((status = OK, body = Entry)),
)]
pub async fn entry(
    AsTeam(team): AsTeam,
    State(shared): Server,
    id: Result<Path<usize>, PathRejection>,
) -> Answer<Json<Entry>> {
    own_entry(&shared, &team, id?.0)
}

fn own_entry(shared: &Shared, team: &str, id: usize) -> Answer<Json<Entry>> {
    let found = shared.shown().entries(team).into_iter().find(|entry| entry.id == id);
    found.map(Json).ok_or_else(|| Refusal::missing("entry"))
}

/// Chooses the entry that goes on to the final. It can be changed until the final opens.
#[utoipa::path(put, path = "/api/v1/team/choice", security(("token" = [])),
    request_body = NewChoice, responses((status = OK, body = Team)),
)]
pub async fn choose(AsTeam(team): AsTeam, State(shared): Server, body: Body) -> Answer<Json<Team>> {
    let slot = shared.limits.admit_write(&team)?;
    let NewChoice { entry } = body::json(body).await?;
    let chosen_at = Timestamp::now();
    let choose = move |shared: &Shared| {
        let _slot = slot;
        let shown = shared.shown();
        let is_known = |entry| entry < shown.teams.ledger.entries.len();
        let can_go_on = |entry| is_known(entry) && shown.can_go_on(entry);
        shared.show_teams(shared.open_teams()?.choose(&team, entry, chosen_at, can_go_on)?);
        Ok(Json(shared.shown().team(&team)))
    };
    shared.write_ledger(choose).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct InFormat {
    /// The default is `json`.
    #[serde(default)]
    #[param(inline, required = false)]
    format: Format,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Json,
    Html,
}

/// The team's feedback, as `drydock report --participant` gives it: its trials, commands and logs. Of a
/// hidden phase it has only the team's row.
#[utoipa::path(get, path = "/api/v1/team/report", params(OfPhase, InFormat), security(("token" = [])),
    responses((status = OK, content((Object = "application/json"), (String = "text/html")))),
)]
pub async fn report(
    AsTeam(team): AsTeam,
    State(shared): Server,
    phase: Result<Query<OfPhase>, QueryRejection>,
    format: Result<Query<InFormat>, QueryRejection>,
) -> Answer {
    let shown = shared.shown();
    let index = shown.boards.find(phase?.phase.as_deref())?;
    let (format, content_type) = match format?.format {
        Format::Json => (ReportFormat::Json, "application/json"),
        Format::Html => (ReportFormat::Html, "text/html; charset=utf-8"),
    };
    let name = shown.teams.shown_name(&team).to_owned();
    let board = &shown.boards.phases[index];
    let results = board.results.as_ref().filter(|_| board.teams.contains_key(&name));
    let results =
        results.ok_or_else(|| Refusal::missing("report: the team has no entry there yet"))?;
    let slot = shared.limits.reports.take(Some(team.clone()), "reports at once")?;
    shared.limits.work_of_team.check(&team)?;

    let maker = shared.limits.report_makers.clone().acquire_owned().await;
    let results = results.clone();
    let render = move || {
        let _maker = maker;
        let results = results.with_trials_of(&name);
        drydock_report::render(results, format, &Audience::Participant(name), read_exchanges)
    };
    let report = Bytes::from(tokio::task::spawn_blocking(render).await??);
    // The slot stays taken until the report is sent, so that a slow reader cannot have many in memory.
    let chunks = (0..report.len()).step_by(REPORT_CHUNK_BYTES).map(move |start| {
        let _slot = &slot;
        Ok::<_, Infallible>(report.slice(start..report.len().min(start + REPORT_CHUNK_BYTES)))
    });
    let headers =
        [(header::CONTENT_TYPE, content_type), (header::CONTENT_SECURITY_POLICY, PAGE_POLICY)];
    Ok((headers, Body::from_stream(futures_util::stream::iter(chunks))).into_response())
}
