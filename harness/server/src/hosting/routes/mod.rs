//! The addresses that the server answers. Each handler's first arguments say who may call it, and its
//! comment is its description in the OpenAPI document.

mod body;
mod organizer;
mod public;
mod stream;
mod team;

use std::sync::Arc;

use anyhow::Result;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use axum::{Router, middleware};
use serde::Deserialize;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, InfoBuilder, OpenApi, OpenApiBuilder, Ref, ResponseBuilder};
use utoipa::{IntoParams, PartialSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::api::Problem;
use super::auth::AsOrganizer;
use super::document::Document;
use super::error::Refusal;
use super::guard::guard;
use super::state::Shared;
use crate::Viewer;
use crate::routes::job_routes;

type Server = State<Arc<Shared>>;

/// The policy of a page, besides the one that it states itself.
const PAGE_POLICY: &str = "frame-ancestors 'none'";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OfPhase {
    /// A phase's name. The default is the last that has begun.
    #[param(nullable = false)]
    phase: Option<String>,
}

pub fn router(shared: &Arc<Shared>) -> Result<Router> {
    let info = InfoBuilder::new().title("drydock").version("1");
    let info = info.description(Some("The API of a challenge that `drydock serve` hosts."));
    let (api, description) = OpenApiRouter::with_openapi(OpenApiBuilder::new().info(info).build())
        .routes(routes!(public::challenge))
        .routes(routes!(public::leaderboard))
        .routes(routes!(public::health))
        .routes(routes!(public::session, public::sign_in, public::sign_out))
        .routes(routes!(stream::events))
        .routes(routes!(team::status))
        .routes(routes!(team::upload))
        .routes(routes!(team::entry))
        .routes(routes!(team::choose))
        .routes(routes!(team::report))
        .routes(routes!(organizer::overview))
        .routes(routes!(organizer::rule))
        .routes(routes!(organizer::lift))
        .routes(routes!(organizer::metrics))
        .split_for_parts();
    let description = Document::of(&completed(description))?;
    let describe = async move |headers: HeaderMap| description.answer(&headers);

    let viewer = Arc::new(Viewer::of(&shared.hosted.destination.jobs_dir)?);
    let only_organizers = middleware::from_extractor_with_state::<AsOrganizer, _>(shared.clone());
    let wrong_method = async || {
        let message = "this address does not take that method";
        Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", message)
    };
    Ok(api
        .route("/api/v1/openapi.json", get(describe))
        .route("/", get(page))
        .route("/team", get(page))
        .route("/organizer", get(page))
        .merge(job_routes(viewer).route_layer(only_organizers))
        .method_not_allowed_fallback(wrong_method)
        .fallback(async || Refusal::missing("page"))
        .layer(middleware::from_fn_with_state(shared.clone(), guard))
        .with_state(shared.clone()))
}

/// Adds what all operations have in common: how a token is sent, and the form of a refusal.
fn completed(mut description: OpenApi) -> OpenApi {
    let components = description.components.get_or_insert_default();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    components.add_security_scheme("token", bearer);
    components.schemas.insert("Problem".to_owned(), Problem::schema());
    let problem = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
    let refusal = ResponseBuilder::new()
        .description("A refusal. With 429 or 503, `Retry-After` may say when to try again.")
        .content("application/json", problem)
        .build();
    for item in description.paths.paths.values_mut() {
        let operations = [&mut item.get, &mut item.post, &mut item.put, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            for status in ["4XX", "503"] {
                operation.responses.responses.insert(status.to_owned(), refusal.clone().into());
            }
        }
    }
    description
}

pub async fn page() -> impl IntoResponse {
    let page = drydock_report::hosted::page(&uuid::Uuid::new_v4().simple().to_string());
    ([(header::CONTENT_SECURITY_POLICY, PAGE_POLICY)], Html(page))
}
