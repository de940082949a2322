//! Makes the HTTP response for an answer in the cache, or for one that is still arriving.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use hyper::header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, HeaderMap, RANGE};
use hyper::{Method, StatusCode};

use super::download::{Download, Progress};
use super::record::Head;

const CHUNK_BYTES: u64 = 128 << 10;

pub type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// The file that holds a body.
pub struct Source {
    pub file: Arc<File>,
    /// Its whole size, if that is known.
    pub length: Option<u64>,
    /// The download that is still writing it, if there is one.
    pub download: Option<Download>,
}

/// A response of the proxy's own.
pub fn message(status: StatusCode, text: &str) -> Response {
    let body = Full::from(format!("drydock: {text}\n")).map_err(io::Error::other);
    let mut response = Response::new(body.boxed_unsync());
    *response.status_mut() = status;
    response
}

/// Answers a request with this method and these headers.
pub fn from_file(
    method: &Method,
    asked: &HeaderMap,
    head: &Head,
    source: Source,
) -> Result<Response> {
    let mut response = hyper::Response::builder().status(head.status);
    for (name, value) in &head.headers {
        response = response.header(name, value);
    }
    let length = if method == Method::HEAD { head.length } else { source.length };
    let mut range = 0..length.unwrap_or(u64::MAX);
    if let Some(length) = length {
        if head.status == 200 {
            response = response.header(ACCEPT_RANGES, "bytes");
            let asked = asked.get(RANGE).and_then(|it| part(it.to_str().ok()?, length));
            if let Some(asked) = asked {
                let (status, stated) = match asked.is_empty() {
                    true => (StatusCode::RANGE_NOT_SATISFIABLE, "*".to_owned()),
                    false => {
                        (StatusCode::PARTIAL_CONTENT, format!("{}-{}", asked.start, asked.end - 1))
                    }
                };
                response = response
                    .status(status)
                    .header(CONTENT_RANGE, format!("bytes {stated}/{length}"));
                range = asked;
            }
        }
        response = response.header(CONTENT_LENGTH, range.end - range.start);
    }
    let chunks = stream::try_unfold((source, range), next_chunk);
    Ok(response.body(StreamBody::new(chunks).boxed_unsync())?)
}

async fn next_chunk(
    (mut source, mut range): (Source, Range<u64>),
) -> io::Result<Option<(Frame<Bytes>, (Source, Range<u64>))>> {
    if range.is_empty() {
        return Ok(None);
    }
    let mut available = range.end;
    if let Some(download) = &mut source.download {
        let has_more = |it: &Progress| matches!(it, Progress::Arriving(.., n) if *n > range.start);
        available = match download.wait_for(has_more).await {
            Progress::Waiting => 0,
            Progress::Arriving(.., bytes) => bytes,
            Progress::Ended(Ok(answer)) => answer.bytes,
            Progress::Ended(Err(fault)) => return Err(io::Error::other(fault.why)),
        };
    }
    let size = available.min(range.end).saturating_sub(range.start).min(CHUNK_BYTES);
    if size == 0 {
        return Ok(None);
    }
    let file = source.file.clone();
    let offset = range.start;
    let read = tokio::task::spawn_blocking(move || {
        let mut chunk = vec![0; size as usize];
        file.read_exact_at(&mut chunk, offset).map(|()| chunk)
    });
    range.start += size;
    Ok(Some((Frame::data(read.await??.into()), (source, range))))
}

/// The bytes of a file that a `Range` header asks for. They are empty if they lie past its end.
/// Anything but one well-formed range gives `None`, and is answered with the whole file.
fn part(header: &str, length: u64) -> Option<Range<u64>> {
    let (first, last) = header.strip_prefix("bytes=")?.trim().split_once('-')?;
    if first.is_empty() {
        return Some(length.saturating_sub(last.parse().ok()?)..length);
    }
    let first: u64 = first.parse().ok()?;
    let last = if last.is_empty() { u64::MAX } else { last.parse().ok()? };
    (first <= last).then(|| first.min(length)..last.saturating_add(1).min(length))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_range_is_cut_to_the_file() {
        for (header, expected) in [
            ("bytes=2-4", Some(2..5)),
            ("bytes=2-", Some(2..10)),
            ("bytes=-3", Some(7..10)),
            ("bytes=-30", Some(0..10)),
            ("bytes=8-99", Some(8..10)),
            ("bytes=10-", Some(10..10)),
            ("bytes=4-2", None),
            ("bytes=0-1,4-5", None),
            ("lines=0-1", None),
        ] {
            assert_eq!(part(header, 10), expected, "{header}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_range_leaves_the_file(header in "bytes=[0-9]{0,20}[-, ]{1,2}[0-9]{0,20}", length: u64) {
            if let Some(range) = part(&header, length) {
                prop_assert!(range.start <= range.end && range.end <= length);
            }
        }
    }
}
