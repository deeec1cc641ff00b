//! The other brokers, each with its best fair settings.

pub mod kafka;
pub mod nats;
pub mod rabbitmq;
pub mod redis;
pub mod rocketmq;
