//! The stream that each client keeps open: its settings, and check-back.

use std::time::Duration;

use futures_util::{Stream, stream};
use tokio::{sync::mpsc, time::timeout};
use yizhan_core::{GroupName, RetryPolicy, TopicName, limits, operation::Reply};
use yizhan_wire::grpc::{
    Backoff, Check, Exponential, Metrics, Notice, Parcel, Resource, Settings, Status, Steps, kind,
};

use super::{
    Asker, Refusal, Result,
    notices::Notices,
    receive::{FAILED, filter_of},
};
use crate::check_back;

const UNREAD_NOTICES: usize = 4;
/// How long a client may leave its stream unread. A check is then put off, and an answer ends the stream.
const READING_PATIENCE: Duration = Duration::from_secs(10);
const BATCH: i32 = 32;
const WAIT: Duration = Duration::from_secs(20);

/// These producers have no group, so any producer of a topic is asked about its half messages.
pub(super) fn producers_of(topic: &TopicName) -> GroupName {
    let hashed = || format!("%GRPC%{:X}", xxhash_rust::xxh3::xxh3_64(topic.as_str().as_bytes()));
    format!("%GRPC%{topic}").parse().or_else(|_| hashed().parse()).expect("a hash is short enough")
}

impl Asker {
    /// The client lasts no longer than its latest stream.
    pub(super) fn converse(self, mut said: Notices) -> impl Stream<Item = Notice> {
        let (notices, mut told) = mpsc::channel(UNREAD_NOTICES);
        self.client.state.lock().notices = Some(notices.clone());
        tokio::spawn(async move {
            let answering = async {
                while let Some(notice) = said.next().await {
                    let Some(settings) = notice.settings else { continue };
                    let status = self
                        .take_up(&settings)
                        .await
                        .map_or_else(|Refusal(own)| own, |()| Status::ok());
                    let answer = Notice {
                        status: Some(status),
                        settings: Some(complete(settings)),
                        check: None,
                    };
                    if timeout(READING_PATIENCE, notices.send(answer)).await.is_err() {
                        break;
                    }
                }
            };
            tokio::select! {
                () = answering => {}
                () = self.client.over() => {}
            }
            let latest = self.client.state.lock().notices.clone();
            if latest.is_some_and(|latest| latest.same_channel(&notices)) {
                self.client.end();
            }
        });
        stream::poll_fn(move |context| told.poll_recv(context))
    }

    /// Subscribes a consumer now, so that it misses nothing that is sent once it has started.
    async fn take_up(&self, settings: &Settings) -> Result<()> {
        for topic in settings.publishing.iter().flat_map(|own| &own.topics) {
            self.await_checks(topic.clone())?;
        }
        if let Some(consuming) = &settings.consuming {
            for interest in &consuming.interests {
                let (group, topic) =
                    (self.group(consuming.group.as_ref())?, self.topic(interest.topic.as_ref())?);
                // Each of its receives gets the refusal. Here it would only make a client hang.
                let _ = self.client.member(group, topic, filter_of(interest.filter.as_ref())).await;
            }
        }
        Ok(())
    }

    /// Has the client asked about a topic's half messages from now on.
    pub(super) fn await_checks(&self, resource: Resource) -> Result<()> {
        let (topic, client) = (self.topic(Some(&resource))?, self.client.clone());
        {
            let checked = &mut client.state.lock().checked;
            if checked.contains(&topic) {
                return Ok(());
            }
            limits::PRODUCERS.check(checked.len() + 1)?;
            checked.insert(topic.clone());
        }
        let poll = check_back::poll(producers_of(&topic));
        tokio::spawn(async move {
            let asking = async {
                while let Ok((reply, messages)) =
                    client.line.call_with(poll.clone(), Default::default()).await
                {
                    let notices = client.state.lock().notices.clone();
                    let (Reply::Waiting(halves), Some(notices)) = (reply, notices) else {
                        continue;
                    };
                    for (half, message) in messages.pair_with(halves, |half| half.damaged) {
                        let Some(message) = message else { continue };
                        let mut parcel = Parcel::of(&message, resource.clone(), half.stored_at);
                        // Or a stream that nobody reads would keep the room of the whole answer.
                        parcel.body = parcel.body.to_vec().into();
                        parcel.head.get_or_insert_default().kind = kind::TRANSACTION;
                        let check =
                            Check { message: Some(parcel), transaction: message.id().to_string() };
                        let notice = Notice {
                            status: Some(Status::ok()),
                            settings: None,
                            check: Some(check),
                        };
                        if timeout(READING_PATIENCE, notices.send(notice)).await.is_err() {
                            break;
                        }
                    }
                }
            };
            tokio::select! {
                () = asking => {}
                () = client.over() => {}
            }
        });
        Ok(())
    }
}

/// Producers take only an exponential backoff. A consumer needs one too, though ours decides.
fn complete(mut settings: Settings) -> Settings {
    if let Some(publishing) = &mut settings.publishing {
        (publishing.max_body, publishing.checks_kinds) = (limits::BODY.max as i32, true);
        let [first, longest] = [100, 1000].map(|ms| Some(Duration::from_millis(ms).into()));
        let exponential = Some(Exponential { first, longest, factor: 2.0 });
        settings.backoff = Some(Backoff { attempts: 3, exponential, steps: None });
    }
    if let Some(consuming) = &mut settings.consuming {
        // The engine leases one message of a key at a time, so the client need not keep order.
        (consuming.is_ordered, consuming.batch) = (Some(false), Some(BATCH));
        consuming.wait = Some(WAIT.into());
        let (attempts, steps) = (
            RetryPolicy::default().max_retries as i32 + 1,
            Some(Steps { waits: vec![FAILED.into()] }),
        );
        settings.backoff = Some(Backoff { attempts, exponential: None, steps });
    }
    Settings { metrics: Some(Metrics { are_on: false }), ..settings }
}
