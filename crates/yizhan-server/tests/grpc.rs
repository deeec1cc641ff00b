//! gRPC, call by call. The stock clients have tests of their own, beside the binary.

use std::{fs, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    client::conn::http2::{SendRequest, handshake},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tonic::{body::Body, client::Grpc};
use tonic_prost::ProstCodec;
use yizhan_engine::{
    Engine, Opening,
    disk::{FileDisk, MemoryDisk},
};
use yizhan_server::{Access, Identity, Server};
use yizhan_wire::grpc::*;

#[derive(Clone)]
struct Caller {
    connection: SendRequest<Body>,
    id: &'static str,
    namespace: &'static str,
}

fn named(name: &str) -> Option<Resource> {
    Some(Resource { name: name.into(), ..Resource::default() })
}

fn parcel(topic: &str, body: &'static str) -> Parcel {
    let head = Some(Head { id: body.into(), ..Head::default() });
    Parcel { topic: named(topic), head, body: body.into(), ..Parcel::default() }
}

/// That of a push consumer.
fn poll(seconds: u64, attempt: &str) -> ReceiveMessage {
    ReceiveMessage {
        group: named("g"),
        queue: Some(Queue { topic: named("t"), ..Queue::default() }),
        max: 9,
        is_renewed: true,
        wait: Some(Duration::from_secs(seconds).into()),
        attempt: Some(attempt.into()),
        ..ReceiveMessage::default()
    }
}

impl Caller {
    async fn to_new_server() -> Self {
        let server = Server::bind("127.0.0.1:0", Access::LoopbackOnly).await.unwrap();
        let stream = TcpStream::connect(server.address()).await.unwrap();
        let engine = Engine::open(MemoryDisk::default(), Opening::Server).unwrap();
        tokio::spawn(server.serve(engine, std::future::pending()));
        let (connection, driver) =
            handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
        tokio::spawn(driver);
        Self { connection, id: "first", namespace: "" }
    }

    async fn call<Told: prost::Message + Default + 'static>(
        &self,
        method: &str,
        asked: impl prost::Message + 'static,
    ) -> Vec<Told> {
        let (mut connection, mut request) = (self.connection.clone(), tonic::Request::new(asked));
        request.metadata_mut().insert("x-mq-client-id", self.id.parse().unwrap());
        request.metadata_mut().insert("x-mq-namespace", self.namespace.parse().unwrap());
        let service = tower::service_fn(move |request| connection.send_request(request));
        let mut client = Grpc::with_origin(service, "http://localhost".parse().unwrap());
        let path = format!("{SERVICE}/{method}").parse().unwrap();
        let mut stream = client
            .server_streaming(request, path, ProstCodec::default())
            .await
            .unwrap()
            .into_inner();
        let mut all = Vec::new();
        while let Some(told) = stream.message().await.unwrap() {
            all.push(told);
        }
        all
    }

    async fn status(&self, method: &str, asked: impl prost::Message + 'static) -> Status {
        self.call::<Done>(method, asked).await.remove(0).status.unwrap()
    }

    async fn send(&self, messages: Vec<Parcel>) -> Status {
        let messages =
            messages.iter().map(|own| prost::Message::encode_to_vec(own).into()).collect();
        self.status("SendMessage", SendMessage { messages }).await
    }

    async fn receive(&self, asked: ReceiveMessage) -> Vec<Head> {
        let items = self.call::<Received>("ReceiveMessage", asked).await;
        items.into_iter().filter_map(|item| item.message?.head).collect()
    }

    /// Starts a `Telemetry` stream with some bytes, and leaves it open.
    async fn open_stream(&self, start: Bytes) -> Incoming {
        let frames =
            stream::iter([tonic::Result::<_>::Ok(Frame::data(start))]).chain(stream::pending());
        let request = hyper::Request::post(format!("http://localhost{SERVICE}/Telemetry"))
            .header("x-mq-client-id", self.id)
            .body(Body::new(StreamBody::new(frames)));
        self.connection.clone().send_request(request.unwrap()).await.unwrap().into_body()
    }

    async fn bytes_in_flight(&self) -> usize {
        let request = hyper::Request::get("http://localhost/metrics").body(Body::empty()).unwrap();
        let response = self.connection.clone().send_request(request).await.unwrap();
        let page = response.into_body().collect().await.unwrap().to_bytes();
        let mut lines = str::from_utf8(&page).unwrap().lines();
        lines.find_map(|line| line.strip_prefix("yizhan_in_flight_bytes ")?.parse().ok()).unwrap()
    }

    async fn ids(&self, asked: ReceiveMessage) -> Vec<String> {
        self.receive(asked)
            .await
            .into_iter()
            .map(|head| format!("{}.{}", head.id, head.attempt.unwrap()))
            .collect()
    }
}

#[tokio::test]
async fn a_receive_whose_answer_was_lost_costs_no_attempt_when_it_is_repeated() {
    let caller = Caller::to_new_server().await;
    caller.send(vec![parcel("t", "a"), parcel("t", "b")]).await;
    for _ in 0..2 {
        assert_eq!(caller.ids(poll(9, "same")).await, ["a.1", "b.1"]);
    }
    assert!(caller.ids(poll(0, "next")).await.is_empty());
    // After that it may be one of the messages that the client can't take.
    for suspect in ["a.1", "a.2"] {
        assert_eq!(caller.ids(poll(9, "same")).await, [suspect]);
    }
}

