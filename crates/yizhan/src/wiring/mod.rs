//! Queues that are declared in files: Kingdee Cosmic's XML, Spring's `application.yml` and
//! `.properties`, and our own TOML. A program registers handlers by name, and starts the wiring.
//!
//! ```
//! # #[tokio::main] async fn main() -> yizhan::Result<()> {
//! use yizhan::{Delivery, Message, wiring::{Source, Wiring}};
//!
//! # let kit = yizhan::testing::TestKit::new().await?;
//! # let mq = kit.client();
//! let xml = r#"
//!     <root><region name="fi">
//!         <queue name="vouchers" appid="gl"><consumer class="PostVoucher"/></queue>
//!     </region></root>"#;
//! let app = Wiring::files()
//!     .standard([Source::text("standard.xml", xml)]) // or a path
//!     .load()?
//!     .handler("PostVoucher", |voucher: Delivery| async move { Ok(voucher.ack()) })
//!     .start(&mq)
//!     .await?;
//!
//! app.publisher(("fi", "vouchers"))?.send(Message::text("debit 10")).await?;
//! # kit.idle().await;
//! # assert_eq!(mq.admin().group("fi.vouchers").await?.subscriptions[0].acked, 1);
//! # Ok(()) }
//! ```

mod app;
mod cosmic;
mod entry;
mod files;
mod merge;
mod model;
#[cfg(feature = "rocketmq")]
mod mqadmin;
mod own;
mod problem;
mod publisher;
mod settings;
mod source;
mod spring;

use std::{collections::BTreeMap, fmt, sync::Arc};

pub use app::App;
use app::Runner;
pub use files::{Files, Report};
use futures_util::future::try_join_all;
pub use model::{Action, Broker, ConsumerEntry, Queue, QueueName};
pub use problem::{Place, Problem};
use problem::{nearest, refuse_errors};
pub use publisher::Publisher;
pub use source::Source;
pub use yizhan_core::operation::Secret;
use yizhan_core::{Error, Result, operation::RewindTo};

use crate::{Capability, Client, Delivery, HandlerError, OnError, Outcome, Slice, handler::boxed};

/// Files that have been read and found sound, and the handlers that are to run their consumers.
#[must_use]
pub struct Wiring {
    report: Report,
    /// By name. One that is run elsewhere has none.
    runners: BTreeMap<String, Option<Runner>>,
    registered_twice: Option<String>,
}

impl Wiring {
    /// Starts naming the files.
    pub fn files() -> Files {
        Files::default()
    }

    fn new(report: Report) -> Self {
        Self { report, runners: BTreeMap::new(), registered_twice: None }
    }

    /// What the files declare, and their warnings.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Connects to the broker that the files name.
    pub async fn connect(&self) -> Result<Client> {
        let unnamed =
            "the wiring names no broker; give it a nameSrvAddr or a url, or use Client::connect";
        let Broker { url, access_key, secret_key } = &self.report.broker;
        let builder = match access_key.as_ref().zip(secret_key.as_ref()) {
            Some((name, secret)) => Client::builder().access_key(name.expose(), secret.expose()),
            None => Client::builder(),
        };
        builder.connect(url.as_ref().ok_or_else(|| Error::invalid(unnamed))?).await
    }

