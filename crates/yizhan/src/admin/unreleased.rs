//! Messages that wait for a timer or a decision.

use yizhan_core::{
    MessageId, Result,
    operation::{Command, Query, Which},
};

use super::{Admin, Listing, UnreleasedMessage};

impl Admin {
    /// A topic's delayed messages that are committed and wait for their time, soonest first.
    pub fn scheduled(&self, topic: impl AsRef<str>, which: Which) -> Listing<UnreleasedMessage> {
        let topic = topic.as_ref().to_owned();
        self.list(UnreleasedMessage::all_in, move |last| {
            let after = last.map(|last| (last.due.unwrap_or_default(), last.handle));
            Ok(Query::Scheduled(topic.parse()?, which.clone(), after))
        })
    }

    /// The half messages of every topic that nobody has decided, oldest first.
    pub fn undecided(&self) -> Listing<UnreleasedMessage> {
        self.list(UnreleasedMessage::all_in, |last| {
            Ok(Query::Undecided(last.map(|last| last.handle)))
        })
    }

    /// Commits a half message in its producer's place.
    pub async fn commit(&self, topic: impl AsRef<str>, id: MessageId) -> Result<()> {
        self.command(Command::Commit(topic.as_ref().parse()?, id)).await
    }

    /// Rolls a half message back in its producer's place.
    pub async fn roll_back(&self, topic: impl AsRef<str>, id: MessageId) -> Result<()> {
        self.command(Command::RollBack(topic.as_ref().parse()?, id)).await
    }
}
