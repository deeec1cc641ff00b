//! Starting a wiring, and what a custom file can and can't do to a standard one's queues.

use std::{future::pending, time::Duration};

use futures_util::TryStreamExt;
use tokio::sync::mpsc;
use yizhan::{
    Decision, Delivery, ErrorKind, HandlerError, Message, OrderBy, Outcome,
    admin::TopicChange,
    wiring::{Files, Source, Wiring},
};

use crate::broker::{Broker, PATIENCE};

const PRODUCT: &str = r#"<root>
    <region name="fi"><queue name="q" appid="gl"><consumer class="kd.Post"/></queue></region>
    <region name="hr"><queue name="q" appid="pay"><consumer class="kd.Pay"/></queue></region>
</root>"#;

fn product() -> Files {
    Wiring::files().standard([Source::text("product.xml", PRODUCT)])
}

fn extension(toml: &str) -> Wiring {
    Wiring::files().custom([Source::text("extension.toml", toml)]).load().unwrap()
}

async fn ack(delivery: Delivery) -> Result<Outcome, HandlerError> {
    Ok(delivery.ack())
}

async fn topics(broker: &Broker) -> Vec<String> {
    broker.mq.admin().topics().map_ok(|topic| topic.name.to_string()).try_collect().await.unwrap()
}

async fn members(broker: &Broker, group: &str) -> usize {
    broker.mq.admin().group(group).await.unwrap().subscriptions[0].members.len()
}

