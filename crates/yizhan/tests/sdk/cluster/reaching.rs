//! Access keys, TLS, and using every broker.

use std::collections::BTreeSet;

use yizhan::{Client, ErrorKind, Message};

use super::{setting, stored};
use crate::broker::{Broker, TOPIC, take};

fn url(broker: &Broker) -> String {
    broker.namespace.as_ref().unwrap().url()
}

on_the_cluster!(
    #[topic(Plain)]
    async fn only_the_right_access_key_gets_in(broker: &Broker) {
        let address = url(broker).split_once('@').unwrap().1.to_owned();
        for key in ["", "test-key:hunter2@", "nobody:hunter2@"] {
            let error = Client::connect(format!("rocketmq://{key}{address}")).await.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Denied && !error.message().contains("hunter2"),
                "{error:?}"
            );
        }
        let builder = Client::builder().access_key("test-key", "not-a-secret");
        let mq = builder.connect(format!("rocketmq://{address}")).await.unwrap();
        mq.send(TOPIC, Message::text("a")).await.unwrap();
    }

    #[topic(Plain)]
    async fn tls_needs_a_certificate_that_is_trusted_and_for_that_host(broker: &Broker) {
        let trusting = format!("{}&ca={}/proxy.crt", url(broker), setting("ROCKETMQ_HOME"));
        for url in [url(broker) + "&tls=true", trusting.replace("127.0.0.1", "localhost")] {
            let error = Client::connect(url).await.unwrap_err();
            assert!(
                error.is_rejected() && error.message().contains("invalid peer certificate"),
                "{error}"
            );
        }
        Client::connect(trusting).await.unwrap().send(TOPIC, Message::text("a")).await.unwrap();
        broker.expect(&broker.receiver().await, &["a"]).await;
    }

    #[topic(Plain)]
    async fn a_proxy_that_is_away_is_passed_over_or_named(broker: &Broker) {
        let error = Client::connect(url(broker).replace(":8081", ":1")).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unavailable && error.message().contains("127.0.0.1:1"),
            "{error}"
        );
        let mq = Client::connect(url(broker).replace(":8081", ":1,127.0.0.1:8081")).await.unwrap();
        mq.send(TOPIC, Message::text("a")).await.unwrap();
    }

    #[topic(Spread)]
    async fn both_brokers_are_used_and_each_message_keeps_its_own_id_and_tag(broker: &Broker) {
        let ids = broker
            .send_all((0..400).map(|n| Message::text(n.to_string()).tag(n.to_string())))
            .await;
        let counts = stored(&broker.namespace.as_ref().unwrap().name(TOPIC), 4).await;
        assert!(
            counts[0] + counts[1] == 400 && counts.iter().all(|count| *count > 100),
            "{counts:?}"
        );

        let (receiver, mut seen) = (broker.receiver().await, BTreeSet::new());
        while seen.len() < 400 {
            let (delivery, acker) = take(&receiver).await;
            let number: usize = delivery.text().unwrap().parse().unwrap();
            assert_eq!((delivery.id(), delivery.tag()), (ids[number], delivery.text().ok()));
            assert!(seen.insert(number));
            acker.ack();
        }
    }

    #[topic(Plain)]
    async fn a_broker_that_gets_the_topic_later_is_found(broker: &Broker) {
        let (namespace, receiver) = (broker.namespace.as_ref().unwrap(), broker.receiver().await);
        namespace.make_topic(TOPIC, "MIXED", 2, 1).await;
        while stored(&namespace.name(TOPIC), 1).await[1] == 0 {
            broker.send(["a"]).await;
            broker.expect(&receiver, &["a"]).await;
        }
    }
);
