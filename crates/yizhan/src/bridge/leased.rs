//! Copying one topic from a proxy, which has no offsets: as a consumer that acks what the target has
//! confirmed.

use std::time::Duration;

use futures_util::future::try_join_all;
use siphasher::sip::SipHasher24;
use tokio::time::timeout;
use yizhan_core::{BatchBuilder, Result, TopicName, limits};

use super::{
    Bridge, Until,
    loading::LOAD_BYTES,
    origin::{self, Kind, Origin},
};
use crate::{Acker, Delivery};

const PAGE: usize = 1000;
/// A proxy can't say that nothing is left, so this much silence stands for that.
const SILENCE: Duration = Duration::from_secs(10);

impl Bridge {
    pub(super) async fn pump_by_leases(&self, topic: &TopicName, until: Until) -> Result<()> {
        let Some(mq) = &self.source.client else { return Ok(()) };
        let consumer =
            mq.consumer(self.name.as_str()).follow(topic.as_str()).timeout(limits::DELAY);
        let receiver = consumer.receiver().await?;
        let patience = if until == Until::CaughtUp { SILENCE } else { limits::DELAY };
        while let Ok(received) = timeout(patience, receiver.receive_many(PAGE)).await {
            let mut rest = received?;
            while !rest.is_empty() {
                let mut bytes = 0;
                let count = rest
                    .iter()
                    .take_while(|(delivery, _)| {
                        bytes += delivery.size();
                        bytes <= LOAD_BYTES
                    })
                    .count()
                    .max(1);
                let (deliveries, ackers): (Vec<Delivery>, Vec<Acker>) = rest.drain(..count).unzip();
                // They are held meanwhile, since to give them back would use up their attempts.
                self.keep_at(topic.as_str(), until, || self.carry_deliveries(topic, &deliveries))
                    .await;
                if let Some(problem) = self.tally.snapshot().problems.remove(topic.as_str()) {
                    ackers
                        .into_iter()
                        .chain(rest.into_iter().map(|(_, acker)| acker))
                        .for_each(|acker| drop(acker.hand_back()));
                    receiver.shutdown(Duration::ZERO).await?;
                    return Err(yizhan_core::Error::new(
                        yizhan_core::ErrorKind::Unsupported,
                        problem,
                    ));
                }
                let acks =
                    Vec::from_iter(ackers.into_iter().map(|acker| acker.ack().into_future()));
                // An ack that is lost only has its message carried again.
                tokio::spawn(try_join_all(acks));
            }
        }
        receiver.shutdown(SILENCE).await
    }

    async fn carry_deliveries(&self, topic: &TopicName, deliveries: &[Delivery]) -> Result<()> {
        let (mut messages, mut count, mut note) = (BatchBuilder::default(), 0, String::new());
        for delivery in deliveries {
            let earlier = Origin::of(delivery);
            if earlier.as_ref().is_some_and(|own| own.has_been_on(&self.target.identity))
                || self.options.skips.contains(delivery.id().as_str())
            {
                continue;
            }
            origin::write(&mut note, (Kind::Queued, 0, "-"), &self.source.identity, earlier);
            // A classic producer that fills one message object again and again keeps its id.
            let key = self.target.yizhan().map(|_| {
                format!("{}#{:x}", delivery.id(), SipHasher24::new().hash(delivery.body()))
            });
            origin::push_copy(&mut messages, delivery, &note, key.as_deref())?;
            count += 1;
        }
        self.write_in_turn(topic, messages.finish(), count).await
    }
}
