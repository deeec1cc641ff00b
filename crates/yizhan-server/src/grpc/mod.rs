//! RocketMQ 5's gRPC service, as the proxy and the one broker behind it.

mod client;
mod notices;
mod receive;
mod routes;
mod send;
mod telemetry;

use std::{any::TypeId, sync::Arc};

use axum::{
    Extension, Router,
    body::Body,
    extract::{Path, Request},
    http::HeaderMap,
    response::{IntoResponse, Response},
    routing::post,
};
use client::Client;
pub(crate) use client::Clients;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use notices::Notices;
use tonic::{Streaming, server::Grpc};
use tonic_prost::ProstCodec;
use tower::service_fn;
use yizhan_core::{Error, ErrorKind, GroupName, TopicName, limits};
use yizhan_wire::{
    grpc::{self, Bare, Done, Received, Resource, SERVICE, SendMessage, Status, code},
    rocketmq::Names,
    signature,
};

use crate::{caller::Caller, http::body};

const LARGEST_SEND: usize = limits::FRAME.max;
const LARGEST_OTHER: usize = 1 << 20;

/// What goes into a response's status.
struct Refusal(Status);

type Result<T> = std::result::Result<T, Refusal>;

/// Who made a call.
#[derive(Clone)]
struct Asker {
    client: Arc<Client>,
    caller: Arc<Caller>,
    names: Names,
    is_go: bool,
}

/// The service. Only a connection of the server's own can call it.
pub(crate) fn routes() -> Router {
    let handle = async |Path(method): Path<String>,
                        Extension(caller): Extension<Arc<Caller>>,
                        request: Request| {
        let asker = Asker::of(&caller, request.headers());
        if method == "Telemetry" || asker.is_err() {
            return dispatch(method, request, asker).await;
        }
        // The decoder would set aside all that a request announces.
        let ((head, body), mut claim) = (request.into_parts(), caller.station.budget.claim());
        match body::read(body, LARGEST_SEND + grpc::PREFIX_BYTES, &mut claim).await {
            Ok(bytes) => dispatch(method, Request::from_parts(head, bytes.into()), asker).await,
            Err(problem) => {
                refuse(Request::from_parts(head, Default::default()), problem.error.into()).await
            }
        }
    };
    Router::new().route(&format!("{SERVICE}/{{method}}"), post(handle))
}

async fn dispatch(method: String, request: Request, asker: Result<Asker>) -> Response {
    let asker = match asker {
        Ok(asker) => asker,
        Err(refusal) => return refuse(request, refusal).await,
    };
    match method.as_str() {
        "SendMessage" => unary(request, asker, Asker::send).await,
        "RecallMessage" => unary(request, asker, Asker::recall).await,
        "EndTransaction" => unary(request, asker, Asker::end_transaction).await,
        "ReceiveMessage" => receive(request, asker).await,
        "AckMessage" => unary(request, asker, Asker::ack).await,
        "ChangeInvisibleDuration" => unary(request, asker, Asker::change_term).await,
        "ForwardMessageToDeadLetterQueue" => unary(request, asker, Asker::give_up).await,
        "QueryRoute" => unary(request, asker, Asker::route).await,
        "QueryAssignment" => unary(request, asker, Asker::assign).await,
        "Heartbeat" => unary(request, asker, async |_, _: Bare| Ok(Done::default())).await,
        "NotifyClientTermination" => unary(request, asker, Asker::terminate).await,
        "Telemetry" => converse(request, asker).await,
        _ => {
            let status =
                Status::new(code::NOT_IMPLEMENTED, format_args!("{method} is not supported"));
            refuse(request, Refusal(status)).await
        }
    }
}

async fn unary<Asked, Told, Work>(
    request: Request,
    asker: Asker,
    method: impl Fn(Asker, Asked) -> Work,
) -> Response
where
    Asked: prost::Message + Default + 'static,
    Told: grpc::Response,
    Work: Future<Output = Result<Told>>,
{
    let call = service_fn(|asked: tonic::Request<Asked>| {
        method(asker.clone(), asked.into_inner()).map(|outcome| {
            let (mut told, status) = match outcome {
                Ok(told) => (told, Status::ok()),
                Err(Refusal(status)) => (Told::default(), status),
            };
            told.status().get_or_insert(status);
            Ok(tonic::Response::new(told))
        })
    });
    codec().unary(call, request).await.into_response()
}

