//! What a program that embeds the engine needs to run it: serving, health, restarts and traces.

use std::time::Duration;

use axum::{body::Body, extract::ConnectInfo, http::Request};
use futures_util::FutureExt;
use tower::ServiceExt;
use yizhan::{
    Client, Delivery, Message, Outcome,
    admin::TopicChange,
    wiring::{Source, Wiring},
};
use yizhan_server::Access;

#[tokio::test]
async fn an_open_engine_is_served_until_the_handle_is_dropped() {
    let mq = Client::connect("memory:").await.unwrap();
    let serving = yizhan_server::serve(mq.engine().unwrap(), "127.0.0.1:0").await.unwrap();
    let remote = Client::connect(format!("yizhan://{}", serving.address())).await.unwrap();
    remote.send("t", Message::text("a")).await.unwrap();
    assert!(remote.health().await.is_ok() && remote.engine().is_err());

    let secured = Client::connect(format!("yizhan://{}?tls=true", serving.address())).await;
    assert!(secured.is_err_and(|error| error.message().contains("certificate")));

    drop(serving);
    while remote.health().await.is_ok() {
        tokio::task::yield_now().await;
    }
    assert_eq!((mq.admin().topic("t").await.unwrap().messages, mq.health().await), (1, Ok(())));
    assert!(yizhan_server::serve(mq.engine().unwrap(), "0.0.0.0:0").await.is_err());
}

#[tokio::test]
async fn a_mounted_router_with_no_keys_is_only_for_loopback_and_fails_its_health_with_the_engine() {
    let mq = Client::connect("memory:").await.unwrap();
    let router = yizhan_server::router(mq.engine().unwrap(), Access::LoopbackOnly).unwrap();
    let status = async |path: &str, peer: Option<&str>| {
        let peer = peer.map(|peer| ConnectInfo(peer.parse::<std::net::SocketAddr>().unwrap()));
        let request =
            peer.into_iter().fold(Request::get(path), |request, peer| request.extension(peer));
        router
            .clone()
            .oneshot(request.body(Body::empty()).unwrap())
            .await
            .unwrap()
            .status()
            .as_u16()
    };
    for (peer, expected) in [(Some("127.0.0.1:1"), 200), (Some("192.0.2.1:1"), 401), (None, 401)] {
        assert_eq!(status("/v1/topics", peer).await, expected);
    }
    assert_eq!(status("/healthz", None).await, 200);
    mq.engine().unwrap().close().await.unwrap();
    assert_eq!(status("/healthz", None).await, 503);
    assert!(mq.failed().await.message().contains("engine") && mq.health().await.is_err());
}

#[tokio::test]
async fn a_client_has_failed_when_a_consumer_dies_and_not_when_one_is_shut_down() {
    let mq = Client::connect("memory:").await.unwrap();
    mq.consumer("g").follow("t").receiver().await.unwrap().shutdown(Duration::ZERO).await.unwrap();
    assert!(mq.consumer("g").receiver().await.is_err() && mq.failed().now_or_never().is_none());

    let file = Source::text("w.toml", "[[queue]]\nname = 't'\n[[queue.consumer]]\nhandler = 'h'");
    let _app = Wiring::files()
        .custom([file])
        .load()
        .unwrap()
        .handler("h", |_| async { Ok(Outcome::Ack) })
        .start(&mq)
        .await
        .unwrap();
    mq.admin()
        .set_topic("t", TopicChange { standard: Some(true), ..TopicChange::default() })
        .await
        .unwrap();
    assert_eq!(mq.failed().await.kind(), yizhan::ErrorKind::StandardQueue);
}

#[tokio::test]
async fn a_directory_can_be_waited_for() {
    let directory = tempfile::tempdir().unwrap();
    let url = format!("file:{}", directory.path().display());
    let old = Client::connect(&url).await.unwrap();
    let new = tokio::spawn(Client::connect(format!("{url}?wait=10m")));
    // It takes this as long to give up as it would the other.
    assert_eq!(Client::connect(&url).await.unwrap_err().kind(), yizhan::ErrorKind::InUse);
    old.send("t", Message::text("a")).await.unwrap();
    old.close().await.unwrap();
    assert_eq!(new.await.unwrap().unwrap().admin().topic("t").await.unwrap().messages, 1);
}

#[tokio::test]
async fn what_a_handler_sends_carries_its_messages_trace() {
    let mq = Client::connect("memory:").await.unwrap();
    let own = mq.clone();
    let pass_on = move |delivery: Delivery| {
        let (mq, message) = (own.clone(), Message::new(delivery.shared_body()));
        async move {
            mq.send("next", message.clone()).await?;
            mq.send_batch("next", [message.property("traceparent", "its own")]).await?;
            Ok(Outcome::Ack)
        }
    };
    let _first = mq.consumer("g").follow("first").single_threaded().start(pass_on).await.unwrap();
    let parent = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";
    mq.send_batch(
        "first",
        [Message::text("a").property("traceparent", parent), Message::text("b")],
    )
    .await
    .unwrap();
    let next = mq.consumer("h").follow("next").receiver().await.unwrap();
    for expected in [Some(parent), Some("its own"), None, Some("its own")] {
        let (delivery, acker) = next.receive().await.unwrap();
        assert_eq!(delivery.property("traceparent"), expected);
        acker.ack();
    }
}

#[tokio::test]
async fn a_refused_backup_leaves_its_directory_fit_for_another() {
    let folder = tempfile::tempdir().unwrap();
    let [data, first, second] = ["data", "first", "second"].map(|name| folder.path().join(name));
    let closed = Client::connect("memory:").await.unwrap();
    closed.close().await.unwrap();
    assert!(closed.admin().backup(&first, drop).await.is_err());

    let mq = Client::connect(format!("file:{}", data.display())).await.unwrap();
    mq.send("t", Message::text("a")).await.unwrap();
    let admin = mq.admin();
    let (taken, refused) = tokio::join!(admin.backup(&first, drop), admin.backup(&second, drop));
    taken.unwrap();
    assert_eq!(refused.unwrap_err().kind(), yizhan::ErrorKind::InUse);
    admin.backup(&second, drop).await.unwrap();
    mq.close().await.unwrap();
}
