//! Clients that ask too much, beside one that behaves, on a server whose memory is capped.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use flate2::{
    Compression, Crc,
    write::{DeflateEncoder, GzEncoder},
};
use prost::Message as _;
use serde_json::json;
use yizhan::Message;
use yizhan_core::{
    Sequence,
    operation::{Position, Query, Request},
};
use yizhan_wire::{
    MAGIC, grpc,
    remoting::{Packet, code},
};

use crate::{
    callers::{self, Http, Native, Remoting, Response, parcel, send},
    server::{Server, piped, serve, start, until},
};

/// The kernel refuses it more than this much writable memory, used or not.
const CAP_KIB: usize = 400 << 10;

/// Does something to such a server, while another client sends small and large messages.
fn beside_a_good_client(abuse: impl FnOnce(&Server)) {
    let (data, mut command) = (tempfile::tempdir().unwrap(), piped("sh"));
    let script = format!(
        "ulimit -d {CAP_KIB}; exec \"$0\" serve --listen 127.0.0.1:0 --max-in-flight 32MiB --data-dir \"$1\""
    );
    command.args(["-c", &script, env!("CARGO_BIN_EXE_yizhan")]).arg(data.path());
    // Or the cap would have to depend on the number of cores.
    command.env("TOKIO_WORKER_THREADS", "1").env("MALLOC_ARENA_MAX", "2");
    let (process, address) = start(command).unwrap();
    let (server, is_over) = (Server { process, address, data }, AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let mq = yizhan::blocking::Client::connect(server.url()).unwrap();
            for round in 0..5000 {
                let was_over = is_over.load(Ordering::SeqCst);
                mq.send("good", Message::new(vec![0; if round % 10 == 0 { 1 << 20 } else { 10 }]))
                    .unwrap();
                if was_over {
                    break;
                }
                thread::sleep(Duration::from_millis(20));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| abuse(&server)));
        is_over.store(true, Ordering::SeqCst);
        outcome.unwrap();
    });
}

/// Waits until the server has closed it.
fn is_closed(stream: &mut TcpStream) -> bool {
    stream.set_read_timeout(Some(Duration::from_secs(50))).unwrap();
    std::io::copy(stream, &mut std::io::sink())
        .map_or_else(|cause| cause.kind() == std::io::ErrorKind::ConnectionReset, |_| true)
}

/// What a bomb unpacks to, in zeros. It is more than the cap.
const BOMB_MIB: u32 = 512;

/// A bomb's deflate stream and its CRC. It repeats one packed MiB, since packing all takes seconds.
fn deflated_zeros() -> (Vec<u8>, Crc) {
    const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];
    let (zeros, mut packer) =
        (vec![0; 1 << 20], DeflateEncoder::new(Vec::new(), Compression::fast()));
    packer.write_all(&zeros).unwrap();
    packer.flush().unwrap();
    let (mut one, mut all) = (Crc::new(), Crc::new());
    one.update(&zeros);
    (0..BOMB_MIB).for_each(|_| all.combine(&one));
    ([packer.get_ref().repeat(BOMB_MIB as usize), EMPTY_LAST_BLOCK.into()].concat(), all)
}

fn zlib_bomb() -> Vec<u8> {
    let adler = (((BOMB_MIB << 20) % 65_521) << 16) | 1;
    [&[0x78, 1][..], &deflated_zeros().0, &adler.to_be_bytes()].concat()
}

fn gzip_bomb() -> Vec<u8> {
    let (header, (stream, crc)) = ([0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff], deflated_zeros());
    [&header[..], &stream, &crc.sum().to_le_bytes(), &crc.amount().to_le_bytes()].concat()
}

