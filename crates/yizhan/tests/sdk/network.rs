//! A connection that is cut, goes silent or carries garbage.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
    sync::{Notify, watch},
};
use yizhan::{Client, ErrorKind, Message, admin::Sequence};
use yizhan_core::{
    BatchBuilder, MessageId, SessionId,
    operation::{Answer, Call, Manner, Reply, Request, Sending},
};
use yizhan_wire::{FrameReader, FrameWriter, Hello, MAGIC, VERSION};

use crate::broker::{Broker, GROUP, TOPIC, drain, patiently, take};

/// Short enough to sit out, and long enough for the calls that are to succeed on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Stands between a client and its server.
struct Wire {
    url: String,
    /// Bytes that the next connection may carry to the server, and from it, before it is cut.
    allowance: Arc<Mutex<Option<[u64; 2]>>>,
    /// While this is false, every connection is cut.
    up: watch::Sender<bool>,
    /// Makes the open connections carry nothing more, and stay open.
    swallow: Arc<Notify>,
}

impl Wire {
    async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("yizhan://{}", listener.local_addr().unwrap());
        let (allowance, swallow) = Default::default();
        let wire = Self { url, allowance, up: watch::Sender::new(true), swallow };
        let (allowance, up, swallow) =
            (wire.allowance.clone(), wire.up.subscribe(), wire.swallow.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let allowance = allowance.lock().unwrap().take().unwrap_or([u64::MAX; 2]);
                tokio::spawn(carry(client, server, allowance, up.clone(), swallow.clone()));
            }
        });
        wire
    }
}

