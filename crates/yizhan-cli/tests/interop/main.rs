//! The stock RocketMQ and ONS clients against the real binary. `scripts/interop` builds their
//! programs and runs this. All but `ours` can run against Apache RocketMQ too.

mod admin;
mod broker;
mod consuming;
mod mqadmin;
mod ons;
mod ours;
mod program;
mod sending;
#[expect(dead_code, reason = "it is shared with the other tests of the binary")]
#[path = "../cli/server.rs"]
mod server;
mod spring;

/// Makes a test of a scenario for each of some clients.
macro_rules! with {
    (java, $name:ident) => { crate::with!($name: java_4 Java4, java_5 Java5); };
    (all, $name:ident) => { crate::with!($name: java_4 Java4, java_5 Java5, go Go); };
    (ons, $name:ident) => { crate::with!($name: ons_1_7 Ons17, ons_1_8 Ons18); };
    (grpc, $name:ident) => { crate::with!($name: java JavaGrpc, python Python, node Node); };
    ($name:ident: $($test:ident $client:ident),+) => {
        mod $name {
            $(#[test]
            fn $test() {
                super::$name(crate::program::Client::$client);
            })+
        }
    };
}
use with;
