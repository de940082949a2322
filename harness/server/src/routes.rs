//! The addresses that the viewer answers. Those under `/api` are for its own page, and may change.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use drydock_core::transcript::{COMMANDS_FILE, MODEL_CALLS_FILE};
use drydock_core::{PROGRESS_FILE, TrialRecord};
use drydock_report::served::{self, TryState};
use drydock_report::{Comparison, Side};
use drydock_runner::{read_call, read_exchanges, read_picture};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::folder::{self, RESULT, Trial, folders_in, open_within};
use crate::{Viewer, files, guard, running, search};

type Shared = State<Arc<Viewer>>;
type Answer<T = Response> = Result<T, ApiError>;

/// A trial's detail is made from these, and from its logs.
const RECORDS: [&str; 4] = [RESULT, PROGRESS_FILE, COMMANDS_FILE, MODEL_CALLS_FILE];
const LOGS: [&str; 3] = ["agent/agent.log", "agent/oracle.txt", "verifier/test-stdout.txt"];

pub fn router(viewer: Arc<Viewer>) -> Router {
    job_routes(viewer)
        .route("/", get(page))
        .fallback(async || ApiError::missing("such page"))
        .layer(middleware::from_fn(guard::guard))
}

/// The jobs' pages and their data, with no guard. A challenge's server has these for its organizer.
pub fn job_routes<S>(viewer: Arc<Viewer>) -> Router<S> {
    let trial = Router::new()
        .route("/", get(detail))
        .route("/files", get(file_list))
        .route("/files/{*path}", get(file))
        .route("/calls/{line}", get(call))
        .route("/calls/{line}/pictures/{number}", get(picture));
    Router::new()
        .route("/jobs", get(page))
        .route("/jobs/{job}", get(page))
        .route("/compare", get(page))
        .route("/api/jobs", get(jobs))
        .route("/api/comparison", get(comparison))
        .route("/api/jobs/{job}", get(index))
        .route("/api/jobs/{job}/status", get(status))
        .route("/api/jobs/{job}/search", get(search_part))
        .nest("/api/jobs/{job}/trials/{trial}", trial)
        .with_state(viewer)
}

async fn page() -> impl IntoResponse {
    let page = served::page(&uuid::Uuid::new_v4().simple().to_string());
    ([(header::CONTENT_SECURITY_POLICY, "frame-ancestors 'none'")], Html(page))
}

async fn jobs(State(viewer): Shared) -> Answer<Json<Value>> {
    let list = |Viewer { folder, job_list, .. }: &Viewer| {
        let path = folder.path().to_string_lossy();
        Ok(Json(match folder.own_job() {
            Some(name) => json!({"folder": path, "only": name}),
            None => json!({"folder": path, "jobs": job_list.read(folder)}),
        }))
    };
    viewer.look(list).await
}

async fn index(State(viewer): Shared, Path(job): Path<String>) -> Answer {
    let (index, version) = viewer.catalog.watch(&viewer.folder.job(&job)?).index().await?;
    Ok(versioned(index, &version))
}

/// What a job's page polls. It fetches the index again when `version` has changed.
async fn status(State(viewer): Shared, Path(job): Path<String>) -> Answer<Json<Value>> {
    let look = move |viewer: &Viewer| {
        let job = viewer.folder.job(&job)?;
        let is_running = job.is_running();
        Ok((running::list(&job, is_running), is_running, job))
    };
    // The index is taken second, so that it has the trials that have just stopped running.
    let (working, is_running, job) = viewer.look(look).await?;
    let shown = viewer.catalog.watch(&job).shown().await;
    let (version, unread) = (shown.version, shown.unread);
    Ok(Json(
        json!({"version": version, "unread": unread, "is_running": is_running, "working": working}),
    ))
}

async fn search_part(
    State(viewer): Shared,
    Path(job): Path<String>,
    Query(query): Query<search::Query>,
) -> Answer<Json<search::Part>> {
    viewer.read(move |viewer| Ok(Json(search::part(&viewer.folder.job(&job)?, &query)))).await
}

/// Two jobs, each with the name of an entry if it has several.
#[derive(Deserialize)]
struct Sides {
    a: String,
    a_entry: Option<String>,
    b: String,
    b_entry: Option<String>,
}

