//! A client as a proxy knows one: a `Telemetry` stream that says what it is, and heartbeats. A proxy
//! takes a client for a producer or for a consumer of one group, so we have a session for each.

use std::time::Duration;

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{self, Instant},
};
use yizhan_core::TopicName;
use yizhan_wire::grpc::{Agent, Check, Done, Notice, Presence, Settings};

use super::{
    access::VERSION,
    fault::Fault,
    grpc::Answers,
    proxy::{Caller, ONE_TRY, hung_up},
};

const HEARTBEAT: Duration = Duration::from_secs(10);
const REOPEN_PAUSE: Duration = Duration::from_millis(250);

/// It is reopened whenever it breaks, until this is dropped.
pub(super) struct Session {
    pub caller: Caller,
    /// Its settings, as the proxy completed them.
    pub settings: Settings,
    _in_use: oneshot::Sender<()>,
}

/// A question about a half message, with its topic and the proxy to answer.
pub(super) type Asked = (TopicName, Caller, Check);

/// Where a session reports.
#[derive(Default)]
pub(super) struct Listeners {
    pub is_open: Option<watch::Sender<bool>>,
    /// For a producer of this one topic.
    pub checks: Option<(TopicName, mpsc::Sender<Asked>)>,
}

struct Keeper {
    caller: Caller,
    settings: Settings,
    listeners: Listeners,
}

impl Session {
    pub async fn open(
        caller: Caller,
        settings: Settings,
        listeners: Listeners,
    ) -> Result<Self, Fault> {
        let settings = Settings {
            access_point: Some(caller.proxy.endpoints.clone()),
            timeout: Some(ONE_TRY.into()),
            agent: Some(Agent { language: Agent::RUST, version: VERSION.into() }),
            ..settings
        };
        let keeper = Keeper { caller: caller.clone(), settings, listeners };
        let ((settings, open), (in_use, unused)) = (keeper.open().await?, oneshot::channel());
        tokio::spawn(async move {
            tokio::select! {
                () = keeper.keep(open) => {}
                _ = unused => drop(keeper.announce("NotifyClientTermination").await),
            }
        });
        Ok(Self { caller, settings, _in_use: in_use })
    }
}

impl Keeper {
    async fn open(&self) -> Result<(Settings, Answers), Fault> {
        let hello = Notice { settings: Some(self.settings.clone()), ..Notice::default() };
        let (answer, theirs) = self.caller.converse(hello).await?;
        // Anything else that comes first is a check, and will come again.
        answer.status.into_iter().try_for_each(|status| Fault::check(Some(status)))?;
        Ok((answer.settings.unwrap_or_default(), theirs))
    }

    async fn keep(&self, mut open: Answers) {
        loop {
            let fault = self.attend(open).await;
            tracing::debug!("a session with a RocketMQ proxy has ended: {}", fault.cause);
            open = loop {
                match self.open().await {
                    Ok((_, open)) => break open,
                    Err(fault) if self.report(false) => {
                        tracing::warn!("{}; redialling", fault.of_query().message())
                    }
                    Err(_) => {}
                }
                time::sleep(REOPEN_PAUSE).await;
            };
            self.report(true);
            time::sleep(REOPEN_PAUSE).await;
        }
    }

    /// Goes on until the stream breaks, or the calls have moved to another connection.
    async fn attend(&self, mut theirs: Answers) -> Fault {
        let mut line = self.caller.proxy.line.subscribe();
        let mut beats = time::interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        beats.set_missed_tick_behavior(time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                notice = theirs.next::<Notice>() => match notice {
                    Ok(Some(notice)) => {
                        if let Some(((topic, checks), check)) = self.listeners.checks.as_ref().zip(notice.check) {
                            // One that finds no room is asked again.
                            let _ = checks.try_send((topic.clone(), self.caller.clone(), check));
                        }
                    }
                    Ok(None) => return hung_up(),
                    Err(fault) => return fault,
                },
                _ = beats.tick() => if let Err(fault) = self.announce("Heartbeat").await {
                    return fault;
                },
                _ = line.changed() => return Fault::unanswered("another call got no answer"),
            }
        }
    }

    async fn announce(&self, method: &str) -> Result<Done, Fault> {
        let group = self.settings.consuming.as_ref().and_then(|own| own.group.clone());
        let presence = Presence { group, role: self.settings.role.unwrap_or_default() };
        self.caller.call(method, &presence, Instant::now() + ONE_TRY).await
    }

    /// Says whether that is news to anyone.
    fn report(&self, is_open: bool) -> bool {
        let change = |was_open: &mut bool| std::mem::replace(was_open, is_open) != is_open;
        self.listeners.is_open.as_ref().is_some_and(|own| own.send_if_modified(change))
    }
}
