//! The poll with which both of RocketMQ's protocols wait for half messages to ask a producer about.

use std::time::Duration;

use yizhan_core::{GroupName, operation::Request};

const CHECKS_AT_ONCE: u32 = 32;
const WAIT: Duration = Duration::from_secs(600);

pub(crate) fn poll(producers: GroupName) -> Request {
    Request::AwaitChecks { producers, max: CHECKS_AT_ONCE, wait: WAIT, topics: Vec::new() }
}