async fn carry(
    mut client: TcpStream,
    server: SocketAddr,
    allowance: [u64; 2],
    mut up: watch::Receiver<bool>,
    swallow: Arc<Notify>,
) {
    let mut server = TcpStream::connect(server).await.unwrap();
    [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
    let ((from_client, mut to_client), (from_server, mut to_server)) =
        (client.split(), server.split());
    let (mut from_client, mut from_server) =
        (from_client.take(allowance[0]), from_server.take(allowance[1]));
    tokio::select! {
        biased;
        () = up.wait_for(|up| !up).map(drop) => {}
        () = swallow.notified() => std::future::pending().await,
        _ = copy(&mut from_client, &mut to_server) => {}
        _ = copy(&mut from_server, &mut to_client) => {}
    }
}

/// Two sends, a join, two deliveries, two acks and a leave, on a topic and a group of their own.
async fn converse(broker: &Broker, name: String, allowance: [u64; 2]) {
    let wire = Wire::to(broker.address.unwrap()).await;
    *wire.allowance.lock().unwrap() = Some(allowance);
    let mq = match Client::builder().name("c").connect(&wire.url).await {
        Ok(mq) => mq,
        Err(refusal) => return assert!(refusal.is_rejected() && allowance.iter().any(|n| *n < 40)),
    };
    let ids = [mq.send(&name, Message::text("a")).await, mq.send(&name, Message::text("b")).await];
    let receiver = mq.consumer(&name).follow(&name).prefetch(0).receiver().await.unwrap();
    for id in ids {
        let (delivery, acker) = receiver.receive().await.unwrap();
        assert_eq!(
            (Ok(delivery.id()), delivery.attempt(), delivery.is_resend()),
            (id, 1, false),
            "{name}"
        );
        acker.ack().await.unwrap();
    }
    receiver.shutdown(Duration::ZERO).await.unwrap();
    let progress = broker.mq.admin().group(&name).await.unwrap().subscriptions.remove(0);
    assert_eq!((progress.acked, progress.backlog), (2, 0), "{name}");
}

#[tokio::test]
async fn a_connection_cut_at_any_byte_duplicates_nothing_and_costs_no_attempt() {
    let broker = Broker::tcp().await;
    let cuts = (0..700).flat_map(|at| {
        [(format!("out-{at}"), [at, u64::MAX]), (format!("back-{at}"), [u64::MAX, at])]
    });
    patiently(
        stream::iter(cuts).for_each_concurrent(16, |(name, cut)| converse(&broker, name, cut)),
    )
    .await;
}

#[tokio::test]
async fn sends_keep_their_order_and_are_stored_once_through_many_cuts() {
    let broker = Broker::tcp().await;
    let wire = Wire::to(broker.address.unwrap()).await;
    let mut random = fastrand::Rng::with_seed(1);
    *wire.allowance.lock().unwrap() = Some([5000, u64::MAX]);
    let mq = Client::connect(&wire.url).await.unwrap();
    let sends = stream::iter(0..20_000).map(|number| {
        *wire.allowance.lock().unwrap() = Some([random.u64(100..100_000), random.u64(30..200)]);
        mq.send(TOPIC, Message::text(number.to_string()).order_key(number % 7))
    });
    let ids: Vec<_> = patiently(sends.buffered(300).try_collect()).await.unwrap();

    let stored = broker.mq.admin().peek(TOPIC, Sequence(0)).map_ok(|s| s.message.unwrap().id());
    assert!(stored.try_collect::<Vec<_>>().await.unwrap() == ids);
}

#[tokio::test]
async fn a_send_that_times_out_is_unknown_if_it_left_and_rejected_if_it_did_not() {
    let broker = Broker::tcp().await;
    let wire = Wire::to(broker.address.unwrap()).await;
    let mq = Client::builder().timeout(TIMEOUT).connect(&wire.url).await.unwrap();
    wire.up.send_replace(false);
    let left = mq.send(TOPIC, Message::text("in doubt")).await.unwrap_err();
    assert!(!mq.is_connected());
    let stayed = mq.send(TOPIC, Message::text("rejected")).await.unwrap_err();
    assert_eq!((left.kind(), stayed.kind()), (ErrorKind::OutcomeUnknown, ErrorKind::Unavailable));

    wire.up.send_replace(true);
    patiently(async { while mq.send(TOPIC, Message::text("after")).await.is_err() {} }).await;
    assert!(!drain(&broker.receiver().await).await.contains(&"rejected".into()));
}

#[tokio::test]
async fn an_outage_cancels_work_whose_lease_is_in_doubt_and_loses_no_ack() {
    let broker = Broker::tcp().await;
    broker.send(["acked", "cancelled"]).await;
    let wire = Wire::to(broker.address.unwrap()).await;
    let mq = Client::builder().timeout(TIMEOUT).connect(&wire.url).await.unwrap();
    let consumer = mq.consumer(GROUP).follow(TOPIC).prefetch(0).lease(2 * TIMEOUT);
    let receiver = consumer.receiver().await.unwrap();
    let (first, second) = (take(&receiver).await.1, take(&receiver).await.1);

    wire.up.send_replace(false);
    assert_eq!(first.ack().await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    patiently(second.cancelled()).await;
    drop(second);
    assert!(receiver.status().subscribed_since.is_none());

    wire.up.send_replace(true);
    let (again, _acker) = patiently(receiver.receive()).await.unwrap();
    assert_eq!((again.text().unwrap(), again.attempt()), ("cancelled", 2));
    assert_eq!(broker.progress().await.acked, 1);
}

/// Says `bytes` to the server, and returns why it hung up.
async fn refusal_of(broker: &Broker, bytes: &[u8]) -> String {
    let mut stream = TcpStream::connect(broker.address.unwrap()).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    let mut reader = FrameReader::new(stream);
    loop {
        if let Err(refusal) = patiently(reader.read::<Answer>()).await.unwrap().head.result {
            assert!(reader.read::<Answer>().await.is_err(), "the connection stayed open");
            return refusal.to_string();
        }
    }
}

async fn hello(version: u32) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = FrameWriter::new(&mut bytes);
    writer
        .put(&Hello { version, session: SessionId([1; 16]), key: None }, &Default::default())
        .unwrap();
    writer.flush().await.unwrap();
    bytes
}

#[tokio::test]
async fn garbage_ends_its_own_connection_with_a_reason_and_harms_no_other() {
    let broker = Broker::tcp().await;
    broker.send(["before"]).await;
    let good = hello(VERSION).await;
    let cases = [
        (b"*1\r\n$4\r\nPING\r\n".to_vec(), "does not speak"),
        (hello(VERSION + 1).await, "upgrade"),
        ([&MAGIC[..], &[0xFF; 8]].concat(), "16 MiB"),
        ([&good[..], &[0, 0, 0, 1, 1, 0, 0, 0]].concat(), "16 MiB"),
        ([&good[..], &[3, 0, 0, 0, 0, 0, 0, 0], b"???"].concat(), "malformed"),
    ];
    for (bytes, cause) in cases {
        let refusal = refusal_of(&broker, &bytes).await;
        assert!(refusal.contains(cause), "{refusal}");
    }
    broker.send(["after"]).await;
    assert_eq!(drain(&broker.receiver().await).await, ["before", "after"]);
}

#[tokio::test]
async fn a_message_that_was_changed_on_the_way_is_stored_when_it_is_sent_again() {
    let broker = Broker::tcp().await;
    let conversation = async |flip: u8| {
        let mut bytes = Vec::new();
        let mut writer = FrameWriter::new(&mut bytes);
        let hello = Hello { version: VERSION, session: SessionId([1; 16]), key: None };
        writer.put(&hello, &Default::default()).unwrap();
        for (number, body, flip) in [(1, "10", flip), (2, "20", 0)] {
            let mut batch = BatchBuilder::default();
            batch.push(MessageId::from_number(1), &Message::text(body)).unwrap();
            let mut messages = batch.finish().bytes().to_vec();
            *messages.last_mut().unwrap() ^= flip;
            let request = Request::Send(Sending {
                placing: None,
                topic: TOPIC.parse().unwrap(),
                sender: "test".parse().unwrap(),
                manner: Manner::Each,
                then: Vec::new(),
            });
            let call = Call { number, answered_below: 0, request, messages: Default::default() };
            writer.put(&call, &messages.into()).unwrap();
        }
        writer.flush().await.unwrap();
        bytes
    };
    assert!(refusal_of(&broker, &conversation(1).await).await.contains("checksum"));

    let mut stream = TcpStream::connect(broker.address.unwrap()).await.unwrap();
    stream.write_all(&conversation(0).await).await.unwrap();
    let mut reader = FrameReader::new(stream);
    for _ in 0..3 {
        assert_eq!(reader.read::<Answer>().await.unwrap().head.result, Ok(Reply::Done));
    }
    assert_eq!(drain(&broker.receiver().await).await, ["10", "20"]);
}

#[tokio::test]
async fn a_call_past_the_resend_window_ends_the_connection_once_those_before_it_are_answered() {
    let broker = Broker::tcp().await;
    let (reader, writer) = TcpStream::connect(broker.address.unwrap()).await.unwrap().into_split();
    let (mut reader, mut writer) = (FrameReader::new(reader), FrameWriter::new(writer));
    let hello = Hello { version: VERSION, session: SessionId([1; 16]), key: None };
    writer.put(&hello, &Default::default()).unwrap();
    for number in [1, 131_073, 131_074] {
        let (request, messages) = (Request::Settle(Vec::new()), Default::default());
        let call = Call { number, answered_below: 1, request, messages };
        writer.put(&call, &Default::default()).unwrap();
    }
    writer.flush().await.unwrap();
    for number in [0, 1, 131_073] {
        let answer = reader.read::<Answer>().await.unwrap().head;
        assert_eq!((answer.number, answer.result), (number, Ok(Reply::Done)));
    }
    let refusal = reader.read::<Answer>().await.unwrap().head.result.unwrap_err();
    assert!(refusal.message().contains("131,072"), "{refusal}");
}

#[tokio::test]
async fn a_client_with_more_changes_under_way_than_the_broker_remembers_gets_every_answer() {
    let broker = Broker::tcp().await;
    let mq = Client::connect(format!("yizhan://{}", broker.address.unwrap())).await.unwrap();
    let (admin, mut pauses) = (mq.admin(), tokio::task::JoinSet::new());
    for _ in 0..140_000 {
        let admin = admin.clone();
        pauses.spawn(async move { admin.pause("missing").await.unwrap_err().kind() });
    }
    assert!(pauses.join_all().await.iter().all(|kind| *kind == ErrorKind::NotFound));
}

#[tokio::test]
async fn a_connection_that_dies_without_a_sign_is_replaced_before_a_send_fails() {
    let broker = Broker::tcp().await;
    let wire = Wire::to(broker.address.unwrap()).await;
    let mq = Client::builder().timeout(Duration::from_secs(6)).connect(&wire.url).await.unwrap();
    wire.swallow.notify_waiters();
    mq.send(TOPIC, Message::text("a")).await.unwrap();
    assert_eq!(drain(&broker.receiver().await).await, ["a"]);
}

#[tokio::test]
async fn an_ack_that_nobody_awaits_and_that_never_arrives_fails_the_shutdown_and_the_close() {
    let broker = Broker::tcp().await;
    broker.send(["a"]).await;
    let wire = Wire::to(broker.address.unwrap()).await;
    let mq = Client::builder().timeout(TIMEOUT).connect(&wire.url).await.unwrap();
    let receiver = mq.consumer(GROUP).follow(TOPIC).receiver().await.unwrap();
    let (_, acker) = take(&receiver).await;

    wire.up.send_replace(false);
    acker.ack();
    assert_eq!(
        receiver.shutdown(Duration::ZERO).await.unwrap_err().kind(),
        ErrorKind::OutcomeUnknown
    );
    assert_eq!(mq.close().await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
}
