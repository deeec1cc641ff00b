//! Whole programs on the real RocketMQ cluster that `scripts/cluster` starts.

#[expect(dead_code, reason = "it is shared with the other tests of the bridge")]
#[path = "../cli/bridges.rs"]
mod bridges;
#[path = "../interop/mqadmin.rs"]
mod mqadmin;
#[expect(dead_code, reason = "it is shared with the tests of the stock clients")]
#[path = "../interop/program.rs"]
mod program;
#[expect(dead_code, reason = "it is shared with the other tests of the binary")]
#[path = "../cli/server.rs"]
mod server;

use std::{collections::BTreeSet, env, path::Path, sync::LazyLock, time::Duration};

use mqadmin::Mqadmin;
use server::{Ran, Running, Server, eventually, line, piped, run, until, yizhan};
use sqlx::{SqlitePool, sqlite::SqliteConnectOptions};
use yizhan::{
    Client, Delivery, Message, Outcome,
    database::{Inbox, Outbox},
};

const NAME_SERVER: &str = "127.0.0.1:9876";
/// How long the manual says to wait for a group's place to follow.
const FOLLOWING: Duration = Duration::from_secs(5);

static MQADMIN: LazyLock<Mqadmin> = LazyLock::new(|| Mqadmin::new("server", NAME_SERVER));

/// Has a shell print the arguments of each `mqadmin`, but run the one whose output it needs itself.
const LIST_COMMANDS: &str = r#"mqadmin() {
  if [ "$1" = clusterList ]; then command mqadmin "$@"; else printf '%s\t' "$@"; echo; fi
}"#;

fn url() -> String {
    env::var("ROCKETMQ_URL").expect("scripts/cluster starts the cluster")
}

fn command(text: &str, input: &str) -> Ran {
    line(&format!("{text} --url {}", url()), input)
}

/// Runs what `yizhan check` prints for some files.
fn prepare(files: &str) {
    let mut check =
        yizhan(&Vec::from_iter(["check", "--mqadmin"].into_iter().chain(files.split(' '))));
    check.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples"));
    let script = run(check, b"").text();
    let commands = run(piped("sh"), format!("set -e\n{LIST_COMMANDS}\n{script}").as_bytes()).text();
    assert_eq!(
        commands.lines().count(),
        script.lines().filter(|own| !own.starts_with('#')).count()
    );
    for command in commands.lines() {
        let arguments = Vec::from_iter(command.split_terminator('\t'));
        let brokers = if arguments.contains(&"-b") { 1 } else { 2 };
        if arguments[0] == "updateTopic" {
            MQADMIN.update_topic(&arguments, brokers);
        } else {
            let said = MQADMIN.run_with(&arguments);
            assert_eq!(said.matches(" success.").count(), brokers, "{command}: {said}");
        }
    }
}

fn prepare_toml(text: &str) {
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    std::fs::write(&file, text).unwrap();
    prepare(file.path().to_str().unwrap());
}

fn example(name: &str) -> String {
    let examples = Path::new(env!("CARGO_BIN_EXE_yizhan")).with_file_name("examples");
    let mut example = piped(examples.join(name));
    example.env("YIZHAN_URL", url());
    run(example, b"").text()
}

#[test]
fn the_aliyun_example_runs() {
    prepare("aliyun_ons/application.yml");
    assert_eq!(example("aliyun_ons"), "logged: a visit\nreserved 2 of sku-7\n");
}

/// The extension is not refused the standard queue, so it can fetch a voucher and hand it back.
#[test]
fn the_cosmic_example_runs() {
    prepare("--standard cosmic/standard.xml cosmic/erkai/custommqconfig.xml");
    let story = example("cosmic");
    assert!(
        story.starts_with("extension: audited March\nhost: posted debit 10, resend "),
        "{story}"
    );
}

#[test]
fn the_ezviz_example_runs() {
    prepare("ezviz/wiring.toml");
    let story = example("ezviz");
    let sizes = story.lines().filter_map(|line| line.strip_prefix("a worker took ")?.parse().ok());
    let sizes: Vec<u32> = sizes.collect();
    assert!(sizes.iter().sum::<u32>() == 250 && sizes.iter().all(|size| *size <= 101), "{story}");
    assert!(story.ends_with("for review: {\"device\":150}, no such device\n"), "{story}");
}

#[test]
fn lines_go_through_and_rocketmqs_own_tools_exchange_messages_with_us() {
    prepare_toml(
        "[[queue]]\nname = 'lines'\n[[queue.consumer]]\ncommand = 'true'\nretry = ['1s', '2s']",
    );
    let lines = String::from_iter((0..1000).map(|number| format!("line {number}\n")));
    command("send lines --lines", &lines).text();
    let consumed = command("consume lines --group lines --max 1000", "").text();
    assert_eq!(BTreeSet::from_iter(consumed.lines()), BTreeSet::from_iter(lines.lines()));

    // A classic producer compresses a body of this size.
    let body = "z".repeat(5000);
    let said =
        MQADMIN.run_with(&["sendMessage", "-t", "lines", "-p", &body, "-c", "TagA", "-k", "k1 k2"]);
    assert!(said.contains("SEND_OK"), "{said}");
    let got = command("consume lines --group lines --max 1 --json", "").json().remove(0);
    assert_eq!([&got["body"], &got["tag"], &got["keys"][1]], [body.as_str(), "TagA", "k2"]);

    let id = command("send lines ours --key order-7", "").text();
    // A broker indexes a message a moment after it has stored it.
    until(|| MQADMIN.run("queryMsgByKey -t lines -k order-7").contains(id.trim()).then_some(()));
    command("topic list", "").fails(1, "use mqadmin");
}

