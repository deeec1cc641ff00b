//! Groups, members and filters.

use std::{collections::BTreeSet, time::Duration};

use futures_util::TryStreamExt;
use yizhan::{Message, RewindTo};

use crate::broker::{Broker, GROUP, TOPIC, drain, take};

on_every_backend!(
    async fn each_group_gets_every_message_and_a_new_one_starts_at_the_oldest(broker: &Broker) {
        broker.send(["a", "b"]).await;
        broker.expect(&broker.receiver().await, &["a", "b"]).await;
        broker.send(["c"]).await;

        let audit = broker.mq.consumer("audit").follow(TOPIC).receiver().await.unwrap();
        broker.expect(&audit, &["a", "b", "c"]).await;
        broker.expect(&broker.receiver().await, &["c"]).await;
    }

    async fn members_of_a_group_share_its_messages(broker: &Broker) {
        broker.send_numbers(200).await;
        let (one, other) = (broker.receiver().await, broker.receiver().await);
        let (mut ones, mut others) = (Vec::new(), Vec::new());
        while ones.len() + others.len() < 200 {
            let drained = tokio::join!(drain(&one), drain(&other));
            ones.extend(drained.0);
            others.extend(drained.1);
        }

        assert!(!ones.is_empty() && !others.is_empty());
        assert_eq!(ones.len() + others.len(), 200);
        assert_eq!(BTreeSet::from_iter(ones.iter().chain(&others)).len(), 200);
    }

    async fn a_filter_matches_whole_tags_and_the_backlog_counts_only_matches(broker: &Broker) {
        let tags = ["TagA", "taga", "TagAB", "", "TagB", "Tag*", "已付款"];
        broker
            .mq
            .send_batch(TOPIC, tags.map(|tag| Message::text(format!("<{tag}>")).tag(tag)))
            .await
            .unwrap();

        let consumer = broker.mq.consumer(GROUP).subscribe(TOPIC, " TagA || TagB||已付款");
        let receiver = consumer.prefetch(0).receiver().await.unwrap();
        broker.reports(|progress| progress.backlog, 3).await;
        broker.expect(&receiver, &["<TagA>", "<TagB>", "<已付款>"]).await;
        broker.reports(|progress| progress.backlog, 0).await;
    }

    #[needs(ExactTiming)]
    async fn one_match_behind_many_others_is_found_by_a_poll_that_does_not_wait(broker: &Broker) {
        broker.send_numbers(150_000).await;
        broker.mq.send(TOPIC, Message::text("needle").tag("rare")).await.unwrap();

        let receiver = broker.mq.consumer(GROUP).subscribe(TOPIC, "rare").receiver().await.unwrap();
        assert_eq!(broker.progress().await.backlog, 1);
        assert_eq!(drain(&receiver).await, ["needle"]);
    }

    #[needs(GroupSettings)]
    async fn a_member_with_another_filter_gets_nothing_until_the_old_members_have_gone(
        broker: &Broker,
    ) {
        let join =
            |filter| broker.mq.consumer(GROUP).subscribe(TOPIC, filter).prefetch(0).receiver();
        let (old, new) = (join("A").await.unwrap(), join("B").await.unwrap());
        broker
            .mq
            .send_batch(TOPIC, ["B", "A"].map(|tag| Message::text(tag).tag(tag)))
            .await
            .unwrap();

        let conflict = new.status().conflicts.remove(0);
        assert_eq!([conflict.group_filter.as_str(), conflict.member_filter.as_str()], ["A", "B"]);
        assert!(drain(&new).await.is_empty());
        assert_eq!(drain(&old).await, ["A"]);

        old.shutdown(Duration::ZERO).await.unwrap();
        broker.clock.advance(Duration::from_secs(30));
        assert_eq!(drain(&new).await, ["B"]);
    }

    async fn a_sql_filter_reads_properties_and_its_backlog_is_an_upper_bound_until_then(
        broker: &Broker,
    ) {
        let message = |n: u32| {
            Message::text(n.to_string())
                .tag(["A", "B"][n as usize % 2])
                .property("n", n.to_string())
        };
        broker.send_all((0..5000).map(message).chain([Message::text("bare").tag("A")])).await;

        let consumer = broker
            .mq
            .consumer(GROUP)
            .subscribe_sql(TOPIC, "TAGS = 'A' AND NOT (n BETWEEN 3 AND 4995)");
        let receiver = consumer.prefetch(0).receiver().await.unwrap();
        broker.reports(|p| (p.backlog, p.backlog_is_at_most), (5001, true)).await;
        broker.expect(&receiver, &["0", "2", "4996", "4998"]).await;
        broker.reports(|p| (p.backlog, p.backlog_is_at_most), (0, false)).await;

        let (received, _) =
            tokio::join!(biased; receiver.receive(), broker.send_all([5001, 5002].map(message)));
        assert_eq!(received.unwrap().0.body(), b"5002");
    }

    #[needs(StartPosition)]
    async fn a_new_group_can_start_at_the_end_or_at_a_time_and_an_old_one_keeps_its_place(
        broker: &Broker,
    ) {
        broker.send_numbers(3000).await;
        broker.clock.advance(Duration::from_secs(1));
        let then = broker.clock.now();
        broker.send(["later"]).await;

        let start =
            |group, place| broker.mq.consumer(group).follow(TOPIC).start_at(place).receiver();
        let (at_time, at_end) = (
            start("a", RewindTo::Time(then)).await.unwrap(),
            start("b", RewindTo::End).await.unwrap(),
        );
        broker.send(["last"]).await;
        assert_eq!(drain(&at_time).await, ["later", "last"]);
        drop(at_end);
        assert_eq!(drain(&start("b", RewindTo::Start).await.unwrap()).await, ["last"]);
    }

    #[needs(Broadcast)]
    async fn each_broadcast_consumer_gets_every_new_message_under_the_groups_settings(
        broker: &Broker,
    ) {
        broker.send(["old"]).await;
        let join = || broker.consumer().retry([Duration::from_secs(1)]).broadcast().receiver();
        let (one, other) = (join().await.unwrap(), join().await.unwrap());
        broker.send(["a", "b"]).await;

        take(&one).await.1.retry("later").await.unwrap();
        assert_eq!(drain(&other).await, ["a", "b"]);
        broker.clock.advance(Duration::from_secs(1));
        assert_eq!(
            BTreeSet::from_iter(drain(&one).await),
            BTreeSet::from(["a", "b"].map(String::from))
        );
        assert!(drain(&other).await.is_empty());

        for receiver in [one, other] {
            receiver.shutdown(Duration::ZERO).await.unwrap();
        }
        let left = broker
            .mq
            .admin()
            .groups()
            .map_ok(|group| (group.name.to_string(), group.subscriptions.len()));
        assert_eq!(left.try_collect::<Vec<_>>().await.unwrap(), [(GROUP.to_owned(), 0)]);
    }

    #[needs(RateLimit)]
    async fn a_rate_limit_is_shared_by_the_members_and_turns_a_peak_into_a_steady_flow(
        broker: &Broker,
    ) {
        broker.send_numbers(1000).await;
        let (one, other) =
            (broker.consumer().rate(500).receiver().await.unwrap(), broker.receiver().await);
        // Time that went unused is not saved up.
        broker.clock.advance(Duration::from_secs(10));
        for _ in 0..20 {
            assert_eq!(drain(&one).await.len() + drain(&other).await.len(), 5);
            broker.clock.advance(Duration::from_millis(10));
        }
        drain(&one).await;
        let (received, _) = tokio::join!(biased; one.receive(), async {
            broker.progress().await;
            broker.clock.advance(Duration::from_millis(10));
        });
        assert_eq!(received.unwrap().0.body(), b"105");
    }

    #[needs(ExactTiming)]
    async fn a_busy_topic_does_not_starve_a_members_other_one(broker: &Broker) {
        broker.send_numbers(100).await;
        broker.mq.send("refunds", Message::text("refund")).await.unwrap();

        let receiver = broker.consumer().subscribe("refunds", "*").receiver().await.unwrap();
        let first_two = [take(&receiver).await, take(&receiver).await];
        assert!(first_two.iter().any(|(delivery, _)| delivery.topic() == "refunds"));
    }

    async fn a_mistake_in_a_consumer_is_reported_when_it_starts(broker: &Broker) {
        let cases = [
            (broker.mq.consumer(GROUP), "no subscription"),
            (broker.mq.consumer("a/b").follow(TOPIC), "'/'"),
            (broker.mq.consumer(GROUP).subscribe(TOPIC, "A||*"), "mixes"),
            (broker.mq.consumer(GROUP).subscribe(TOPIC, "t".repeat(8193)), "8 KiB"),
            (broker.mq.consumer(GROUP).subscribe_sql(TOPIC, "a = 1 b"), "at character 7"),
            (broker.consumer().subscribe(TOPIC, "A"), "twice"),
            (broker.consumer().retry([]), "empty"),
            (broker.consumer().retry([Duration::MAX]), "10 years"),
            (broker.consumer().lease(Duration::ZERO), "too short"),
        ];
        for (consumer, cause) in cases {
            let error = consumer.receiver().await.unwrap_err();
            assert!(error.is_rejected() && error.message().contains(cause), "{error}");
        }
        assert!(broker.mq.admin().group(GROUP).await.is_err());
    }
);
