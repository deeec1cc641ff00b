//! A program that embeds the engine, and shows the console among its own pages. Its first order becomes
//! a dead letter, which is handled once you redrive it there.
//!
//! `cargo run --example mounted_console`, on the address in `LISTEN` or else on `127.0.0.1:3000`.

use std::{env, net::SocketAddr};

use axum::{Router, routing::get};
use yizhan::{Client, Delivery, HandlerError, Message, Outcome};
use yizhan_server::Access;

#[tokio::main]
async fn main() -> Result<(), HandlerError> {
    let mq = Client::connect("memory:").await?;
    let reserve = |order: Delivery| async move {
        if order.attempt() == 1 {
            return Ok(Outcome::DeadLetter("the warehouse does not know sku-7".into()));
        }
        println!("reserved {}", order.text()?);
        Ok(Outcome::Ack)
    };
    let _stock = mq.consumer("stock").follow("orders").start(reserve).await?;
    mq.send("orders", Message::text("2 of sku-7").key(123)).await?;

    let pages = Router::new()
        .route("/", get("The shop"))
        .nest("/ops/queue", yizhan_server::router(mq.engine()?, Access::LoopbackOnly)?);
    let listener =
        tokio::net::TcpListener::bind(env::var("LISTEN").unwrap_or("127.0.0.1:3000".into()))
            .await?;
    println!("the console is at http://{}/ops/queue", listener.local_addr()?);
    tokio::select! {
        served = axum::serve(listener, pages.into_make_service_with_connect_info::<SocketAddr>()) => Ok(served?),
        failure = mq.failed() => Err(failure.into()),
    }
}