#[test]
fn each_input_past_a_limit_is_refused_on_each_protocol() {
    beside_a_good_client(|Server { address, .. }| {
        let (body, long, key) = ("x".repeat((4 << 20) + 1), "x".repeat(32 << 10), "k".repeat(1025));
        let many = Vec::from_iter((0..129).map(|number| (format!("p{number}"), "v".to_owned())));

        let http = Http::to(address, None);
        for (message, limit) in [
            (json!({ "body": body }), "4 MiB"),
            (json!({ "body": "", "tag": long }), "31 KiB"),
            (json!({ "body": "", "keys": vec![""; 4 << 20] }), "31 KiB"),
            (
                json!({ "body": "", "properties": serde_json::Map::from_iter(many.iter().map(|(name, _)| (name.clone(), json!("")))) }),
                "128",
            ),
            (json!({ "body": "", "order_key": key }), "1 KiB"),
            (json!({ "body": "", "delay_ms": u64::MAX }), "10 years"),
        ] {
            let said = http
                .json("POST /v1/topics/t/messages", json!({ "messages": [message] }))
                .to_string();
            assert!(said.contains(limit), "{said}");
        }
        http.ask(&format!("PUT /v1/topics/{key}"), "").fails(400, "127");
        http.ask("POST /v1/groups/g/receive", json!({ "topic": "t", "filter": long }))
            .fails(400, "8 KiB");
        http.ask("POST /v1/groups/g/receive", json!({ "topic": "t", "sql": "(".repeat(4000) }))
            .fails(400, "64");
        Response::from(http.begin("POST /v1/topics/t/messages", (16 << 20) + 1))
            .fails(413, "16.0 MiB");
        assert!(
            Response::from(http.begin("POST /api/lapp/token/get", 1 << 30)).text.contains("10001")
        );

        let mut remoting = Remoting::to(address);
        let properties =
            String::from_iter(many.iter().map(|(name, value)| format!("{name}\u{1}{value}\u{2}")));
        for (request, limit) in [
            (send("t", "").with_body(body.clone()), "4 MiB"),
            (send("t", "").with("f", 1).with_body(zlib_bomb()), "once decompressed"),
            (send("t", &format!("TAGS\u{1}{long}")), "31 KiB"),
            (send("t", &properties), "128"),
            (send("t", &format!("__SHARDINGKEY\u{1}{key}")), "1 KiB"),
            (send("t", "TIMER_DELAY_SEC\u{1}999999999"), "10 years"),
            (send(&key, ""), "127"),
        ] {
            let Packet { code, remark, .. } = remoting.ask(request);
            let remark = remark.unwrap_or_default();
            assert!(code == code::MESSAGE_ILLEGAL && remark.contains(limit), "{limit}: {remark}");
        }
        remoting.0.write_all(&((16 << 20) + 1_u32).to_be_bytes()).unwrap();
        assert!(is_closed(&mut remoting.0));

        let with = |change: &dyn Fn(&mut grpc::Head)| {
            let mut own = parcel("t");
            change(own.head.as_mut().unwrap());
            own
        };
        let packed = grpc::Parcel { body: gzip_bomb().into(), ..with(&|head| head.encoding = 2) };
        for (parcel, limit) in [
            (grpc::Parcel { body: body.into(), ..parcel("t") }, "4 MiB"),
            (packed, "once decompressed"),
            (with(&|head| head.tag = Some(long.clone())), "31 KiB"),
            (grpc::Parcel { properties: many.into_iter().collect(), ..parcel("t") }, "128"),
            (with(&|head| head.order_key = Some(key.clone())), "1 KiB"),
            (parcel(&key), "127"),
        ] {
            let message =
                grpc::SendMessage { messages: vec![parcel.encode_to_vec().into()] }.encode_to_vec();
            let status =
                callers::grpc(address, None, "SendMessage", &message, message.len()).unwrap();
            assert!(status.text.contains(limit), "{limit}: {}", status.text);
        }
        assert_eq!(callers::grpc(address, None, "SendMessage", b"x", u32::MAX as usize), None);

        // The SDK checks a message itself, and `network` in its tests has those that it would not send.
        let mut native = Native::to(address, None).unwrap();
        native.0.write_all(&[0, 0, 0, 0, 1, 0, 0, 1]).unwrap();
        assert!(native.answer().unwrap().unwrap_err().message().contains("16 MiB"));
        assert!(
            Http::to(address, None).json("GET /v1/topics", "")["items"]
                .as_array()
                .unwrap()
                .iter()
                .all(|topic| topic["name"] == "good")
        );
    });
}

