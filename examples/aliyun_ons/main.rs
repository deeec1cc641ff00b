//! A Spring Boot program for Aliyun ONS: two queues from `application.yml`, each with a producer and
//! a consumer, tags, and the retry ladder.
//!
//! `cargo run --example aliyun_ons`, on the broker in `YIZHAN_URL` or else in memory. It ends after the
//! first retry, which takes 10 s. Its test runs on the test kit, where the hours of the rest pass at once.

use std::{env, time::Duration};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use yizhan::{
    Client, Delivery, HandlerError, Message, Outcome,
    handler::{Json, json},
    wiring::{App, Source, Wiring},
};

#[derive(serde::Serialize, serde::Deserialize)]
struct Reservation {
    sku: String,
    count: u32,
}

/// Starts the consumers, sends them something, and gives what they say.
async fn open_shop(mq: &Client) -> Result<(App, UnboundedReceiver<String>), HandlerError> {
    let (say, said) = unbounded_channel();
    let say_too = say.clone();
    let log = move |entry: Delivery| {
        let said = entry.text().map(|text| say_too.send(format!("logged: {text}")));
        async { said?.map(|()| Outcome::Ack).map_err(Into::into) }
    };
    let reserve = move |Json { body, delivery }: Json<Reservation>| {
        let (say, Reservation { sku, count }) = (say.clone(), body);
        async move {
            match count {
                11.. => return Err(format!("too few of {sku}").into()), // an exception
                _ if delivery.attempt() == 1 => return Ok(Outcome::Retry), // ReconsumeLater
                _ => say.send(format!("reserved {count} of {sku}"))?,
            }
            Ok(Outcome::Ack) // CommitMessage
        }
    };
    let app = Wiring::files()
        .standard([Source::text("application.yml", include_str!("application.yml"))])
        .load()?
        .handler("log", log)
        .handler("stock", json(reserve))
        .start(mq)
        .await?;

    let (log, stock) = (app.publisher("log")?, app.publisher("stock")?);
    log.send(Message::text("a visit").tag("TagA")).await?;
    log.send(Message::text("a click").tag("TagC")).await?;
    stock.send(Message::json(&Reservation { sku: "sku-7".into(), count: 2 })?.key("sku-7")).await?;
    stock.send_json(&Reservation { sku: "sku-8".into(), count: 500 }).await?;
    stock.send(Message::text(r#"{"sku": "sku-9"}"#)).await?;
    Ok((app, said))
}

#[tokio::main]
async fn main() -> Result<(), HandlerError> {
    let mq = Client::connect(env::var("YIZHAN_URL").unwrap_or("memory:".into())).await?;
    let (app, mut said) = open_shop(&mq).await?;
    for _ in 0..2 {
        println!("{}", said.recv().await.unwrap_or_default());
    }
    app.shutdown(Duration::from_secs(30)).await?;
    Ok(mq.close().await?)
}

#[tokio::test]
async fn tags_filter_and_failures_climb_the_ladder_that_the_file_sets() -> Result<(), HandlerError>
{
    let kit = yizhan::testing::TestKit::new().await?;
    let (_app, mut said) = open_shop(&kit.client()).await?;
    kit.advance(Duration::from_secs(24 * 3600)).await;
    let mut story = Vec::from_iter(std::iter::from_fn(|| said.try_recv().ok()));

    let sender = kit.client().explain("sku-7").await?.remove(0).story.sender;
    story.push(format!("sku-7 was sent by {}", sender.ok_or("nobody")?));
    for letter in kit.dead_letters("CID_shop-stock").await? {
        let (attempts, reason) = (letter.failures.len(), &letter.failures[0].reason);
        story.push(format!("dead after attempt {attempts}: {reason}"));
    }
    let expected = [
        "logged: a visit",
        "reserved 2 of sku-7",
        "sku-7 was sent by PID_shop-stock",
        "dead after attempt 21: too few of sku-8",
        "dead after attempt 1: the body is not the expected JSON: missing field `count` at line 1 column 16",
    ];
    assert_eq!(story, expected);
    Ok(())
}
