//! Our own file.

use std::time::Duration;

use yizhan::{OnDead, OrderBy, admin::TopicChange};

use super::{clean, files, only_problem, outline};

#[test]
fn it_states_ladders_batching_ordering_and_quotas() {
    let text = r#"
        url = "mq.internal:9876"

        [[queue]]
        name = "orders"
        queues = 16
        quota = "2GiB"
        max_size = 1_000_000
        max_age = "30d"
        dedup_window = "1h"

        [[queue.consumer]]
        group = "billing"
        handler = "bill"
        tags = ["paid", "refunded"]
        retry = ["1s", "5m"]
        max_retries = 20
        order = "queue"
        on_dead = "skip"
        batch_size = 100
        batch_wait = "200ms"

        [[queue.consumer]]
        group = "mail"
        command = "sendmail"
        sql = "amount > 100"
    "#;
    let report = clean(&files("w.toml", text));
    assert_eq!(outline(&report), ["orders is orders, billing by handler bill, mail by a command"]);
    assert_eq!(report.broker.url.as_deref(), Some("yizhan://mq.internal:9876"));
    let [max_age, dedup_window] = [30 * 86_400, 3600].map(Duration::from_secs).map(Some);
    let (queues, quota, max_bytes) = (Some(16), Some(2 << 30), Some(1_000_000));
    let settings = TopicChange { queues, dedup_window, max_age, max_bytes, quota, standard: None };
    assert_eq!(report.queues[0].settings, settings);
    let [billing, mail] = &report.queues[0].consumers[..] else { panic!() };
    let group = &billing.settings;
    assert_eq!(group.ladder.as_ref().unwrap().waits(), [1, 300].map(Duration::from_secs));
    assert_eq!(
        (group.max_retries, group.order, group.on_dead),
        (Some(20), Some(OrderBy::Queue), Some(OnDead::Skip))
    );
    assert_eq!(
        (billing.batch_size, billing.batch_wait),
        (Some(100), Some(Duration::from_millis(200)))
    );
    let filters = [billing, mail].map(|consumer| consumer.filter.as_ref().unwrap().to_string());
    assert_eq!(filters, ["paid||refunded", "SQL: amount > 100"]);
}

#[test]
fn each_mistake_is_named_with_its_line() {
    const START: &str = "[[queue]]\nname = 'q'\n[[queue.consumer]]\nhandler = 'h'\nrate = 1\n";
    for (rest, problem) in [
        ("retry = [10]", "6: error: retry: write a number with ms, s, m, h or d"),
        ("order = 'fifo'", "6: error: order: write key or queue or topic or sequential"),
        ("command = 'c'", "3: error: the consumer has more than one of"),
        ("quota = '1GB'", "6: warning: quota is not a setting of a consumer"),
        ("[[consumer]]", "6: error: consumer does not belong at the top"),
        ("batch_wait = '1h'", "3: error: the time-out includes a slice's longest wait"),
        (
            "[[queue]]\nname = 'r'\nsequential = true",
            "6: warning: sequential is a rule for the consumers",
        ),
        ("timeout = 5s", "6: error: "),
        (
            "[[queue.consumer]]\nhandler = 'i'",
            "6: warning: this consumer and the one at w.toml:3 share",
        ),
        (
            "[[queue]]\nname = 'r'\n[[queue.consumer]]\nhandler = 'i'\ngroup = 'q'\nrate = 2",
            "8: error: the rate of the group q differs from that at w.toml:3",
        ),
        (
            "[[queue]]\nname = 'q'\ntopic = 't'",
            "6: error: the topic of the queue q differs from that at w.toml:1",
        ),
    ] {
        only_problem(&files("w.toml", &format!("{START}{rest}")), &format!("w.toml:{problem}"));
    }
}

#[test]
fn every_problem_is_reported_in_one_run() {
    let text = "[[queue]]\nname = 'a b'\nquota = 'lots'\n[[queue.consumer]]\nrate = -1\n";
    let report = files("w.toml", text).custom(["missing.xml", "w.json"]).check();
    let places = Vec::from_iter(report.problems.iter().map(|problem| problem.place.line));
    assert_eq!(places, [None, None, Some(1), Some(3), Some(4), Some(5)]);
}

#[test]
fn a_custom_file_cannot_answer_for_a_standard_producer() {
    let file = |name| format!("[[queue]]\nname = '{name}'\nproducer = 'P'");
    let wiring =
        files("c.toml", &file("c")).standard([yizhan::wiring::Source::text("s.toml", &file("s"))]);
    let report = only_problem(&wiring, "c.toml:1: warning: the producer P is not used");
    assert_eq!(report.queues[1].producer, None);
}

#[test]
fn a_url_stays_whole_and_anything_else_is_an_address() {
    let naming = |url| files("w.toml", &format!("url = '{url}'\n[[queue]]\nname = 'orders'"));
    for url in ["yizhan://mq?tls=true", "rocketmq4://a,b?namespace=shop", "memory:", "file:./data"]
    {
        assert_eq!(clean(&naming(url)).broker.url.as_deref(), Some(url));
    }
    for address in ["rocketmq:9876", "memory:9876", "http:9876"] {
        assert_eq!(clean(&naming(address)).broker.url, Some(format!("yizhan://{address}")));
    }
    for url in ["yizhan://me:secret@mq", "rocketmq4://a,me:secret@b", "mq?secret=1"] {
        let refusal = naming(url).load().unwrap_err();
        assert!(refusal.message().contains("keep any access key out"), "{refusal}");
    }
}
