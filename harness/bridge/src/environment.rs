//! The [`Environment`] interface, and the table of its operations.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::ops::*;
use crate::search_ops::*;
use crate::{Error, ErrorKind, Result, rpc};

/// The place where an agent runs commands and keeps files. Clones share one environment, and calls
/// may be concurrent.
#[derive(Clone)]
pub struct Environment(Arc<dyn Backend>);

/// The implementation of an [`Environment`]. Wrap one to record or restrict its calls.
pub trait Backend: Send + Sync + 'static {
    /// Carries out a request, and answers with the [`Reply`] of the same name.
    fn request(&self, request: Request) -> BoxFuture<'_, Result<Reply>>;
}

/// Parameters that [`Environment::call`] takes.
pub trait Operation: Into<Request> {
    /// What the operation returns.
    type Output;

    #[doc(hidden)]
    fn output(reply: Reply) -> Option<Self::Output>;
}

impl Environment {
    /// An environment served by `backend`.
    pub fn new(backend: impl Backend) -> Self {
        Self(Arc::new(backend))
    }

    /// Carries out one operation.
    pub async fn call<O: Operation>(&self, operation: O) -> Result<O::Output> {
        O::output(self.request(operation.into()).await?)
            .ok_or_else(|| Error::new(ErrorKind::Malformed, "the reply is of another operation"))
    }
}

impl Backend for Environment {
    fn request(&self, request: Request) -> BoxFuture<'_, Result<Reply>> {
        self.0.request(request)
    }
}

/// Generates [`Request`], [`Reply`] and their conversions from one table. Each row gives a method's
/// name on the wire, its parameter type and its result type.
macro_rules! operations {
    ($($method:literal: $name:ident -> $output:ty,)*) => {
        /// Any operation.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub enum Request {
            $(#[doc = $method] $name($name),)*
        }

        /// The result of any operation.
        #[derive(Debug, Serialize)]
        #[serde(untagged)]
        #[non_exhaustive]
        pub enum Reply {
            $(#[doc = $method] $name($output),)*
        }

        impl Request {
            /// Every method's name.
            pub const METHODS: &[&str] = &[$($method),*];

            #[doc(hidden)]
            pub fn parse(method: &str, params: &RawValue) -> Result<Self> {
                match method {
                    $($method => rpc::params(method, params).map(Self::$name),)*
                    _ => Err(Error::new(
                        ErrorKind::UnknownMethod,
                        format_args!("there is no method {method:.80?}"),
                    )),
                }
            }
        }

        impl rpc::Client {
            /// Carries out a request on behalf of a peer that may be slow to read the reply. Hold
            /// the permit until the reply has been passed on: it bounds the memory that waiting
            /// replies use.
            pub async fn relay(&self, request: Request) -> Result<(Reply, rpc::BufferPermit)> {
                match request {
                    $(Request::$name(params) => {
                        let (output, permit) = self.call_buffered($method, params).boxed().await?;
                        Ok((Reply::$name(output), permit))
                    })*
                }
            }
        }

        impl Backend for rpc::Client {
            fn request(&self, request: Request) -> BoxFuture<'_, Result<Reply>> {
                match request {
                    $(Request::$name(params) => Box::pin(async move {
                        self.call($method, params).await.map(Reply::$name)
                    }),)*
                }
            }
        }

        $(
            impl From<$name> for Request {
                fn from(params: $name) -> Self {
                    Self::$name(params)
                }
            }

            impl Operation for $name {
                type Output = $output;

                fn output(reply: Reply) -> Option<$output> {
                    if let Reply::$name(output) = reply { Some(output) } else { None }
                }
            }
        )*
    };
}

operations! {
    "exec": Exec -> Output,
    "spawn": Spawn -> Handle,
    "read": Read -> Output,
    "write": Write -> (),
    "kill": Kill -> Output,
    "detach": Detach -> (),
    "stat": Stat -> Option<Entry>,
    "read_file": ReadFile -> Chunk,
    "read_files": ReadFiles -> Vec<Chunk>,
    "write_file": WriteFile -> (),
    "make_dir": MakeDir -> (),
    "symlink": Symlink -> (),
    "set_attributes": SetAttributes -> (),
    "rename": Rename -> (),
    "remove": Remove -> (),
    "walk": Walk -> Listing,
    "walk_from": WalkFrom -> Listing,
    "grep": Grep -> Found<FileMatches>,
    "find": Find -> Found<String>,
    "find_line": FindLine -> LineStart,
}