    /// Gives a publisher before the start, as for a handler that sends. See [`App::publisher`].
    pub fn publisher<'a>(&self, mq: &Client, queue: impl Into<QueueName<'a>>) -> Result<Publisher> {
        Publisher::find(&self.report.queues, mq, queue.into())
    }

    /// Registers a handler under the name that the files know it by: a Cosmic `class`, a Spring
    /// queue's key, or a `handler`. It can be [typed or blocking](crate::handler).
    pub fn handler<H, F>(self, name: impl Into<String>, handler: H) -> Self
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Outcome, HandlerError>> + Send + 'static,
    {
        self.register(name.into(), Some(Runner::Each(boxed(handler))))
    }

    /// Registers a handler of [slices](crate::BatchConsumer). They have up to 32 messages and wait
    /// for none, unless the file says otherwise.
    pub fn batch_handler<H, F>(self, name: impl Into<String>, handler: H, on_error: OnError) -> Self
    where
        H: Fn(Slice) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Outcome, HandlerError>> + Send + 'static,
    {
        self.register(name.into(), Some(Runner::Batch(boxed(handler), on_error)))
    }

    /// Says that another program has this handler, so its absence here is no mistake.
    pub fn elsewhere(self, name: impl Into<String>) -> Self {
        self.register(name.into(), None)
    }

    /// Makes the topics and groups, and gives each group its declared filter at once. It can be
    /// repeated. For each queue of the report, it gives the broker's refusal if that is a custom
    /// queue which the broker has as standard. On a RocketMQ cluster it only checks the topics.
    pub async fn apply(&self, mq: &Client) -> Result<Vec<Option<Problem>>> {
        let (queues, admin) = (&self.report.queues, &mq.admin());
        let refusals = app::declare(mq, queues).await?;
        if !mq.can(Capability::GroupSettings) {
            return Ok(refusals);
        }
        let allowed = queues.iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none());
        let mut filtering = Vec::new();
        for (Queue { topic, consumers, .. }, _) in allowed {
            filtering.extend(consumers.iter().filter(|entry| !entry.broadcast).map(|entry| {
                let filter = entry.filter.clone();
                admin.subscribe(entry.group.as_str(), topic.as_str(), filter, RewindTo::Start)
            }));
        }
        try_join_all(filtering).await?;
        Ok(refusals)
    }

    /// Makes the topics and groups, and starts this node's consumers. If one of them has no
    /// handler, it fails before it does anything. Those that name a command are left to `yizhan run`.
    pub async fn start(self, mq: &Client) -> Result<App> {
        if let Some(name) = &self.registered_twice {
            return Err(Error::invalid(format!(
                "the handler {name} is registered twice; keep one"
            )));
        }
        let mut missing = Vec::new();
        let runners = self.select(|entry| {
            let Action::Handler(name) = &entry.action else { return None };
            let runner = self.runners.get(name);
            missing.extend(runner.is_none().then(|| entry.place.error(self.no_handler(name))));
            runner?.clone()
        });
        refuse_errors(&missing)?;
        let app = App::start(mq, self.report.queues, runners).await?;
        app.refused().iter().for_each(|refusal| tracing::error!("{refusal}"));
        Ok(app)
    }

    /// Like [`start`](Self::start), for the consumers that name a command and no others. `run` is
    /// given the command, the group and the delivery. This is what `yizhan run` does.
    #[doc(hidden)]
    pub async fn start_commands<R, F>(self, mq: &Client, run: R) -> Result<App>
    where
        R: Fn(String, String, Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Outcome, HandlerError>> + Send + 'static,
    {
        let run = Arc::new(run);
        let runners = self.select(|entry| {
            let Action::Command(command) = entry.action.clone() else { return None };
            let (run, group) = (run.clone(), entry.group.to_string());
            Some(Runner::Command(boxed(move |one| run(command.clone(), group.clone(), one))))
        });
        if runners.iter().all(Vec::is_empty) {
            return Err(Error::invalid(
                "no consumer of this node names a command; give one a command in place of its class",
            ));
        }
        App::start(mq, self.report.queues, runners).await
    }

    fn register(mut self, name: String, runner: Option<Runner>) -> Self {
        if self.runners.insert(name.clone(), runner).is_some() {
            self.registered_twice = Some(name);
        }
        self
    }

    /// For each queue, the consumers that this node runs.
    fn select(
        &self,
        mut runner_of: impl FnMut(&ConsumerEntry) -> Option<Runner>,
    ) -> Vec<Vec<(ConsumerEntry, Runner)>> {
        let Report { queues, appids, .. } = &self.report;
        let of_queue = |Queue { appid, consumers, .. }: &Queue| {
            let is_ours =
                appids.as_ref().is_none_or(|ours| appid.iter().any(|id| ours.contains(id)));
            let ours = consumers.iter().filter(|_| is_ours);
            ours.filter_map(|entry| runner_of(entry).map(|runner| (entry.clone(), runner)))
                .collect()
        };
        queues.iter().map(of_queue).collect()
    }

    fn no_handler(&self, name: &str) -> String {
        let hint = match nearest(name, self.runners.keys().map(String::as_str)) {
            Some(nearest) => format!("the nearest is {nearest}"),
            None => "none is at all".to_owned(),
        };
        format!(
            "no handler is registered as {name}, and {hint}; register it, or if another program \
             has it, say so with `elsewhere`"
        )
    }
}

impl fmt::Debug for Wiring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wiring")
            .field("report", &self.report)
            .field("handlers", &self.runners.keys())
            .finish()
    }
}
