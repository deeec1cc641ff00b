//! The real binary, as a person or a script runs it.

mod administering;
mod benchmarking;
#[expect(dead_code, reason = "it is shared with the tests on RocketMQ")]
mod bridges;
mod bridging;
mod crashing;
mod executing;
mod full_disk;
mod kinds;
mod local_queue;
mod piping;
mod remoting;
mod safeguarding;
mod server;
mod serving;
mod wiring;
