//! What holds on Yizhan, and not on Apache RocketMQ or not in the same way.

mod crossing;
mod disputes;
mod grpc;
mod keys;
mod restarts;
mod setting_up;

use serde_json::Value;

use crate::{broker::Broker, server::until};

impl Broker {
    /// The progress of the scenario's group in its first topic.
    fn progress(&self) -> Value {
        until(|| {
            Some(self.ours().run(&format!("group show {} --json", self.name)))
                .filter(|ran| ran.code == Some(0))
        })
        .json()[0]["subscriptions"][0]
            .take()
    }

    fn await_progress(&self, is_reached: impl Fn(&Value) -> bool) {
        until(|| is_reached(&self.progress()).then_some(()));
    }

    fn sdk(&self) -> yizhan::blocking::Client {
        yizhan::blocking::Client::connect(self.ours().url()).unwrap()
    }
}