async fn receive(request: Request, asker: Asker) -> Response {
    let call = service_fn(|asked: tonic::Request<_>| {
        asker.clone().receive(asked.into_inner()).map(|outcome| {
            let refusal =
                |Refusal(status)| vec![Received { status: Some(status), ..Received::default() }];
            let items = outcome.unwrap_or_else(refusal);
            let bodies =
                items.iter().flat_map(|item| &item.message).map(|parcel| parcel.body.len());
            let watcher = asker.caller.await_reading(bodies.sum());
            Ok(streamed(stream::iter(items).inspect(move |_| _ = &watcher)))
        })
    });
    codec().server_streaming(call, request).await.into_response()
}

async fn converse(request: Request, asker: Asker) -> Response {
    let (head, body) = request.into_parts();
    let said = Notices::new(body, asker.caller.station.budget.claim());
    let mut told = Some(asker.converse(said));
    let start = service_fn(move |_: tonic::Request<Streaming<Bare>>| {
        std::future::ready(Ok(streamed(stream::iter(told.take()).flatten())))
    });
    codec().streaming(start, Request::from_parts(head, Body::empty())).await.into_response()
}

/// It suits any method, since all that they give has the status as its first field.
async fn refuse(request: Request, Refusal(status): Refusal) -> Response {
    let call = service_fn(|_: tonic::Request<Streaming<Bare>>| {
        std::future::ready(Ok(tonic::Response::new(Done { status: Some(status.clone()) })))
    });
    codec().client_streaming(call, request).await.into_response()
}

fn codec<Told, Asked>() -> Grpc<ProstCodec<Told, Asked>>
where
    Told: prost::Message + 'static,
    Asked: prost::Message + Default + 'static,
{
    let is_send = TypeId::of::<Asked>() == TypeId::of::<SendMessage>();
    Grpc::new(ProstCodec::default()).max_decoding_message_size(if is_send {
        LARGEST_SEND
    } else {
        LARGEST_OTHER
    })
}

fn streamed<T: 'static>(
    items: impl Stream<Item = T> + Send + 'static,
) -> tonic::Response<stream::BoxStream<'static, tonic::Result<T>>> {
    tonic::Response::new(items.map(Ok).boxed())
}

impl Asker {
    fn of(caller: &Arc<Caller>, headers: &HeaderMap) -> Result<Self> {
        let header = |name| {
            String::from_utf8_lossy(headers.get(name).map_or(&[][..], |value| value.as_bytes()))
        };
        // No real client sends either, and a browser can't leave both out.
        if headers.contains_key("origin") || headers.contains_key("sec-fetch-site") {
            return Err(Refusal(Status::new(code::FORBIDDEN, "a web page can't call this")));
        }
        let authorization = header("authorization");
        let part =
            |name: &str| authorization.split([' ', ',']).find_map(|part| part.strip_prefix(name));
        // Go's client adds `//Rocketmq` to the name.
        let name = part("Credential=")
            .and_then(|name| name.split('/').next())
            .filter(|name| !name.is_empty());
        let proves = |secret: &str| {
            let stated = part("Signature=").unwrap_or_default().to_ascii_uppercase();
            signature::is_same(signature::grpc(secret, header("x-mq-date-time").as_bytes()), stated)
        };
        let key = caller
            .identify(name, proves)
            .map_err(|refusal| Refusal(Status::new(code::UNAUTHORISED, refusal)))?;
        Ok(Self {
            client: caller.station.clients.named(
                &caller.station,
                key,
                &header("x-mq-client-id"),
            )?,
            caller: caller.clone(),
            names: Names::within(&header("x-mq-namespace")),
            is_go: header("x-mq-language").starts_with("GO"),
        })
    }

    fn topic(&self, topic: Option<&Resource>) -> Result<TopicName> {
        Ok(self.names.topic(topic.map_or("", |topic| &topic.name))?)
    }

    fn group(&self, group: Option<&Resource>) -> Result<GroupName> {
        Ok(self.names.group(group.map_or("", |group| &group.name))?)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid => code::BAD_REQUEST,
            ErrorKind::LimitExceeded => code::TOO_LARGE,
            ErrorKind::NotFound => code::NOT_FOUND,
            ErrorKind::Decided => code::BAD_TRANSACTION,
            ErrorKind::DiskFull | ErrorKind::QuotaExceeded | ErrorKind::Denied => code::FORBIDDEN,
            ErrorKind::Unavailable => code::BUSY,
            _ => code::INTERNAL,
        };
        Self(Status::new(code, error))
    }
}
