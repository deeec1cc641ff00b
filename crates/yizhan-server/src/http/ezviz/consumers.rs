//! EZVIZ's consumers. What one has read and not committed is leases, which are extended while it lives.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use yizhan_core::{GroupName, Receipt, Span, TopicName, operation::Verdict};
use yizhan_wire::ezviz::code;

use super::{Refusal, Result};
use crate::caller::Caller;
use crate::http::{
    front::{Asker, Front},
    leasing::{Lease, Wish, spans_of},
};

const MOST_CONSUMERS: usize = 10_000;
const MOST_MESSAGES: u32 = 500;
const WAIT: Duration = Duration::from_secs(1);
/// After a restart, this is how long it takes for an uncommitted read to come again.
const TERM: Duration = Duration::from_secs(15);
const TICK: Duration = Duration::from_secs(2);
const LAPSE: Duration = Duration::from_secs(300);
/// A client that has crashed makes a new consumer. So one that has been silent for this long, and since
/// before another of its group was made, gives up what it has not committed.
const SUCCESSION: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(in crate::http) struct Consumers(Mutex<HashMap<String, Arc<Consumer>>>);

struct Consumer {
    asker: Asker,
    group: GroupName,
    topic: TopicName,
    state: Mutex<State>,
}

struct State {
    uncommitted: Vec<Span<Receipt>>,
    heard_at: Instant,
    is_in_call: bool,
    has_successor: bool,
    /// The connection that its last read went out on.
    last_reader: Option<Arc<Caller>>,
}

/// The one call that a consumer is in.
pub(super) struct Turn {
    consumer: Arc<Consumer>,
    caller: Option<Arc<Caller>>,
}

impl Consumers {
    /// Subscribes the group, and gives the new consumer's id.
    pub(super) async fn make(
        front: &Arc<Front>,
        asker: Asker,
        group: GroupName,
        topic: TopicName,
    ) -> Result<String> {
        let state = State {
            uncommitted: Vec::new(),
            heard_at: Instant::now(),
            is_in_call: false,
            has_successor: false,
            last_reader: None,
        };
        let consumer = Arc::new(Consumer { asker, group, topic, state: Mutex::new(state) });
        consumer.lease(0).await?;
        let (id, mut all) = (
            format!("{:032x}", u128::from_le_bytes(crate::random_bytes()?)),
            front.consumers.0.lock(),
        );
        if all.len() >= MOST_CONSUMERS {
            return Err(Refusal(
                code::TOO_OFTEN,
                format!("there are {MOST_CONSUMERS} consumers; keep one, and use it again"),
            ));
        }
        let fellows =
            all.values().filter(|own| own.group == consumer.group && own.topic == consumer.topic);
        fellows.for_each(|own| own.state.lock().has_successor = true);
        all.insert(id.clone(), consumer.clone());
        let (front, own_id) = (front.clone(), id.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = consumer.keep() => {}
                () = front.station.stopped() => {}
                _ = consumer.asker.desk.key.ended() => {}
            }
            front.consumers.0.lock().remove(&own_id);
            consumer.hand_back();
        });
        Ok(id)
    }

    pub(super) fn enter(
        &self,
        asker: &Asker,
        caller: Option<Arc<Caller>>,
        id: &str,
    ) -> Result<Turn> {
        let consumer =
            self.0.lock().get(id).filter(|own| Arc::ptr_eq(&own.asker.desk, &asker.desk)).cloned();
        let unknown = || {
            Refusal(
                code::UNKNOWN_CONSUMER,
                "the consumer is unknown or has lapsed; make another".into(),
            )
        };
        let consumer = consumer.ok_or_else(unknown)?;
        if std::mem::replace(&mut consumer.state.lock().is_in_call, true) {
            let message = "another call of this consumer is under way; read from one thread, or make a consumer for each";
            return Err(Refusal(code::TOO_OFTEN, message.into()));
        }
        // This call would commit a read that its client may never have seen.
        let broken =
            consumer.state.lock().last_reader.take_if(|own| own.has_broken.load(Ordering::SeqCst));
        broken.inspect(|_| consumer.hand_back());
        Ok(Turn { consumer, caller })
    }
}

impl Consumer {
    async fn lease(&self, max: u32) -> Result<Vec<Lease>> {
        let (group, topic) = (self.group.clone(), self.topic.clone());
        Ok(self
            .asker
            .lease(Wish { group, topic, filter: None, max, wait: WAIT, lease: TERM })
            .await?)
    }

    /// It ends when the consumer lapses.
    async fn keep(&self) {
        loop {
            sleep(TICK).await;
            let (silence, has_successor, held) = {
                let state = self.state.lock();
                (
                    if state.is_in_call { Duration::ZERO } else { state.heard_at.elapsed() },
                    state.has_successor,
                    state.uncommitted.clone(),
                )
            };
            if silence > LAPSE {
                return;
            } else if has_successor && silence > SUCCESSION {
                self.hand_back();
            } else if !held.is_empty() {
                let _ = self.asker.desk.work.settle(&held, Verdict::Extend(TERM)).await;
            }
        }
    }

    fn hand_back(&self) {
        let held = std::mem::take(&mut self.state.lock().uncommitted);
        if !held.is_empty() {
            drop(self.asker.desk.work.settle(&held, Verdict::HandBack { seen: true }));
        }
    }
}

impl Turn {
    pub async fn read(&mut self) -> Result<Vec<Lease>> {
        let leases = self.consumer.lease(MOST_MESSAGES).await?;
        let state = &mut *self.consumer.state.lock();
        state.uncommitted.extend(spans_of(&leases));
        state.last_reader = self.caller.clone();
        Ok(leases)
    }

    /// What it has lost meanwhile comes again, which the platform's clients have no code for.
    pub async fn commit(&mut self) -> Result<()> {
        let held = std::mem::take(&mut self.consumer.state.lock().uncommitted);
        if !held.is_empty() {
            self.consumer.asker.desk.work.settle(&held, Verdict::Ack).await?;
        }
        Ok(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let state = &mut *self.consumer.state.lock();
        (state.heard_at, state.is_in_call, state.has_successor) = (Instant::now(), false, false);
    }
}
