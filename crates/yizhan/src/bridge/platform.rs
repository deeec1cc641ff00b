//! Copying from EZVIZ's platform, which has one stream and no offsets.

use yizhan_core::{Batch, BatchBuilder, Carriage, Result, TopicName};

use super::{Bridge, Until, log::Load};
use crate::backend::ezviz::Platform;

impl Bridge {
    pub(super) async fn pump_from_ezviz(
        &self,
        platform: &mut Platform,
        topic: &TopicName,
        until: Until,
    ) -> Result<()> {
        let store = async |read: Batch| {
            let (mut messages, mut count) = (BatchBuilder::default(), 0);
            for message in read.into_envelopes() {
                let dedup_key = self.target.yizhan().and(message.dedup_key());
                messages.push_carried(&message, Carriage { note: None, due: None, dedup_key })?;
                count += 1;
            }
            self.write_in_turn(topic, messages.finish(), count).await
        };
        let group = "group1".parse()?;
        while platform.pull(&group, store).await? > 0 || until == Until::Stopped {
            self.tally.note(topic.as_str(), &Ok(()));
        }
        Ok(())
    }

    /// For a source that has no lanes. The count so far turns the loads through the target's queues.
    pub(super) async fn write_in_turn(
        &self,
        topic: &TopicName,
        messages: Batch,
        count: u32,
    ) -> Result<()> {
        let runs = vec![(count, self.tally.counts().carried as u16)];
        self.target.write(topic, Load { messages, runs, bookmarks: Vec::new() }).await?;
        self.tally.counts().carried += u64::from(count);
        Ok(())
    }
}