#[test]
fn frames_that_are_announced_or_left_unfinished_take_no_memory_from_others() {
    beside_a_good_client(|Server { address, .. }| {
        let size = (16 << 20) - 1_u32;
        let open = |kind| match kind % 3 {
            0 => {
                let Native(mut stream) = Native::to(address, None).unwrap();
                stream.write_all(&[[0; 4], size.to_le_bytes()].concat()).unwrap();
                stream
            }
            1 => {
                let mut stream = TcpStream::connect(address).unwrap();
                stream.write_all(&size.to_be_bytes()).unwrap();
                stream
            }
            _ => Http::to(address, None).begin("POST /v1/topics/t/messages", size as usize),
        };
        let _announced = Vec::from_iter((0..150).map(open));
        // Together they offer more than the cap. The last few fit in the budget, and are given their time.
        thread::scope(|scope| {
            let stalled = Vec::from_iter((0..45).map(|kind| {
                let mut stream = open(kind);
                scope.spawn(move || (stream.write_all(&vec![b' '; 15 << 20]).is_err(), stream))
            }));
            let outcomes = Vec::from_iter(stalled.into_iter().map(|own| own.join().unwrap()));
            assert!(outcomes.iter().any(|(was_cut, _)| *was_cut));
        });
    });
}

#[test]
fn clients_that_never_read_are_cut_off_before_they_fill_the_memory() {
    beside_a_good_client(|server| {
        server.pipe("send t", &vec![b'x'; 4 << 20]).text();
        let peek = Request::Query(Query::Peek(Position {
            topic: "t".parse().unwrap(),
            sequence: Sequence(0),
        }));
        let deaf = Vec::from_iter((0..150).map(|_| {
            let mut caller = Native::to(&server.address, None).unwrap();
            (1..100).for_each(|number| caller.call(number, peek.clone(), &[]));
            caller
        }));
        let is_cut = |mut stream: &TcpStream| stream.write(&[0]).is_err();
        until(|| {
            thread::sleep(Duration::from_millis(100));
            deaf.iter().any(|caller| is_cut(&caller.0)).then_some(())
        });
    });
}

#[test]
fn connections_that_never_say_who_they_are_make_way() {
    let server = Server::start();
    let mut silent = Vec::from_iter((0..600).map(|number| {
        let mut stream = TcpStream::connect(&server.address).unwrap();
        stream.write_all([&b""[..], &MAGIC[..3], b"GET /", b"\0\0", b"\x16"][number % 5]).unwrap();
        stream
    }));
    server.run("send t x").text();
    assert!(silent.iter_mut().all(is_closed));

    let mut large = TcpStream::connect(&server.address).unwrap();
    large.write_all(&[&MAGIC[..], &[0, 0, 1, 0, 0, 0, 0, 0]].concat()).unwrap();
    let mut said = Vec::new();
    large.read_to_end(&mut said).unwrap();
    assert!(String::from_utf8_lossy(&said).contains("at most 4 KiB"));
}

#[test]
fn a_full_server_makes_way_for_a_client_at_the_cost_of_silent_connections() {
    let data = tempfile::tempdir().unwrap();
    let mut command = serve(data.path(), "127.0.0.1:0");
    command.args(["--max-connections", "4"]);
    let (process, address) = start(command).unwrap();
    let server = Server { process, address, data };
    let _silent = Vec::from_iter((0..20).map(|_| TcpStream::connect(&server.address).unwrap()));
    server.run("send t x").text();
}

#[test]
fn a_batch_is_held_to_its_limit_at_the_size_that_is_stored() {
    let server = Server::start();
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(&vec![0; 4 << 20]).unwrap();
    let mut parcel = grpc::Parcel { body: packer.finish().unwrap().into(), ..parcel("t") };
    parcel.head.as_mut().unwrap().encoding = 2;
    let send =
        grpc::SendMessage { messages: vec![parcel.encode_to_vec().into(); 5] }.encode_to_vec();
    let status = callers::grpc(&server.address, None, "SendMessage", &send, send.len()).unwrap();
    assert!(status.text.contains("16 MiB"), "{}", status.text);

    // They fit in a frame, until each has an id and a note of its sender.
    let item = [&[0; 16][..], &230_u32.to_be_bytes(), &[0; 230 + 2]].concat();
    let send = Packet::request(code::SEND_BATCH, 1).with("a", "p").with("b", "t");
    let refusal = Remoting::to(&server.address).ask(send.with_body(item.repeat(65_536)));
    assert!(refusal.remark.is_some_and(|remark| remark.contains("16 MiB")));
    assert_eq!(server.run("topic list --json").text(), "");
}
