//! The real Apache RocketMQ cluster that `scripts/cluster` starts. Each test has a namespace on it.

/// Makes a test on the cluster of each function.
macro_rules! on_the_cluster {
    ($(#[topic($layout:ident)] async fn $name:ident($broker:ident: $type:ty $(,)?) $body:block)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "scripts/cluster runs it"]
        async fn $name() {
            crate::cluster::run(crate::cluster::Layout::$layout, async |$broker: $type| $body).await;
        }
    )*};
}

mod batches;
mod faults;
mod reaching;
mod refusals;

use std::{env, time::Duration};

use bytes::BytesMut;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::Command,
    time,
};
use yizhan_wire::remoting::{Packet, code};

use crate::broker::{Broker, GROUP, TOPIC};

const NAME_SERVER: u16 = 9876;
const BROKERS: [(&str, u16); 2] = [("broker-a", 10911), ("broker-b", 10921)];
const PATIENCE: Duration = Duration::from_secs(600);

/// The groups of every namespace.
const GROUPS: [&str; 2] = [GROUP, "audit"];
/// Each is a topic and a group in the layout `Several`.
const OTHERS: [&str; 3] = ["stock", "fi|q", "hr|q"];

tokio::task_local!(static UNDER_TEST: ());

/// How the usual topic is made.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// One queue, so that messages come in the order of their sends.
    Plain,
    /// The same, with a few more topics and groups.
    Several,
    /// These three have four queues on each broker.
    Spread,
    Fifo,
    Transaction,
    OneLine,
}

pub struct Namespace(String);

pub async fn run(layout: Layout, test: impl AsyncFnOnce(&Broker)) {
    let test = async { test(&Broker::cluster(Namespace::make(layout).await).await).await };
    time::timeout(PATIENCE, UNDER_TEST.scope((), test)).await.expect("the test hung");
}

pub fn is_under_test() -> bool {
    UNDER_TEST.try_get().is_ok()
}

impl Namespace {
    /// It speaks to the brokers as `mqadmin` does, which would take seconds for each name.
    async fn make(layout: Layout) -> Self {
        let namespace = Self(format!("n{:x}", fastrand::u64(..)));
        let (kind, brokers, queues) = match layout {
            Layout::Plain | Layout::Several => ("MIXED", 1, 1),
            Layout::Spread => ("NORMAL", 2, 4),
            Layout::Fifo => ("FIFO", 2, 4),
            Layout::Transaction => ("TRANSACTION", 2, 4),
            Layout::OneLine => ("FIFO", 1, 1),
        };
        namespace.make_topic(TOPIC, kind, brokers, queues).await;
        let others: &[&str] = if layout == Layout::Several { &OTHERS } else { &[] };
        for topic in others {
            namespace.make_topic(topic, kind, brokers, queues).await;
        }
        for &group in GROUPS.iter().chain(others) {
            let (name, is_ordered) = (namespace.name(group), kind == "FIFO" && group == GROUP);
            let body = format!(r#"{{"groupName":"{name}","consumeMessageOrderly":{is_ordered}}}"#);
            for (_, port) in BROKERS {
                let made =
                    ask(port, Packet::request(code::UPDATE_GROUP, 1).with_body(body.clone())).await;
                assert_eq!(made.code, code::OK, "{:?}", made.remark);
            }
        }
        namespace
    }

    async fn make_topic(&self, topic: &str, kind: &str, brokers: usize, queues: u16) {
        let request = |code| Packet::request(code, 1).with("topic", self.name(topic));
        for (broker, port) in &BROKERS[..brokers] {
            let making = request(code::UPDATE_TOPIC)
                .with("defaultTopic", "TBW102")
                .with("readQueueNums", queues)
                .with("writeQueueNums", queues)
                .with("perm", 6)
                .with("topicFilterType", "SINGLE_TAG")
                .with("order", false)
                .with("attributes", format_args!("+message.type={kind}"));
            let made = ask(*port, making).await;
            assert_eq!(made.code, code::OK, "{:?}", made.remark);
            // A proxy that is asked too soon remembers its answer for 20 s.
            while !String::from_utf8_lossy(&ask(NAME_SERVER, request(code::ROUTE)).await.body)
                .contains(broker)
            {
                time::sleep(Duration::from_millis(20)).await;
            }
        }
    }

    pub fn name(&self, name: &str) -> String {
        format!("{}%{name}", self.0)
    }

    pub fn url(&self) -> String {
        format!("{}?namespace={}", setting("ROCKETMQ_URL"), self.0)
    }

    pub async fn await_deaths(&self, count: u64) {
        let topic = format!("%DLQ%{}", self.name(GROUP));
        while stored(&topic, 1).await.iter().sum::<u64>() != count {
            time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// How many messages of a topic each broker has.
async fn stored(topic: &str, queues: u16) -> [u64; 2] {
    let mut counts = [0; 2];
    for (count, (_, port)) in counts.iter_mut().zip(BROKERS) {
        for queue in 0..queues {
            let request =
                Packet::request(code::MAX_OFFSET, 1).with("topic", topic).with("queueId", queue);
            *count +=
                ask(port, request).await.fields.get("offset").unwrap().parse::<u64>().unwrap();
        }
    }
    counts
}

async fn ask(port: u16, request: Packet) -> Packet {
    let (mut stream, mut bytes) =
        (TcpStream::connect(("127.0.0.1", port)).await.unwrap(), BytesMut::new());
    request.put(&mut bytes);
    stream.write_all_buf(&mut bytes).await.unwrap();
    loop {
        assert!(stream.read_buf(&mut bytes).await.unwrap() > 0, "RocketMQ hung up");
        if let Some(response) = Packet::take(&mut bytes).unwrap() {
            return response;
        }
    }
}

fn setting(name: &str) -> String {
    env::var(name).expect("scripts/cluster starts the cluster")
}

async fn shell(command: &str) {
    let status = Command::new("sh").args(["-c", command]).status().await.unwrap();
    assert!(status.success(), "{command}");
}
