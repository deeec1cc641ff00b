//! Carrying topics, and groups with their places, from one broker to another. This is what
//! `yizhan bridge` runs, and `docs/bridge.md` describes it.
//!
//! A broker is read as a `log`: lanes of messages at offsets. A `pump` copies each topic, and marks
//! each copy with its `origin`. From those marks, `groups` tells which copies a group has finished.

mod bookmark;
mod classic;
mod failed;
mod groups;
mod leased;
mod leftovers;
mod loading;
mod log;
mod native;
mod origin;
mod plan;
mod platform;
mod progress;
mod pump;
mod side;
mod timers;
mod tracks;

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::join_all;
pub use plan::{GroupPlan, Plan, TopicPlan};
pub use progress::Progress;
use progress::Tally;
use siphasher::sip::SipHasher24;
use tokio::time;
use yizhan_core::{Error, ErrorKind, GroupName, Result, TopicName};

use self::{log::Log, side::Side};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const FOLLOWING_PERIOD: Duration = Duration::from_secs(2);

/// What a bridge is to carry.
#[derive(Clone, Default)]
pub struct Options {
    /// The topics. With none, it is all that the source has when the bridge opens.
    pub topics: Vec<TopicName>,
    /// The groups that are to keep their places.
    pub groups: Vec<GroupName>,
    /// The bridge's own group on the source. The default depends on the target.
    pub name: Option<GroupName>,
    /// Messages to leave behind, each as a problem has named it.
    pub skips: BTreeSet<String>,
    /// Whether it is only to be asked for its plan, and so must change nothing.
    pub is_dry_run: bool,
}

/// Two brokers, and what is to go from one to the other.
pub struct Bridge {
    source: Side,
    target: Side,
    name: GroupName,
    options: Options,
    tally: Tally,
    memory: failed::Memory,
}

/// Whether the work is to end.
#[derive(Clone, Copy, PartialEq)]
enum Until {
    Stopped,
    CaughtUp,
}

impl Bridge {
    /// Connects to both. Each is any URL that a [`Client`](crate::Client) takes.
    pub async fn open(from: &str, to: &str, mut options: Options) -> Result<Self> {
        let (mut source, mut target) = (Side::connect(from).await?, Side::connect(to).await?);
        if target.platform.is_some()
            || (source.platform.is_some()
                && (options.topics.len() != 1 || !options.groups.is_empty()))
        {
            return Err(Error::invalid(
                "ezviz:// is only a source; name one --topic for its messages, and no --group",
            ));
        } else if !options.groups.is_empty() && (source.log.is_none() || target.log.is_none()) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "a proxy shows no group's place; give the cluster's name server as rocketmq4://HOST:9876",
            ));
        }
        if options.topics.is_empty() {
            let unlisted = || Error::invalid("a proxy lists no topics; name each with --topic");
            options.topics = source.log.as_ref().ok_or_else(unlisted)?.topics().await?;
        }
        options.topics = Vec::from_iter(BTreeSet::from_iter(options.topics));
        options.groups = Vec::from_iter(BTreeSet::from_iter(options.groups));
        if options.topics.is_empty() {
            return Err(Error::new(ErrorKind::NotFound, "the source has no topic; check its URL"));
        }
        for side in [&mut source, &mut target] {
            side.identify(&options.topics, options.is_dry_run).await?;
        }
        if source.identity == target.identity {
            return Err(Error::invalid(format!(
                "both sides are known as {}; if they are two clusters of one name, add ?name=NAME to a URL",
                source.identity
            )));
        }
        let hash = SipHasher24::new().hash(target.identity.as_bytes()) as u32;
        let name =
            options.name.clone().map_or_else(|| format!("{OWN_GROUPS}{hash:08x}").parse(), Ok)?;
        if options.groups.contains(&name) {
            return Err(Error::invalid(format!(
                "{name} can't be both the bridge's own group and one to carry"
            )));
        }
        if let Some(Log::RocketMq(source)) = &mut source.log
            && source.classic.is_ons
        {
            source.reader = source.classic.name(name.as_str());
        }
        Ok(Self {
            source,
            target,
            name,
            options,
            tally: Tally::default(),
            memory: failed::Memory::default(),
        })
    }

    /// How far it has come, and what is in its way.
    pub fn progress(&self) -> Progress {
        self.tally.snapshot()
    }

    /// Carries each message as it comes, and has the groups' places on the target follow those on the
    /// source. It goes on through any problem until it is dropped, which is safe at any moment.
    pub async fn mirror(&self) {
        let pumps = self.options.topics.iter().map(|topic| {
            self.keep_at(topic.as_str(), Until::Stopped, || self.pump(topic, Until::Stopped))
        });
        let groups = self.options.groups.iter().map(async |group| {
            loop {
                self.follow(group, Until::Stopped).await;
                time::sleep(FOLLOWING_PERIOD).await;
            }
        });
        tokio::join!(join_all(pumps), join_all(groups));
    }

    /// Carries all that the source has now, with its timers and the groups' retries. It has done so
    /// unless its [progress](Self::progress) has a problem afterwards.
    pub async fn finish(&self) {
        // First, since one that is committed later might be behind the pump's goal.
        self.keep_at("what no bridge carries", Until::CaughtUp, || self.check_leftovers()).await;
        let topics = self.options.topics.iter().map(async |topic| {
            self.keep_at(&format!("the timers of {topic}"), Until::CaughtUp, || {
                self.move_timers(topic)
            })
            .await;
            self.keep_at(topic.as_str(), Until::CaughtUp, || self.pump(topic, Until::CaughtUp))
                .await;
        });
        join_all(topics).await;
        join_all(self.options.groups.iter().map(|group| self.follow(group, Until::CaughtUp))).await;
    }

    /// Closes both connections. On `file:` that unlocks the directory.
    pub async fn close(&self) -> Result<()> {
        let (source, target) = tokio::join!(self.source.close(), self.target.close());
        source.and(target)
    }

    /// Starts some work afresh after each failure. Work that is to end gives up on one that lasts.
    async fn keep_at<F: Future<Output = Result<()>>>(
        &self,
        subject: &str,
        until: Until,
        work: impl Fn() -> F,
    ) {
        let mut pause = FIRST_PAUSE;
        loop {
            let started = time::Instant::now();
            let outcome = work().await;
            self.tally.note(subject, &outcome);
            let Err(error) = outcome else { return };
            pause = if started.elapsed() > LONGEST_PAUSE && until == Until::Stopped {
                FIRST_PAUSE
            } else {
                pause
            };
            if until == Until::CaughtUp && (!is_blameless(&error) || pause == LONGEST_PAUSE) {
                return;
            }
            time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Both sides, where both can be read by offset.
    fn logs(&self) -> Option<(&Log, &Log)> {
        self.source.log.as_ref().zip(self.target.log.as_ref())
    }
}

/// What the default name of a bridge's own group starts with. Aliyun takes only a `GID_`.
const OWN_GROUPS: &str = "GID_yizhan_bridge_";

/// Whether a failure is the fault of no message, and may go by itself.
fn is_blameless(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown | ErrorKind::InUse)
}
