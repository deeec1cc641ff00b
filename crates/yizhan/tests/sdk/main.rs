//! The SDK, as a program uses it.

mod behaviour;
mod blocking;
mod broker;
mod cluster;
mod kit;
mod limits;
mod network;
mod opening;
mod operating;
mod wiring;
