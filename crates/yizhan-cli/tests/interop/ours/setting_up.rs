//! First use, addresses and traces.

use std::net::TcpListener;

use crate::{
    broker::Broker,
    program::{Client, bodies},
    server::{Server, serve, start, until},
    with,
};

with!(java, a_new_group_starts_where_its_consumer_says);
fn a_new_group_starts_where_its_consumer_says(client: Client) {
    let broker = Broker::start();
    let (mut program, name) = (broker.producer(client), &broker.name);
    program.ask(format_args!("send mode=queue queue=0 topic={name} body=old"));
    broker.ours().run(&format!("consume {name} --group first --max 1")).text();
    program.ask(format_args!("consume group=young topic={name}"));
    assert_eq!(bodies(&program.reports(1)), ["old"]);

    program
        .ask(format_args!("consume group={name} topic={name} from=TIMESTAMP time=29990101000000"));
    broker.await_progress(|progress| progress["backlog"] == 0);
    program.ask("stop name=young");
    program.ask(format_args!("send mode=queue queue=0 topic={name} body=new"));
    assert_eq!(bodies(&program.reports(1)), ["new"]);
}

with!(java, a_trace_topic_is_bounded);
fn a_trace_topic_is_bounded(client: Client) {
    let broker = Broker::start();
    let mut program = broker.program(client);
    program.ask("produce group=p trace=RMQ_SYS_TRACE_TOPIC");
    program.ask("send topic=t body=traced");
    let show = |topic| {
        Some(broker.ours().run(&format!("topic show {topic} --json")))
            .filter(|ran| ran.code == Some(0))
    };
    let traces = until(|| {
        Some(show("RMQ_SYS_TRACE_TOPIC")?.json().remove(0)).filter(|topic| topic["messages"] != 0)
    });
    assert_eq!(
        (&traces["max_bytes"], show("t").unwrap().json()[0]["max_bytes"].is_null()),
        (&(64 << 20).into(), true)
    );
}

with!(java, a_client_on_the_vip_port_sends_retries_and_commits);
fn a_client_on_the_vip_port_sends_retries_and_commits(client: Client) {
    let data = tempfile::tempdir().unwrap();
    let (process, address) = until(|| {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = serve(data.path(), &format!("127.0.0.1:{port}"));
        command.args(["--vip", "--advertise", &format!("localhost:{port}")]);
        start(command).ok()
    });
    let broker = Broker::of(Some(Server { process, address, data }));
    let mut program = broker.program(client);
    program.ask("produce group=p vip=1");
    program.ask(format_args!("consume group={} topic=t vip=1 level=1", broker.name));
    program.ask("send topic=t body=twice p.fail=1");
    program.reports(2);
    broker.await_progress(|progress| progress["acked"] == 1 && progress["backlog"] == 0);
}

with!(all, a_send_past_a_quota_is_refused_with_the_reason);
fn a_send_past_a_quota_is_refused_with_the_reason(client: Client) {
    let broker = Broker::start();
    broker.ours().run("topic create t --quota 1KiB").text();
    let refusal = broker.producer(client).attempt("send topic=t body=x repeat=2000");
    assert!(refusal.is_err_and(|refusal| refusal.contains("larger than the quota")));
}