#[tokio::test(flavor = "multi_thread")]
async fn postings_cross_from_outbox_to_inbox_once_and_in_order_though_the_relay_is_killed() {
    const POSTINGS: i64 = 3000;
    prepare_toml(
        "[[queue]]\nname = 'postings'\nmessage_type = 'fifo'\n[[queue.consumer]]\nhandler = 'h'",
    );
    let (folder, mq) = (tempfile::tempdir().unwrap(), Client::connect(url()).await.unwrap());
    let open = async |name| {
        let options =
            SqliteConnectOptions::new().filename(folder.path().join(name)).create_if_missing(true);
        SqlitePool::connect_with(options.pragma("journal_mode", "WAL")).await.unwrap()
    };
    let (outbox, bank) = (Outbox::new(open("shop").await), open("bank").await);
    let inbox = Inbox::new(&mq, bank.clone());
    outbox.install().await.unwrap();
    inbox.install().await.unwrap();
    sqlx::raw_sql("CREATE TABLE posting (number)").execute(&bank).await.unwrap();
    let mut tx = outbox.begin().await.unwrap();
    for number in 0..POSTINGS {
        outbox
            .send(&mut tx, "postings", Message::json(&number).unwrap().order_key(number % 10))
            .await
            .unwrap();
    }
    outbox.send(&mut tx, "postings", Message::text("refused").dedup_key(1)).await.unwrap();
    tx.commit().await.unwrap();

    let post = inbox.wrap(|mut tx, posting: Delivery| async move {
        sqlx::query("INSERT INTO posting VALUES (?)")
            .bind(posting.json::<i64>()?)
            .execute(&mut *tx)
            .await?;
        Ok(Outcome::Ack)
    });
    let listener = mq.consumer("postings").follow("postings").start(post).await.unwrap();
    let posted = async |least: i64| {
        let count = async || {
            sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM posting").fetch_one(&bank).await
        };
        eventually(async || count().await.unwrap() >= least).await;
    };
    let database = format!("sqlite://{}/shop", folder.path().display());
    let relay =
        || Running(yizhan(&["relay", "--database", &database, "--url", &url()]).spawn().unwrap());
    let first = relay();
    posted(100).await;
    drop(first);
    let _second = relay();
    posted(POSTINGS).await;

    listener.shutdown(Duration::from_secs(30)).await.unwrap();
    let all = sqlx::query_scalar("SELECT number FROM posting ORDER BY rowid").fetch_all(&bank);
    let mut all: Vec<i64> = all.await.unwrap();
    all.sort_by_key(|number| number % 10);
    assert!(all.into_iter().eq((0..10).flat_map(|key| (key..POSTINGS).step_by(10))));
    eventually(async || outbox.backlog().await.unwrap().depth <= 1).await;
    assert_eq!(outbox.backlog().await.unwrap().depth, 1);
}

#[test]
fn a_group_moves_from_one_node_to_the_cluster_by_the_manuals_steps() {
    let node = Server::start();
    let addresses = [("node:9876", node.address.as_str()), ("cluster:9876", NAME_SERVER)];
    let step = |number| bridges::step("moving-out", number, &addresses);
    node.run("group set packing --topic parcels --retry 1h").text();
    node.pipe("send parcels --lines", b"done\nfailed\n").text();
    let work =
        ["consume", "parcels", "--group", "packing", "--idle", "200ms", "--exec", "grep -q done"];
    run(node.command(&work), b"").text();
    node.run("send parcels waiting").text();

    prepare_toml(
        "[[queue]]\nname = 'parcels'\nmessage_type = 'mixed'\n[[queue.consumer]]\ngroup = 'packing'\ncommand = 'true'",
    );
    line(&step(2), "").text();
    let mirror = bridges::in_background(&step(3));
    until(|| MQADMIN.run("printMsg -t parcels").contains("BODY: waiting").then_some(()));
    std::thread::sleep(FOLLOWING);
    let consume =
        |count| command(&format!("consume parcels --group packing --max {count}"), "").text();
    node.run("send parcels live").text();
    assert_eq!(
        BTreeSet::from_iter(consume(3).lines()),
        BTreeSet::from(["failed", "waiting", "live"])
    );
    drop(mirror);
    node.run("send parcels timer --delay 5s").text();
    line(&step(6), "").text();
    drop(node);
    assert_eq!(consume(1), "timer\n");
}

#[test]
fn a_bridge_goes_into_a_proxy_and_out_of_it() {
    prepare_toml(
        "[[queue]]\nname = 'crossing'\nmessage_type = 'fifo'\n[[queue.consumer]]\ncommand = 'true'",
    );
    let (source, target) = (Server::start(), Server::start());
    let lines = String::from_iter((0..100).map(|number| format!("{number}\n")));
    let ids = source.pipe("send crossing --lines --order-key k", lines.as_bytes()).text();
    for (from, to) in [(source.url(), url()), (url(), target.url())] {
        line(
            &format!("bridge --from {from} --to {to} --topic crossing --name crossing --once"),
            "",
        )
        .text();
    }
    let arrived = bridges::drain(&target, "crossing", "g");
    assert!(arrived.iter().map(|own| own["id"].as_str().unwrap()).eq(ids.lines()), "{arrived:?}");
}