on_every_backend!(
    #[topic(Several)]
    async fn one_name_in_two_regions_is_two_queues(broker: &Broker) {
        let (report, mut got) = mpsc::unbounded_channel();
        let reporting = |name: &'static str| {
            let report = report.clone();
            move |delivery: Delivery| {
                report.send(format!("{name} got {}", delivery.text().unwrap())).unwrap();
                ack(delivery)
            }
        };
        let wiring = product().load().unwrap().handler("kd.Post", reporting("post"));
        let app = wiring.handler("kd.Pay", reporting("pay")).start(&broker.mq).await.unwrap();
        for (region, expected) in [("hr", "pay got hr"), ("fi", "post got fi")] {
            app.publisher((region, "q")).unwrap().send(Message::text(region)).await.unwrap();
            assert_eq!(got.recv().await.unwrap(), expected);
        }
        assert!(app.publisher("q").unwrap_err().message().contains("name its region too"));
        let typo = app.publisher(("fj", "q")).unwrap_err();
        assert!(typo.message().ends_with("the nearest is q of region fi"), "{typo}");
        app.shutdown(PATIENCE).await.unwrap();
    }

    #[needs(Administration)]
    async fn a_missing_handler_fails_the_start_before_anything_is_made(broker: &Broker) {
        let wiring = product().load().unwrap().handler("kd.Posts", ack).handler("other", ack);
        let error = wiring.elsewhere("kd.Pay").start(&broker.mq).await.unwrap_err();
        let expected = "product.xml (built in):2: no handler is registered as kd.Post, and the \
                        nearest is kd.Posts;";
        assert!(error.message().starts_with(expected), "{error}");
        assert_eq!((error.message().lines().count(), topics(broker).await.len()), (1, 0));
    }

    #[needs(Administration)]
    async fn a_node_can_send_only_or_run_only_some_applications(broker: &Broker) {
        let sender = product().send_only().load().unwrap().start(&broker.mq).await.unwrap();
        assert_eq!((sender.listeners().len(), members(broker, "fi.q").await), (0, 0));

        let payroll = product().only_appids(["pay"]).load().unwrap().handler("kd.Pay", ack);
        let _payroll = payroll.start(&broker.mq).await.unwrap();
        assert_eq!((members(broker, "fi.q").await, members(broker, "hr.q").await), (0, 1));
    }

    #[needs(Creation)]
    async fn a_developer_tag_gives_private_topics_and_groups(broker: &Broker) {
        let private = product().developer_tag("dev1").send_only().load().unwrap();
        let app = private.start(&broker.mq).await.unwrap();
        assert_eq!(app.publisher(("fi", "q")).unwrap().topic(), "dev1%fi.q");
        assert_eq!(topics(broker).await, ["dev1%fi.q", "dev1%hr.q"]);
        assert_eq!(members(broker, "dev1%hr.q").await, 0);
    }

    #[needs(StandardQueues)]
    async fn a_custom_file_takes_nothing_of_a_standard_queue_by_any_route(broker: &Broker) {
        assert_eq!(product().load().unwrap().apply(&broker.mq).await.unwrap(), [None, None]);
        let admin = broker.mq.admin();
        let before = (admin.topic("fi.q").await, admin.group("fi.q").await);
        for attempt in [
            "name = 'q'\nregion = 'fi'\n[[queue.consumer]]\nhandler = 'h'",
            "topic = 'fi.q'\n[[queue.consumer]]\nhandler = 'h'\ngroup = 'own'",
            "topic = 'fi.q'\n[[queue.consumer]]\nhandler = 'h'\ngroup = 'own'\nbroadcast = true",
            "topic = 'own'\n[[queue.consumer]]\nhandler = 'h'\ngroup = 'fi.q'\nmax_retries = 0",
            "topic = 'fi.q'\nmax_age = '1s'",
        ] {
            let file = format!("[[queue]]\n{attempt}");
            let app = extension(&file).handler("h", ack).start(&broker.mq).await.unwrap();
            assert_eq!((app.listeners().len(), app.refused().len()), (0, 1), "{attempt}");
            assert!(extension(&file).apply(&broker.mq).await.unwrap()[0].is_some());
        }
        assert_eq!((admin.topic("fi.q").await, admin.group("fi.q").await), before);
        assert_eq!(topics(broker).await, ["fi.q", "hr.q"]);
        assert_eq!(admin.group("own").await.unwrap_err().kind(), ErrorKind::NotFound);

        // It can send to one, and an operator can give one up.
        let sender = extension("[[queue]]\ntopic = 'fi.q'").start(&broker.mq).await.unwrap();
        assert_eq!(sender.refused(), []);
        let given_up = TopicChange { standard: Some(false), ..Default::default() };
        admin.set_topic("fi.q", given_up).await.unwrap();
        let taking = extension("[[queue]]\ntopic = 'fi.q'\nquota = '1GB'");
        assert_eq!(taking.apply(&broker.mq).await.unwrap(), [None]);
    }

    #[needs(StandardQueues)]
    async fn a_custom_file_cannot_change_a_standard_queues_broadcast_group(broker: &Broker) {
        let file = |name| {
            format!(
                "[[queue]]\nname = '{name}'\n[[queue.consumer]]\nhandler = 'h'\ngroup = 'cache'\n"
            )
        };
        let early = extension(&file("mine")).handler("h", ack).start(&broker.mq).await.unwrap();
        let standard = Source::text("s.toml", &(file("prices") + "broadcast = true"));
        Wiring::files().standard([standard]).load().unwrap().apply(&broker.mq).await.unwrap();

        assert_eq!(early.listeners()[0].stopped().await.kind(), ErrorKind::StandardQueue);
        let throttling = extension(&(file("mine") + "rate = 1"));
        assert!(throttling.apply(&broker.mq).await.unwrap()[0].is_some());
        assert_eq!(broker.mq.admin().group("cache").await.unwrap().settings.rate, None);
    }

    #[needs(StandardQueues)]
    async fn an_extension_that_started_first_is_stopped_when_the_product_starts(broker: &Broker) {
        let file = "[[queue]]\ntopic = 'fi.q'\n[[queue.consumer]]\nhandler = 'h'\ntags = 'mine'";
        let squatter = extension(file).handler("h", |_| pending()).start(&broker.mq).await.unwrap();
        broker.mq.send("fi.q", Message::text("held").tag("mine")).await.unwrap();
        let admin = broker.mq.admin();
        while admin.group("fi.q").await.unwrap().subscriptions[0].leased == 0 {}

        let wiring = product().load().unwrap().handler("kd.Post", ack).elsewhere("kd.Pay");
        let _product = wiring.start(&broker.mq).await.unwrap();
        broker.mq.send("fi.q", Message::text("not of its tag")).await.unwrap();
        assert_eq!(squatter.listeners()[0].stopped().await.kind(), ErrorKind::StandardQueue);
        while admin.group("fi.q").await.unwrap().subscriptions[0].acked < 2 {}
    }

    #[needs(Administration)]
    async fn the_producer_id_is_the_sender_and_the_group_that_check_back_goes_to(broker: &Broker) {
        let wiring = extension("[[queue]]\nname = 'q'\nproducer = 'PID_shop'");
        let publisher = wiring.publisher(&broker.mq, "q").unwrap();
        let sends = (
            publisher.send(Message::text("a").key("k")),
            broker.mq.send("q", Message::text("b").key("k")),
        );
        tokio::try_join!(biased; sends.0, sends.1).unwrap();
        let stories = broker.mq.explain("k").await.unwrap();
        let by_shop = stories.iter().map(|told| told.story.sender == "PID_shop".parse().ok());
        assert_eq!(Vec::from_iter(by_shop), [true, false]);

        let producer = publisher.producer().start(|_| async { Ok(Decision::Unknown) }).unwrap();
        let _half = producer.prepare(&publisher, Message::text("c")).await.unwrap();
        let undecided: Vec<_> = broker.mq.admin().undecided().try_collect().await.unwrap();
        assert_eq!(undecided[0].producers.as_ref().unwrap().as_str(), "PID_shop");
    }

    #[needs(GroupSettings)]
    async fn applying_sets_what_is_stated_and_leaves_the_rest(broker: &Broker) {
        let file = |tags: &str| {
            extension(&format!(
                "[[queue]]\nname = 'q'\nquota = '1MiB'\nsequential = true\n[[queue.consumer]]\n\
                 handler = 'h'\nretry = ['1s', '5s']\ntags = '{tags}'"
            ))
        };
        let admin = broker.mq.admin();
        file("A").apply(&broker.mq).await.unwrap();
        admin
            .set_group("q", yizhan::admin::GroupChange { rate: Some(5), ..Default::default() })
            .await
            .unwrap();
        file("B").apply(&broker.mq).await.unwrap();

        let group = admin.group("q").await.unwrap();
        assert_eq!(group.settings.retry.ladder.waits(), [1, 5].map(Duration::from_secs));
        assert_eq!(
            (group.settings.order, group.settings.rate.unwrap().get()),
            (OrderBy::Sequential, 5)
        );
        assert_eq!(group.subscriptions[0].filter.as_str(), "B");
        assert_eq!(admin.topic("q").await.unwrap().retention.quota, Some(1 << 20));
    }
);
