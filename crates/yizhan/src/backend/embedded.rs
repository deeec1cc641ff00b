//! `file:` and `memory:`, which hand calls straight to an engine in this process.

use std::{
    path::PathBuf,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{StreamExt, future::BoxFuture};
use yizhan_core::{
    Error, ErrorKind, Result,
    operation::{Answer, Call},
};
use yizhan_engine::{
    Answers, Clock, Connection, Engine, Opening, Options,
    disk::{FileDisk, MemoryDisk},
};

use super::{Backend, Channel};

pub(crate) struct Embedded {
    pub engine: Engine,
    /// An engine that the program opened itself is the program's to close.
    owned: bool,
}

impl Embedded {
    /// Opens a data directory whose lock it may wait for, or with `None`, an empty store in memory.
    pub async fn open(directory: Option<(PathBuf, Duration)>, clock: Clock) -> Result<Self> {
        let options = Options { clock, ..Opening::Embedded.into() };
        let opening = tokio::task::spawn_blocking(move || match directory {
            Some((directory, wait)) => {
                Engine::open(FileDisk::open_within(directory, wait)?, options)
            }
            None => Engine::open(MemoryDisk::default(), options),
        });
        let interrupted = |cause| Error::new(ErrorKind::Unavailable, format!("opening: {cause}"));
        Ok(Self { engine: opening.await.map_err(interrupted)??, owned: true })
    }

    pub fn borrow(engine: Engine) -> Self {
        Self { engine, owned: false }
    }
}

impl Backend for Embedded {
    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Channel>>> {
        Box::pin(async {
            let (connection, answers) = self.engine.connect(None)?;
            let engine = self.engine.clone();
            Ok(Box::new(Direct { engine, connection, answers, queued: Vec::new() }) as _)
        })
    }

    fn engine(&self) -> Option<Engine> {
        Some(self.engine.clone())
    }

    fn reconnects(&self) -> bool {
        false
    }

    fn close(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { if self.owned { self.engine.close().await } else { Ok(()) } })
    }
}

struct Direct {
    engine: Engine,
    connection: Connection,
    answers: Answers,
    queued: Vec<Call>,
}

impl Channel for Direct {
    fn put(&mut self, call: &Call) -> Result<()> {
        self.queued.push(call.clone());
        Ok(())
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<Answer>> {
        if !self.queued.is_empty() {
            self.connection.submit(self.queued.drain(..));
        }
        self.answers.poll_next_unpin(cx).map(|answer| {
            answer.ok_or_else(|| {
                // The answers end only when the engine has stopped, and it then says why.
                let stopped = || Error::new(ErrorKind::Unavailable, "the engine has stopped");
                self.engine.connect(None).err().unwrap_or_else(stopped)
            })
        })
    }
}
