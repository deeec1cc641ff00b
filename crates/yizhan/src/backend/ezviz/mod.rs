//! `ezviz://`: an engine in this process, and one puller that fills it from EZVIZ's platform.
//!
//! The platform has no ack for one message. So all that it gives is stored here before it is committed
//! there, and consumers then work on the engine as they do on `file:`.

mod platform;

use std::{
    path::PathBuf,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
pub(crate) use platform::Platform;
use tokio::task::JoinHandle;
use yizhan_core::{
    Error, ErrorKind, GroupName, Result, TopicChange, TopicName,
    operation::{Answer, Call, Command, Join, Manner, Request, Sending},
};
use yizhan_engine::Clock;

use super::{AccessKey, Backend, Channel, embedded::Embedded};
use crate::{connect::DEFAULT_TIMEOUT, link::Link};

/// A read that was stored and not committed comes again after the next start, which may be this late.
const DEDUP_WINDOW: Duration = Duration::from_secs(7 * 86_400);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

pub(crate) struct Ezviz {
    local: Embedded,
    puller: Arc<Mutex<Puller>>,
}

/// It starts with the first consumer, so a client that only looks at dead letters takes nothing.
struct Puller {
    idle: Option<(Platform, Link)>,
    running: Option<(TopicName, JoinHandle<()>)>,
}

impl Ezviz {
    pub async fn open(url: &str, key: Option<AccessKey>, clock: Clock) -> Result<Self> {
        let (mut platform, directory) = Platform::new(url, key)?;
        platform.greet().await?;
        let usual = || Ok::<_, Error>(format!("ezviz-{}", platform.key.name.parse::<GroupName>()?));
        let local = Embedded::open(
            Some((PathBuf::from(directory.map_or_else(usual, Ok)?), Duration::ZERO)),
            clock,
        )
        .await?;
        let link =
            Link::open(Embedded::borrow(local.engine.clone()), "EZVIZ".parse()?, DEFAULT_TIMEOUT)
                .await?;
        Ok(Self {
            local,
            puller: Arc::new(Mutex::new(Puller { idle: Some((platform, link)), running: None })),
        })
    }
}

impl Backend for Ezviz {
    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Channel>>> {
        Box::pin(async {
            Ok(
                Box::new(Watched {
                    local: self.local.connect().await?,
                    puller: self.puller.clone(),
                }) as _,
            )
        })
    }

    fn engine(&self) -> Option<yizhan_engine::Engine> {
        self.local.engine()
    }

    fn reconnects(&self) -> bool {
        false
    }

    fn close(&self) -> BoxFuture<'_, Result<()>> {
        self.puller.lock().stop();
        self.local.close()
    }
}

struct Watched {
    local: Box<dyn Channel>,
    puller: Arc<Mutex<Puller>>,
}

impl Channel for Watched {
    fn put(&mut self, call: &Call) -> Result<()> {
        match &call.request {
            Request::Send(_) => {
                let message = "EZVIZ's platform takes no messages; send through another client";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            Request::Join(join) => self.puller.lock().start(join)?,
            _ => {}
        }
        self.local.put(call)
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<Answer>> {
        self.local.poll_answer(cx)
    }
}

impl Puller {
    fn start(&mut self, join: &Join) -> Result<()> {
        let chosen = self.running.as_ref().map(|(topic, _)| topic);
        let topic = match &join.topics[..] {
            [(topic, _)] if chosen.is_none_or(|chosen| chosen == topic) => topic,
            _ => {
                let message = "an app key has one stream of messages; subscribe every consumer to the same one topic";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        if let Some((platform, link)) = self.idle.take() {
            self.running = Some((
                topic.clone(),
                tokio::spawn(pull(platform, link, join.group.clone(), topic.clone())),
            ));
        }
        Ok(())
    }

    fn stop(&mut self) {
        self.idle = None;
        self.running.iter().for_each(|(_, task)| task.abort());
    }
}

impl Drop for Puller {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn pull(mut platform: Platform, link: Link, group: GroupName, topic: TopicName) {
    let window = TopicChange { dedup_window: Some(DEDUP_WINDOW), ..TopicChange::default() };
    link.call(Request::Command(Command::SetTopic(topic.clone(), window)));
    let store = |messages| {
        let ticket = link.call_with(
            Request::Send(Sending::new(topic.clone(), link.name().clone(), Manner::Atomic)),
            messages,
        );
        async move { ticket.wait().await.map(drop) }
    };
    let mut pause = FIRST_PAUSE;
    while link.closed().is_none() {
        let Err(error) = platform.pull(&group, store).await else {
            pause = FIRST_PAUSE;
            continue;
        };
        tracing::warn!("can't pull {topic}: {}; trying again in {pause:?}", error.message());
        tokio::time::sleep(pause).await;
        // A new token is asked for each time, and asking often gets a caller blocked.
        pause = if error.kind() == ErrorKind::Denied {
            20 * LONGEST_PAUSE
        } else {
            (pause * 2).min(LONGEST_PAUSE)
        };
    }
}
