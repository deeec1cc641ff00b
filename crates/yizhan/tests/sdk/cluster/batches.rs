//! Sends that share a request, with `batches=true`.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use yizhan::{Client, Message};

use crate::broker::{Broker, TOPIC, take};

async fn batching(broker: &Broker) -> Client {
    Client::connect(broker.namespace.as_ref().unwrap().url() + "&batches=true").await.unwrap()
}

fn numbered(number: usize) -> Message {
    let text = number.to_string();
    Message::text(&text).tag(&text).key(&text).property("number", text)
}

on_the_cluster!(
    #[topic(Spread)]
    async fn each_message_of_a_batch_stays_itself_and_one_that_is_refused_fails_alone(
        broker: &Broker,
    ) {
        let mq = batching(broker).await;
        // Only the proxy refuses an empty body.
        let messages = (0..200).map(|n| if n == 70 { Message::text("") } else { numbered(n) });
        let sent = join_all(messages.map(|message| mq.send(TOPIC, message))).await;
        assert!(sent[70].as_ref().unwrap_err().is_rejected());
        let mut awaited = BTreeMap::from_iter(
            (0..200).filter(|n| *n != 70).map(|n| (n.to_string(), sent[n].clone().unwrap())),
        );

        let receiver = broker.receiver().await;
        while !awaited.is_empty() {
            let (delivery, acker) = take(&receiver).await;
            let text = delivery.text().unwrap();
            assert_eq!(awaited.remove(text), Some(delivery.id()));
            assert_eq!((delivery.tag(), delivery.property("number")), (Some(text), Some(text)));
            assert!(delivery.keys().eq([text]));
            acker.ack();
        }
    }

    #[topic(Fifo)]
    async fn an_order_key_keeps_its_order_beside_batches(broker: &Broker) {
        let (mq, receiver) = (batching(broker).await, broker.receiver().await);
        let sends = (0..40).map(|n| mq.send(TOPIC, numbered(n).order_key("sku-7")));
        assert!(join_all(sends).await.iter().all(Result::is_ok));
        for number in 0..40 {
            let (delivery, acker) = take(&receiver).await;
            assert_eq!(delivery.text().unwrap(), number.to_string());
            acker.ack();
        }
    }
);
