//! Moving the timers that wait on a Yizhan source. A mirror leaves them, and carries each as it falls
//! due, since until then a program there can still cancel it.

use yizhan_core::{
    BatchBuilder, Carriage, Envelope, Error, Result, TopicName,
    operation::{BridgeCall, Query, Reply, Request, Which},
};

use super::{Bridge, OWN_GROUPS, is_blameless, log::Load, native::damaged};

/// Has Yizhan store a timer once, though it is carried again or falls due on the source meanwhile.
pub(super) fn dedup_key(message: &Envelope, stored_at: u64) -> String {
    format!("{}@{stored_at}", message.id())
}

impl Bridge {
    pub(super) async fn move_timers(&self, topic: &TopicName) -> Result<()> {
        let Some(source) = self.source.yizhan() else { return Ok(()) };
        // A group that stays on the source still needs them there.
        let groups = source.0.admin().topic(topic.as_str()).await?.groups;
        let leaves = |group| {
            self.options.groups.contains(group)
                || *group == self.name
                || group.as_str().starts_with(OWN_GROUPS)
        };
        let (is_move, mut after, mut refused) =
            (groups.iter().all(leaves), None, None::<(u64, Error)>);
        loop {
            let listed = source
                .ask(Request::Query(Query::Scheduled(topic.clone(), Which::All, after)))
                .await?;
            let (Reply::Waiting(list), messages) = listed else { return Err(Reply::unexpected()) };
            let Some(last) = list.last() else { break };
            after = Some((last.due.unwrap_or_default(), last.handle));
            // One with no timer of its own is about to be released.
            let timers = messages.pair_with(list, |timer| timer.damaged);
            let timers = Vec::from_iter(
                timers
                    .filter(|(_, message)| message.as_ref().is_none_or(|own| own.due().is_some())),
            );
            // RocketMQ takes them one at a time, and can refuse some.
            let mut handles = Vec::new();
            for chunk in timers.chunks(if self.target.yizhan().is_some() { usize::MAX } else { 1 })
            {
                let carrying = async {
                    let mut batch = BatchBuilder::default();
                    for (timer, message) in chunk {
                        let message = message.as_ref().ok_or_else(damaged)?;
                        let key = self
                            .target
                            .yizhan()
                            .map(|_| dedup_key(message, timer.stored_at.as_micros()));
                        batch.push_carried(
                            message,
                            Carriage { note: None, due: timer.due, dedup_key: key.as_deref() },
                        )?;
                    }
                    let runs = vec![(chunk.len() as u32, self.tally.counts().timers as u16)];
                    self.target
                        .write(
                            topic,
                            Load { messages: batch.finish(), runs, bookmarks: Vec::new() },
                        )
                        .await
                };
                match carrying.await {
                    Ok(()) => {
                        handles.extend(chunk.iter().map(|(timer, _)| timer.handle));
                        self.tally.counts().timers += chunk.len() as u64;
                    }
                    Err(error) if is_blameless(&error) => return Err(error),
                    Err(error) => {
                        refused = Some((
                            refused.map_or(0, |(count, _)| count) + chunk.len() as u64,
                            error,
                        ))
                    }
                }
            }
            if is_move {
                source.ask(BridgeCall::Withdraw(topic.clone(), handles)).await?;
            }
        }
        let Some((count, error)) = refused else { return Ok(()) };
        let last = after.map(|(due, _)| due).unwrap_or_default();
        Err(Error::new(
            error.kind(),
            format!(
                "{count} stay on the source, since {}. A bridge that mirrors carries each as it falls due, and the last is due at {last}",
                error.message()
            ),
        ))
    }
}
