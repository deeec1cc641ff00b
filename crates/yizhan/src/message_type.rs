//! The kinds of topic that a RocketMQ cluster has.

use yizhan_core::notation::Choice;

/// The messages that a topic on a RocketMQ cluster takes. A topic of Yizhan's takes any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MessageType {
    /// Those that are none of the below.
    Normal,
    /// Those with an order key, and normal ones.
    Fifo,
    /// Those with a delay.
    Delay,
    /// Half messages.
    Transaction,
    /// Normal ones, and those with a delay. Brokers need `enableMixedMessageType` for it.
    Mixed,
}

impl Choice for MessageType {
    const WORDS: &[(&str, Self)] = &[
        ("normal", Self::Normal),
        ("fifo", Self::Fifo),
        ("delay", Self::Delay),
        ("transaction", Self::Transaction),
        ("mixed", Self::Mixed),
    ];
}
