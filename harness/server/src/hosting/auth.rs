//! Who is asking. A program sends its token as `Authorization: Bearer`, and the page keeps it in a cookie
//! that its scripts cannot read. The server stores no session, so a revoked token ends both at once.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use cookie::{Cookie, SameSite};
use drydock_core::{Role, TokenHolder};

use super::error::{Answer, Refusal};
use super::state::Shared;

const COOKIE: &str = "drydock_token";
const COOKIE_DAYS: i64 = 30;

/// The token in a request, whether or not it is any good.
pub struct Token(Option<String>);

/// Whoever holds a token that works.
pub struct Caller(pub TokenHolder);

/// The name of the team that is asking.
pub struct AsTeam(pub String);

/// An organizer is asking.
pub struct AsOrganizer;

impl Token {
    fn of(method: &Method, headers: &HeaderMap) -> Self {
        let header = |name| headers.get(name).and_then(|it| it.to_str().ok());
        if let Some(value) = header("authorization") {
            let bearer = value.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("bearer"));
            return Self(bearer.map(|(_, token)| token.trim().to_owned()));
        }
        // A browser also sends the cookie for a page at another port or subdomain, which must not act with it.
        let is_own = match header("sec-fetch-site") {
            Some("same-origin") => true,
            None | Some("none") => method.is_safe(),
            Some(_) => false,
        };
        let cookies = Cookie::split_parse(header("cookie").filter(|_| is_own).unwrap_or_default());
        Self(cookies.flatten().find(|it| it.name() == COOKIE).map(|it| it.value().to_owned()))
    }

    /// Who holds it now.
    pub fn holder(&self, shared: &Shared) -> Answer<Option<TokenHolder>> {
        let Some(token) = &self.0 else { return Ok(None) };
        Ok(shared.tokens()?.holder_of(token).cloned())
    }

    /// The `Set-Cookie` that signs a browser in with it.
    pub fn into_cookie(self, request: &HeaderMap) -> String {
        let origin = request.get(header::ORIGIN);
        Cookie::build((COOKIE, self.0.unwrap_or_default()))
            .path("/")
            .http_only(true)
            .same_site(SameSite::Strict)
            // Browsers keep a secure cookie only from HTTPS, or some of them from this machine.
            .secure(!origin.is_some_and(|it| it.as_bytes().starts_with(b"http://")))
            .max_age(cookie::time::Duration::days(COOKIE_DAYS))
            .to_string()
    }
}

/// The `Set-Cookie` that signs a browser out.
pub fn cookie_removal() -> String {
    Cookie::build(COOKIE).path("/").removal().to_string()
}

impl FromRequestParts<Arc<Shared>> for Token {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<Shared>) -> Answer<Self> {
        Ok(Self::of(&parts.method, &parts.headers))
    }
}

impl FromRequestParts<Arc<Shared>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        let token = Token::of(&parts.method, &parts.headers);
        let Some(holder) = token.holder(shared)? else {
            let message = match token.0 {
                Some(_) => "that token is not known here, or has been revoked",
                None => "this needs a token; in a browser, sign in on the challenge's page",
            };
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "unauthorized", message));
        };
        if holder.role == Role::Team {
            shared.limits.requests_of_token.check(&holder.name)?;
        }
        Ok(Self(holder))
    }
}

async fn with_role(role: Role, parts: &mut Parts, shared: &Arc<Shared>) -> Answer<String> {
    let Caller(holder) = Caller::from_request_parts(parts, shared).await?;
    if holder.role != role {
        let whose = if role == Role::Team { "a team's" } else { "an organizer's" };
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "forbidden",
            format!("this needs {whose} token"),
        ));
    }
    Ok(holder.name)
}

impl FromRequestParts<Arc<Shared>> for AsTeam {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        with_role(Role::Team, parts, shared).await.map(Self)
    }
}

impl FromRequestParts<Arc<Shared>> for AsOrganizer {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        with_role(Role::Organizer, parts, shared).await.map(|_| Self)
    }
}
