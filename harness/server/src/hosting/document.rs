//! JSON that is written once and sent to many clients.

use std::hash::{DefaultHasher, Hasher};

use anyhow::Result;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use drydock_report::escape_controls;
use serde::Serialize;

#[derive(Clone)]
pub struct Document {
    /// It is one line.
    pub json: Bytes,
    /// A hash of the JSON, so it means the same after a restart.
    pub version: u64,
}

impl Document {
    pub fn of(value: &impl Serialize) -> Result<Self> {
        let json = Bytes::from(escape_controls(&serde_json::to_string(value)?));
        let mut hasher = DefaultHasher::new();
        hasher.write(&json);
        Ok(Self { version: hasher.finish(), json })
    }

    /// The answer to a request with these headers. It has no body if the client has this version.
    pub fn answer(self, request: &HeaderMap) -> Response {
        let tag = format!("\"{:x}\"", self.version);
        // A proxy that compresses may mark the tag as weak.
        let known = request.get(header::IF_NONE_MATCH).and_then(|it| it.to_str().ok());
        if known.is_some_and(|known| known.contains(&tag)) {
            return (StatusCode::NOT_MODIFIED, [(header::ETAG, tag)]).into_response();
        }
        ([(header::CONTENT_TYPE, "application/json".to_owned()), (header::ETAG, tag)], self.json)
            .into_response()
    }
}
