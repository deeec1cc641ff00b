//! Programs and handlers that block.

use std::{
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use yizhan::{Decision, Message, Outcome, blocking::Client};

use crate::broker::{GROUP, PATIENCE, TOPIC};

#[test]
fn a_program_with_no_runtime_sends_from_many_threads_and_consumes_by_hand() {
    let directory = tempfile::tempdir().unwrap();
    let url = format!("file:{}", directory.path().display());
    let mq = Client::connect(&url).unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..25).for_each(|_| _ = mq.send(TOPIC, Message::default()).unwrap()));
        }
    });
    mq.close().unwrap();

    let mq = Client::connect(&url).unwrap();
    let receiver = mq.receiver(mq.consumer(GROUP).follow(TOPIC)).unwrap();
    let deliveries = std::iter::from_fn(|| receiver.receive(Duration::ZERO).unwrap());
    assert_eq!(deliveries.map(|(_, acker)| mq.wait(acker.ack()).unwrap()).count(), 100);
    receiver.shutdown(PATIENCE).unwrap();
}

#[test]
fn a_handler_can_send_and_its_panic_is_a_retry() {
    let mq = Client::connect("memory:").unwrap();
    let onward = mq.clone();
    let consumer = mq.consumer(GROUP).follow(TOPIC).retry([Duration::ZERO]);
    let listener = mq.listen(consumer, move |order| {
        assert!(order.attempt() > 1, "not yet");
        onward.send("invoices", order.to_message())?;
        Ok(order.ack())
    });
    let id = mq.send(TOPIC, Message::text("order 123")).unwrap();

    let invoices = mq.receiver(mq.consumer("post").follow("invoices")).unwrap();
    assert_eq!(invoices.receive(PATIENCE).unwrap().unwrap().0.text().unwrap(), "order 123");
    listener.unwrap().shutdown(PATIENCE).unwrap();
    let story = mq.wait(mq.explain(id.to_string())).unwrap().remove(0).story;
    assert_eq!(story.groups[0].failures[0].reason.as_str(), "the handler panicked: not yet");
}

#[test]
fn a_handler_that_times_out_is_told_and_keeps_its_worker_until_it_returns() {
    let mq = Client::connect("memory:").unwrap();
    mq.send_batch(TOPIC, ["slow", "next"].map(Message::text)).unwrap();
    let ((report, started), (release, gate)) = (mpsc::channel(), mpsc::channel::<()>());
    let consumer = mq.consumer(GROUP).follow(TOPIC).single_threaded();
    let gate = Mutex::new(gate);
    let _listener = mq.listen(consumer.timeout(Duration::from_millis(50)), move |delivery| {
        report.send(delivery)?;
        let _ = gate.lock().unwrap().recv();
        Ok(Outcome::Ack)
    });

    let slow = started.recv_timeout(PATIENCE).unwrap();
    let progress = || mq.wait(mq.admin().group(GROUP)).unwrap().subscriptions.remove(0);
    while progress().retrying == 0 {}
    assert!(slow.is_cancelled() && started.try_recv().is_err());
    drop(release);
    assert_eq!(started.recv_timeout(PATIENCE).unwrap().text().unwrap(), "next");
}

#[test]
fn a_producer_starts_and_answers_with_no_runtime() {
    let mq = Client::connect("memory:").unwrap();
    let shop = mq.producer("shop").check_after(Duration::from_secs(1));
    let shop = shop.start(|_| async { Ok(Decision::Commit) }).unwrap();
    let id = mq.wait(shop.prepare(TOPIC, Message::default())).unwrap().id();

    let receiver = mq.receiver(mq.consumer(GROUP).follow(TOPIC)).unwrap();
    assert_eq!(receiver.receive(PATIENCE).unwrap().unwrap().0.id(), id);
}
