//! `yizhan run`.

use anyhow::{Result, bail, ensure};
use futures_util::future::join_all;
use yizhan::{Client, Delivery, HandlerError, Listener, Outcome};
use yizhan_core::limits;

use crate::{
    exec,
    output::{self, inert},
    signals::StopSignals,
    wiring,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    wiring: wiring::Arguments,
    /// Run only the consumers of this application. It can be repeated
    #[arg(long = "appid", value_name = "APPID")]
    appids: Vec<String>,
}

pub async fn run(arguments: Arguments, mq: &Client, json: bool) -> Result<()> {
    let (files, appids) = (arguments.wiring.files()?, arguments.appids);
    let files = if appids.is_empty() { files } else { files.only_appids(appids) };
    let wiring = wiring::load(files.check(), json)?;
    let consumers = wiring.report().queues.iter().flat_map(|queue| &queue.consumers);
    let declared = consumers.count();
    let mut signals = StopSignals::catch()?;
    let app = wiring.start_commands(mq, handle).await?;
    app.refused().iter().for_each(|refusal| output::note(inert(&refusal.to_string())));
    let count = app.listeners().len();
    ensure!(count > 0, "the broker has refused every consumer");
    output::note(format_args!("running {count} of the {declared} declared consumers"));

    tokio::select! {
        () = signals.next() => {}
        mut reasons = join_all(app.listeners().iter().map(Listener::stopped)) => {
            bail!("every consumer has stopped: {}", reasons.remove(0));
        }
    }
    output::note("waiting for the running commands; signal again to kill them");
    tokio::select! {
        stopped = app.shutdown(limits::DELAY) => Ok(stopped?),
        () = signals.next() => Ok(()),
    }
}

async fn handle(
    script: String,
    group: String,
    delivery: Delivery,
) -> Result<Outcome, HandlerError> {
    let ran = exec::run(&script, &group, &delivery).await;
    let Err(reason) = ran.unwrap_or_else(|cause| Err(format!("can't run the command: {cause}")))
    else {
        return Ok(Outcome::Ack);
    };
    output::note(format_args!(
        "attempt {} at {} failed in {group}",
        delivery.attempt(),
        delivery.id()
    ));
    Err(reason.into())
}
