//! The calls that drydock makes to the API server. All but one are on pods of one namespace.

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{Stream, StreamExt, TryFutureExt};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::api::{
    AttachParams, DeleteParams, GetParams, ListParams, PostParams, WatchEvent, WatchParams,
};
use kube::client::{ConfigExt, Connection};
use kube::config::KubeConfigOptions;
use kube::core::{ListMeta, ObjectList, Request};
use kube::{Client, Config};
use serde_json::Value;
use tower::{BoxError, ServiceBuilder};

use super::status::PodInfo;
use crate::engine::timeout::{CONNECT_TIMEOUT, engine_timeout, within};
use drydock_core::Placement;

#[derive(Clone)]
pub struct Api {
    client: Client,
    pods: Request,
    /// Such as "Kubernetes v1.34.1 at https://cluster.example, namespace drydock".
    pub description: String,
}

impl Api {
    pub async fn connect(placement: &Placement) -> Result<Self> {
        let config = match placement.kube_context.clone() {
            None => Config::infer().await.map_err(|error| anyhow!("{error}")),
            context => {
                let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
                Config::from_kubeconfig(&options).await.map_err(|error| anyhow!("{error}"))
            }
        };
        let config = config.context("no cluster is set up; see `kubectl config get-contexts`")?;
        let namespace = placement.namespace.as_ref().unwrap_or(&config.default_namespace);
        ensure!(
            namespace.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')),
            "{namespace:?} is not the name of a namespace"
        );
        let client = client(&config)?;
        let url = &config.cluster_url;
        let version = within(CONNECT_TIMEOUT, client.apiserver_version().map_err(simplify)).await;
        let version = version.with_context(|| format!("no cluster answers at {url}"))?.git_version;
        Ok(Self {
            client,
            pods: Request::new(format!("/api/v1/namespaces/{namespace}/pods")),
            description: format!("Kubernetes {version} at {url}, namespace {namespace}"),
        })
    }

    pub async fn ping(&self) -> Result<()> {
        call("pinging", self.client.apiserver_version()).await.map(drop)
    }

    pub async fn create(&self, pod: &Value) -> Result<()> {
        let request = self.pods.create(&PostParams::default(), serde_json::to_vec(pod)?)?;
        call("creating a pod", self.client.request_text(request)).await.map(drop)
    }

    pub async fn get(&self, name: &str) -> Result<Option<PodInfo>> {
        let request = self.pods.get(name, &GetParams::default())?;
        absent_is_none(call("reading a pod", self.client.request(request)).await)
    }

    pub async fn list(&self, selector: &str) -> Result<ObjectList<PodInfo>> {
        let request = self.pods.list(&ListParams::default().labels(selector))?;
        call("listing pods", self.client.request(request)).await
    }

    /// The changes since `list` was made, for up to five minutes.
    pub async fn watch(
        &self,
        selector: &str,
        list: &ListMeta,
    ) -> Result<impl Stream<Item = Result<WatchEvent<PodInfo>>> + use<>> {
        let version = list.resource_version.as_deref().unwrap_or_default();
        let request = self.pods.watch(&WatchParams::default().labels(selector), version)?;
        let events = call("watching pods", self.client.request_events(request)).await?;
        Ok(events.map(|event| event.map_err(simplify)))
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        tracing::debug!("deleting the pod {name}");
        let request = self.pods.delete(name, &DeleteParams::default())?;
        absent_is_none(call("deleting a pod", self.client.request_text(request)).await).map(drop)
    }

    pub async fn exec(&self, pod: &str, container: &str, argv: &[&str]) -> Result<Connection> {
        let streams = AttachParams::default().container(container).stdin(true);
        let request = self.pods.exec(pod, argv.iter().copied(), &streams)?;
        call("connecting to a pod", self.client.connect(request)).await
    }
}

/// kube's own client leaves Nagle's algorithm on, which holds a small message back for 40 ms.
fn client(config: &Config) -> Result<Client> {
    crate::tls::install_provider();
    if config.proxy_url.is_some() {
        return Client::try_from(config.clone()).map_err(simplify);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let tls = config.rustls_https_connector_with_connector(tcp)?;
    let http = legacy::Client::builder(TokioExecutor::new()).pool_max_idle_per_host(16).build(tls);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}

/// An error that the API server itself answered with.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: u16,
    pub reason: String,
    pub message: String,
}

impl ApiError {
    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        self.code >= 500 || [409, 429].contains(&self.code)
    }
}

/// Keeps only the API server's answer, or the root cause.
fn simplify(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => {
            ApiError { code: status.code, reason: status.reason, message: status.message }.into()
        }
        other => anyhow!("{}", anyhow::Error::from(other).root_cause()),
    }
}

/// Gives a call its deadline, and says what was being done if it fails.
async fn call<T>(doing: &str, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let answer = within(engine_timeout(), call.map_err(simplify)).await;
    answer.with_context(|| format!("the cluster failed while {doing}"))
}

fn absent_is_none<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.downcast_ref().is_some_and(|it: &ApiError| it.code == 404) => Ok(None),
        answer => answer.map(Some),
    }
}
