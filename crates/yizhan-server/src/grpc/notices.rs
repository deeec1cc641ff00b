//! Reading a client's `Telemetry` stream. tonic's decoder would set aside all that a notice announces,
//! outside the budget and for as long as the client likes.

use axum::body::Body;
use bytes::BytesMut;
use http_body_util::BodyExt;
use prost::Message;
use tokio::time::{MissedTickBehavior, interval};
use yizhan_wire::grpc::{Notice, split_message};

use super::LARGEST_OTHER;
use crate::flow::{ALLOWANCE_BYTES, Claim, TICK};

pub(super) struct Notices {
    body: Body,
    unread: BytesMut,
    claim: Claim,
}

impl Notices {
    pub fn new(body: Body, claim: Claim) -> Self {
        Self { body, unread: BytesMut::new(), claim }
    }

    /// There is none once the stream has ended, is malformed, or has stalled within a notice.
    pub async fn next(&mut self) -> Option<Notice> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let is_in_budget = self.claim.hold(self.unread.len());
            if let Some(bytes) = split_message(&mut self.unread, LARGEST_OTHER).ok()? {
                return self.take(&bytes);
            }
            tokio::select! {
                frame = self.body.frame(), if is_in_budget => {
                    self.unread.extend_from_slice(&frame?.ok()?.into_data().ok()?);
                }
                _ = ticks.tick(), if !self.unread.is_empty() => self.claim.tick().ok()?,
            }
        }
    }

    fn take(&mut self, bytes: &[u8]) -> Option<Notice> {
        self.claim.advance();
        // Or the stream would keep the room of its largest notice.
        if bytes.len() > ALLOWANCE_BYTES {
            self.unread = BytesMut::from(&self.unread[..]);
        }
        Notice::decode(bytes).ok()
    }
}
