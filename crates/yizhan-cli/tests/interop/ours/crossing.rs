//! Between stock clients, and the SDK and the command line.

use std::{collections::BTreeMap, sync::mpsc, time::Duration};

use yizhan::{Message, OrderBy, Outcome};

use crate::{
    broker::Broker,
    program::{Client, Program, bodies},
    spring::starter,
    with,
};

const WAIT: Duration = Duration::from_secs(60);

with!(all, a_message_crosses_both_ways_whole_on_a_dotted_topic);
fn a_message_crosses_both_ways_whole_on_a_dotted_topic(client: Client) {
    let broker = Broker::start();
    let (mut program, mq) = (broker.producer(client), broker.sdk());
    let sent = program
        .ask("send topic=fi|gl body=记 repeat=5000 tag=T keys=k1+k2 p.site=杭州 p.__SHARDINGKEY=7");
    let (report, got) = mpsc::channel();
    let _listener = mq
        .listen(mq.consumer("rust").follow("fi.gl"), move |own| {
            Ok(report.send(own).map(|()| Outcome::Ack)?)
        })
        .unwrap();
    let message = |body: String| {
        Message::text(body).tag("T").key("k1").key("k2").property("site", "杭州").order_key(7)
    };
    let own = got.recv_timeout(WAIT).unwrap();
    assert!((own.id().as_str(), own.to_message()) == (&sent["id"], message("记".repeat(5000))));

    let ids = mq.send_batch("fi.ap", (0..100).map(|number| message(number.to_string()))).unwrap();
    program.ask("consume group=g|1 topic=fi|ap orderly=1");
    for ((line, id), number) in program.reports(100).iter().zip(ids).zip(0..) {
        let parts = ["id", "body", "topic", "p.TAGS", "p.KEYS", "p.site", "p.__SHARDINGKEY"]
            .map(|part| &line[part]);
        assert_eq!(parts, [id.as_str(), &number.to_string(), "fi|ap", "T", "k1 k2", "杭州", "7"]);
    }
    broker.ours().run("group show g.1").text();
}

#[test]
fn springs_orderly_sends_keep_their_order_in_a_concurrent_listener_that_fails_at_random() {
    let broker = Broker::start();
    let (mut program, mq, (report, got)) = (starter(&broker), broker.sdk(), mpsc::channel());
    let consumer = mq
        .consumer("rust")
        .follow("ledger")
        .order_by(OrderBy::Queue)
        .retry([Duration::from_millis(5)])
        .max_retries(100);
    let _listener = mq.listen(consumer, move |posting| {
        let number: u64 = posting.json()?;
        let mut random = fastrand::Rng::with_seed(number * 1000 + u64::from(posting.attempt()));
        std::thread::sleep(Duration::from_millis(random.u64(..3)));
        Ok(if random.u8(..3) == 0 {
            Outcome::Retry
        } else {
            report.send(number).map(|()| Outcome::Ack)?
        })
    });
    (0..300).for_each(|number| {
        drop(
            program.ask(format_args!("orderly to=ledger body={number} key=account{}", number % 10)),
        )
    });
    let mut accounts = BTreeMap::<u64, Vec<u64>>::new();
    (0..300)
        .map(|_| got.recv_timeout(WAIT).unwrap())
        .for_each(|number| accounts.entry(number % 10).or_default().push(number));
    assert!(
        accounts
            .iter()
            .all(|(account, numbers)| numbers.iter().copied().eq((*account..300).step_by(10))),
        "{accounts:?}"
    );
}

with!(all, dead_letters_and_explain_work_for_a_stock_consumer);
fn dead_letters_and_explain_work_for_a_stock_consumer(client: Client) {
    let broker = Broker::start();
    let (mut program, server, name) = (broker.producer(client), broker.ours(), &broker.name);
    server.run(&format!("group set {name} --retry 50ms --max-retries 1")).text();
    program.ask(format_args!("consume group={name} topic={name}"));
    program.ask(format_args!("send topic={name} body=third keys=order-1 p.fail=2"));
    program.reports(2);
    broker.await_progress(|progress| progress["dead"] == 1 && progress["backlog"] == 0);
    let story = || server.run("explain order-1 --json").json().remove(0);
    let (told, group) = (story(), &story()["groups"][0]);
    assert!(told["sender"].as_str().unwrap().starts_with(&format!("{name}_producers")), "{told}");
    assert_eq!((&group["state"], group["failures"].as_array().unwrap().len()), (&"dead".into(), 2));

    server.run(&format!("dead redrive --group {name} --yes")).text();
    assert_eq!(&program.reports(1)[0]["times"], "2");
    broker.await_progress(|progress| progress["acked"] == 1 && progress["backlog"] == 0);
    assert_eq!(story()["groups"][0]["state"], "acked");
}

with!(java, a_group_moves_from_the_sdk_to_a_stock_client_and_back_and_skips_nothing);
fn a_group_moves_from_the_sdk_to_a_stock_client_and_back_and_skips_nothing(client: Client) {
    let broker = Broker::start();
    let (mut program, server, name) = (broker.producer(client), broker.ours(), &broker.name);
    let send = |program: &mut Program, body: &str| {
        program.ask(format_args!("send topic={name} body={body} p.__SHARDINGKEY=a"))
    };
    ["1", "2", "3"].into_iter().for_each(|body| drop(send(&mut program, body)));
    let mq = broker.sdk();
    let receiver = mq.wait(mq.consumer(name).follow(name).receiver()).unwrap();
    mq.wait(async { receiver.receive().await.unwrap().1.ack().await }).unwrap();

    program.ask(format_args!("consume group={name} topic={name} orderly=1"));
    broker.await_progress(|progress| {
        progress["members"][1]["hindrance"].as_str().is_some_and(|why| why.contains("ack each"))
    });
    assert!(server.run(&format!("group show {name}")).text().contains("gets nothing until"));
    mq.wait(receiver.shutdown(WAIT)).unwrap();
    assert_eq!(bodies(&program.reports(2)), ["2", "3"]);

    program.ask(format_args!("stop name={name}"));
    send(&mut program, "4");
    assert_eq!(server.run(&format!("consume {name} --group {name} --max 1")).text(), "4\n");
}
