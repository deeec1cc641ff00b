//! HTTP: our API, EZVIZ's, the console, the metrics, and where RocketMQ's clients ask for the name server's address.

mod api;
pub(crate) mod body;
mod connection;
mod console;
mod ezviz;
mod front;
mod leasing;
mod metrics;
mod overview;
mod problem;
mod v1;

use std::sync::Arc;

use axum::{
    Extension, Router,
    http::{HeaderMap, header::HOST, uri::Authority},
    routing::get,
};
pub(crate) use connection::serve;
use front::Front;
use problem::Problem;

use crate::{caller::Caller, grpc, station::Station};

/// All that is served on the server's own port.
pub(crate) fn routes(station: Arc<Station>) -> Router {
    mountable(station).merge(grpc::routes()).route("/rocketmq/{name}", get(discover))
}

/// What also works under a prefix of another program's.
pub(crate) fn mountable(station: Arc<Station>) -> Router {
    (v1::api().finish())
        .merge(ezviz::routes())
        .route("/", get(console::page))
        .route("/healthz", get(metrics::health))
        .route("/metrics", get(metrics::metrics))
        .fallback(async || Problem::no_such_path())
        .method_not_allowed_fallback(async || Problem::no_such_method())
        .with_state(Front::new(station))
}

/// ONS's client asks this with no key, so it is open.
async fn discover(Extension(caller): Extension<Arc<Caller>>, headers: HeaderMap) -> String {
    let dialled = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let dialled = dialled.and_then(|host| Some(format!("{}:{}", host.host(), host.port_u16()?)));
    let advertised = caller.station.advertised.as_ref().map(|address| address.text.clone());
    format!("{}\n", advertised.or(dialled).unwrap_or(caller.local.to_string()))
}
