//! Each stock client's own way of signing, with a key that has only what it needs.

use crate::{
    broker::Broker,
    program::{Client, Program},
    server::run,
    with,
};

/// Gives a broker that needs the key `key`, and a program for each of a wrong secret and the right one.
fn locked(client: Client) -> (Broker, [Program; 2]) {
    let broker = Broker::start();
    broker.retry_soon("shop_group");
    let create = [
        "key",
        "create",
        "key",
        "--secret-stdin",
        "--allow",
        "send,consume",
        "--topic",
        "shop*",
        "--group",
        "shop*",
        "--group",
        "CID_shop*",
    ];
    run(broker.ours().command(&create), b"right").text();
    let discovery = format!("com.aliyun.openservices.ons.addr.internal={}", broker.discovery_url());
    let programs = ["wrong", "right"].map(|secret| {
        Program::start(client, &broker.address, &[format!("SECRET={secret}"), discovery.clone()])
    });
    (broker, programs)
}

fn only_the_right_secret_passes(client: Client) {
    let (_broker, [mut wrong, mut right]) = locked(client);
    assert!(
        wrong
            .attempt("produce group=p")
            .and_then(|_| wrong.attempt("send topic=shop body=forged"))
            .is_err()
    );
    right.ask("produce group=p");
    assert!(right.attempt("send topic=ledger body=astray").is_err());
    right.ask("send topic=shop body=a p.fail=1");
    right.ask("consume group=shop_group topic=shop from=FIRST_OFFSET");
    assert_eq!(crate::program::bodies(&right.reports(2)), ["a", "a"]);
}

with!(all, a_classic_client_signs);
fn a_classic_client_signs(client: Client) {
    only_the_right_secret_passes(client);
}

with!(grpc, a_grpc_client_signs);
fn a_grpc_client_signs(client: Client) {
    only_the_right_secret_passes(client);
}

with!(ons, aliyuns_client_signs);
fn aliyuns_client_signs(client: Client) {
    let (_broker, [mut wrong, mut right]) = locked(client);
    assert!(
        wrong
            .attempt("open shop=shop")
            .and_then(|_| wrong.attempt("send topic=shop_orders tag=TagA body=forged"))
            .is_err()
    );
    right.ask("open shop=shop");
    right.ask("send topic=shop_orders tag=TagA body=a");
    assert_eq!(&right.reports(1)[0]["body"], "a");
}