#[tokio::test]
async fn what_a_push_consumer_holds_when_it_terminates_goes_to_another_at_once() {
    let first = Caller::to_new_server().await;
    first.send(vec![parcel("t", "a")]).await;
    first.receive(poll(9, "")).await;
    first.status("NotifyClientTermination", Bare {}).await;
    assert_eq!(Caller { id: "second", ..first }.ids(poll(0, "")).await, ["a.1"]);
}

#[tokio::test]
async fn each_entry_of_an_ack_has_its_own_status() {
    let caller = Caller::to_new_server().await;
    caller.send(vec![parcel("t", "a")]).await;
    let good = caller.receive(poll(9, "")).await.remove(0).receipt.unwrap();
    let entries = [&good, &good, "", "T18446744073709551615"]
        .map(|own| AckEntry { receipt: own.into(), ..AckEntry::default() });
    let acked = caller
        .call::<Acked>(
            "AckMessage",
            AckMessage { entries: entries.into(), ..AckMessage::default() },
        )
        .await
        .remove(0);
    let statuses = acked.entries.into_iter().map(|entry| entry.status).chain([acked.status]);
    assert_eq!(
        Vec::from_iter(statuses.map(|status| status.unwrap().code)),
        [code::OK, code::BAD_RECEIPT, code::BAD_RECEIPT, code::BAD_RECEIPT, code::MIXED]
    );
}

#[tokio::test]
async fn a_namespace_keeps_a_topic_apart() {
    let plain = Caller::to_new_server().await;
    let east = Caller { namespace: "east", ..plain.clone() };
    east.send(vec![parcel("t", "a")]).await;
    assert!(plain.ids(poll(0, "")).await.is_empty());
    assert_eq!(east.ids(poll(0, "")).await, ["a.1"]);
}

#[tokio::test]
async fn what_can_not_be_done_is_refused_with_the_cause_and_stores_nothing() {
    let caller = Caller::to_new_server().await;
    let with = |change: fn(&mut Head)| {
        let mut parcel = parcel("t", "b");
        change(parcel.head.as_mut().unwrap());
        parcel
    };
    for (second, cause) in [
        (parcel("other", "b"), "send them apart"),
        (with(|head| head.priority = Some(1)), "not supported"),
        (with(|head| head.encoding = 2), "decompressed"),
        (with(|head| head.due = Some(Time { seconds: i64::MAX, nanos: -1 })), "10 years"),
        (Parcel { body: vec![0; (4 << 20) + 1].into(), ..parcel("t", "b") }, "4 MiB"),
    ] {
        let Status { code, text } = caller.send(vec![parcel("t", "a"), second]).await;
        assert!(code / 10000 == 4 && text.contains(cause), "{code} {text}");
    }
    assert!(caller.ids(poll(0, "")).await.is_empty());

    let filter = Some(Expression { language: Expression::SQL, text: "a >".into() });
    assert_eq!(
        caller.status("ReceiveMessage", ReceiveMessage { filter, ..poll(0, "") }).await.code,
        code::BAD_FILTER
    );
    assert_eq!(caller.status("PullMessage", Bare {}).await.code, code::NOT_IMPLEMENTED);
    assert_eq!(
        Caller { id: "", ..caller }.status("Heartbeat", Bare {}).await.code,
        code::NO_CLIENT_ID
    );
}

#[test]
fn a_certificate_is_made_once_for_its_owner_alone_and_a_broken_one_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("tls.pem");
    let engine = Engine::open(FileDisk::open(directory.path()).unwrap(), Opening::Server).unwrap();
    let [first, second] =
        [(); 2].map(|()| Identity::of(&engine).map(|_| fs::read(&path).unwrap()).unwrap());
    assert!(first == second);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(&path).unwrap()) & 0o077, 0);
    fs::write(&path, "not a key").unwrap();
    assert!(Identity::of(&engine).unwrap_err().message().contains("tls.pem"));
}

#[tokio::test]
async fn a_client_whose_stream_breaks_still_holds_its_messages() {
    let caller = Caller::to_new_server().await;
    caller.send(vec![parcel("t", "a")]).await;
    caller.receive(poll(9, "same")).await;
    caller.call::<Notice>("Telemetry", Notice::default()).await;
    assert_eq!(caller.ids(poll(0, "same")).await, ["a.1"]);
}

#[tokio::test]
async fn a_notice_that_is_half_sent_counts_against_the_budget() {
    let caller = Caller::to_new_server().await;
    let half = Bytes::from([&[0][..], &(1_u32 << 20).to_be_bytes(), &vec![0; 1 << 19]].concat());
    let _open = caller.open_stream(half).await;
    let counted = async { while caller.bytes_in_flight().await < 1 << 18 {} };
    tokio::time::timeout(Duration::from_secs(30), counted).await.unwrap();
}

#[tokio::test]
async fn a_producer_at_its_limit_of_topics_can_go_on_with_those() {
    let caller = Caller::to_new_server().await;
    let topics = (0..4096).filter_map(|number| named(&format!("t{number}"))).collect();
    let publishing = Some(Publishing { topics, ..Publishing::default() });
    let settings = Some(Settings { publishing, ..Settings::default() });
    let notice = prost::Message::encode_to_vec(&Notice { settings, ..Notice::default() });
    let whole = Bytes::from([&[0][..], &(notice.len() as u32).to_be_bytes(), &notice].concat());
    let mut open = caller.open_stream(whole).await;
    open.frame().await.unwrap().unwrap();

    for (topic, expected) in [("t0", code::OK), ("another", code::TOO_LARGE), ("t1", code::OK)] {
        let mut half = parcel(topic, topic);
        half.head.as_mut().unwrap().kind = kind::TRANSACTION;
        assert_eq!(caller.send(vec![half]).await.code, expected, "{topic}");
    }
}
