//! The real binary, as a person or a script runs it.

mod access;
mod administering;
mod benchmarking;
#[expect(dead_code, reason = "it is shared with the tests on RocketMQ")]
mod bridges;
mod bridging;
mod callers;
mod crashing;
mod dead_letters;
mod executing;
mod ezviz;
mod full_disk;
mod http;
mod keys;
mod kinds;
mod limits;
mod local_queue;
mod operating;
mod piping;
mod remoting;
mod safeguarding;
mod server;
mod serving;
mod wiring;
