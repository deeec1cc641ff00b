//! Cancelling a delayed message, by the handle that its send was answered with.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::SystemTime,
};

use yizhan_core::{Batch, MessageId, Result, Timestamp, TopicName, operation::Reply};
use yizhan_wire::grpc::{RecallMessage, Recalled};

use super::{Cluster, only, proxy::Caller};
use crate::capability::unsupported;

const TIMERS_REMEMBERED: usize = 100_000;

/// What it takes to cancel the delayed messages that this client has sent. No one else can find them.
#[derive(Default)]
pub(super) struct Timers {
    by_id: HashMap<MessageId, (TopicName, Caller, String)>,
    by_time: BTreeSet<(Timestamp, MessageId)>,
}

impl Cluster {
    pub(super) async fn cancel(
        self: Arc<Self>,
        topic: TopicName,
        id: MessageId,
    ) -> Result<(Reply, Batch)> {
        let Some((_, caller, handle)) =
            self.timers.lock().find(id).filter(|(own, ..)| *own == topic)
        else {
            return Err(unsupported(format_args!(
                "cancels a delayed message only before it is due and only for the client that sent it, and this \
                 one has no such {id}; have the handler check that it is still wanted"
            )));
        };
        let request = RecallMessage { topic: Some(self.access.resource(topic.as_str())), handle };
        // A broker whose recallMessageEnable is off answers as if it had failed, so once is enough.
        caller.call::<Recalled>("RecallMessage", &request, self.deadline()).await?;
        self.timers.lock().by_id.remove(&id);
        only(Reply::Changed(1))
    }
}

impl Timers {
    pub fn note(&mut self, id: MessageId, due: Timestamp, handle: (TopicName, Caller, String)) {
        self.by_id.insert(id, handle);
        self.by_time.insert((due, id));
        self.forget_old();
    }

    fn find(&mut self, id: MessageId) -> Option<(TopicName, Caller, String)> {
        self.forget_old();
        self.by_id.get(&id).cloned()
    }

    fn forget_old(&mut self) {
        let now = Timestamp::from(SystemTime::now());
        while let Some(&(due, id)) = self.by_time.first()
            && (due <= now || self.by_time.len() > TIMERS_REMEMBERED)
        {
            self.by_time.pop_first();
            self.by_id.remove(&id);
        }
    }
}