async fn comparison(State(viewer): Shared, Query(sides): Query<Sides>) -> Answer<Json<Value>> {
    let compare = move |Viewer { folder, catalog, .. }: &Viewer| {
        let jobs = [&folder.job(&sides.a)?, &folder.job(&sides.b)?];
        let compared = catalog.with_results(jobs, |[a, b]| {
            let a = Side::of(a, sides.a_entry.as_deref())?;
            let comparison = Comparison::of(a, Side::of(b, sides.b_entry.as_deref())?)?;
            Ok(json!({"comparison": comparison, "warnings": Vec::from_iter(comparison.warnings())}))
        });
        // Jobs that cannot be compared yet are still shown side by side.
        Ok(Json(compared.unwrap_or_else(|error| json!({"warnings": [format!("{error:#}")]}))))
    };
    viewer.read(compare).await
}

/// The page polls this too. It gets 304 until one of the trial's files has changed.
async fn detail(
    State(viewer): Shared,
    Path((job, name)): Path<(String, String)>,
    headers: HeaderMap,
) -> Answer {
    let read = move |viewer: &Viewer| {
        let trial = viewer.folder.job(&job)?.trial(&name)?;
        let version = version_of(&trial);
        if headers.get(header::IF_NONE_MATCH).is_some_and(|it| *it == format!("\"{version}\"")) {
            return Ok(StatusCode::NOT_MODIFIED.into_response());
        }
        let record = TrialRecord::read_untrusted(&trial.path);
        let state = match &record {
            Some(record) => TryState::Ended(record),
            None if trial.is_running => TryState::Running,
            None => TryState::Killed,
        };
        let detail = served::detail(&trial.path, &name, state, read_exchanges)?;
        // A trial that ended meanwhile has moved, and its files were not all there to read.
        if !trial.path.exists() {
            return Ok(StatusCode::NOT_MODIFIED.into_response());
        }
        Ok(versioned(detail.into(), &version))
    };
    viewer.read(read).await
}

fn version_of(Trial { path, is_running }: &Trial) -> String {
    let steps = folder::subfolder(path, "steps").into_iter().flat_map(|it| folders_in(&it));
    let of_steps = steps.map(|step| folder::stamp(&path.join("steps").join(step), &LOGS));
    let own = folder::stamp(path, &[&RECORDS[..], &LOGS].concat());
    format!("{:x}-{is_running}", of_steps.fold(own, u64::wrapping_add))
}

async fn file_list(
    State(viewer): Shared,
    Path((job, trial)): Path<(String, String)>,
) -> Answer<Json<files::Listing>> {
    viewer.read(move |it| Ok(Json(files::list(&it.folder.job(&job)?.trial(&trial)?.path)))).await
}

async fn file(
    State(viewer): Shared,
    Path((job, trial, path)): Path<(String, String, String)>,
) -> Answer {
    let send = move |viewer: &Viewer| {
        files::send(open_within(&viewer.folder.job(&job)?.trial(&trial)?.path, &path)?)
    };
    viewer.look(send).await
}

async fn call(
    State(viewer): Shared,
    Path((job, trial, line)): Path<(String, String, usize)>,
) -> Answer {
    let read = move |viewer: &Viewer| {
        let call = read_call(&record_of_calls(viewer, &job, &trial)?, line)?;
        Ok(Json(call.ok_or_else(|| ApiError::missing("such call"))?).into_response())
    };
    viewer.read(read).await
}

async fn picture(
    State(viewer): Shared,
    Path((job, trial, line, number)): Path<(String, String, usize, usize)>,
) -> Answer {
    let read = move |viewer: &Viewer| {
        let picture = read_picture(&record_of_calls(viewer, &job, &trial)?, line, number)?;
        let picture = Bytes::from(picture.ok_or_else(|| ApiError::missing("such picture"))?);
        Ok(files::inert(&picture, picture.clone().into()))
    };
    viewer.read(read).await
}

fn record_of_calls(viewer: &Viewer, job: &str, trial: &str) -> Answer<std::path::PathBuf> {
    let folder = viewer.folder.job(job)?.trial(trial)?.path;
    let size = open_within(&folder, MODEL_CALLS_FILE)?.metadata()?.len();
    let path = (size <= served::MAX_RECORD_BYTES).then(|| folder.join(MODEL_CALLS_FILE));
    path.ok_or_else(|| ApiError::missing("record of model calls that drydock wrote"))
}

fn versioned(json: Bytes, version: &str) -> Response {
    let kind = (header::CONTENT_TYPE, "application/json".to_owned());
    ([kind, (header::ETAG, format!("\"{version}\""))], json).into_response()
}
