//! What each protocol is told of the connection that it serves.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::AtomicBool},
};

use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep},
};
use yizhan_core::{Error, ErrorKind, Result};

use crate::{
    flow::{ALLOWANCE_BYTES, TICK},
    keys::Key,
    lobby::Seat,
    station::Station,
};

/// One connection.
pub(crate) struct Caller {
    pub station: Arc<Station>,
    pub address: SocketAddr,
    /// The address that it dialled, as far as this machine can tell, on the main port.
    pub local: SocketAddr,
    /// Whether the server requires TLS, and this has none.
    pub lacks_tls: bool,
    pub seat: Seat,
    /// Ends it, if it is one of HTTP.
    pub hang_up: Notify,
    /// Whether it has ended in an error, so that its last response may not have arrived.
    pub has_broken: AtomicBool,
}

impl Caller {
    /// Who a request is from. The connection's handshake is over once that is somebody.
    pub fn identify(
        &self,
        name: Option<&str>,
        proves: impl FnOnce(&str) -> bool,
    ) -> Result<Arc<Key>> {
        self.check_tls()?;
        self.station.identify(name, proves).inspect(|_| self.seat.leave())
    }

    /// Hangs up unless what this gives is dropped in time. HTTP/2 lets a client leave a response unread
    /// while its socket is not.
    pub fn await_reading(self: &Arc<Self>, response_bytes: usize) -> Option<JoinSet<()>> {
        (response_bytes > ALLOWANCE_BYTES).then(|| {
            let (caller, since, mut watcher) = (self.clone(), Instant::now(), JoinSet::new());
            watcher.spawn(async move {
                while since.elapsed() <= caller.station.budget.patience() {
                    sleep(TICK).await;
                }
                caller.hang_up.notify_one();
            });
            watcher
        })
    }

    pub fn check_tls(&self) -> Result<()> {
        let message =
            "this server requires TLS; turn it on in the client, as with ?tls=true or https://";
        if self.lacks_tls { Err(Error::new(ErrorKind::Denied, message)) } else { Ok(()) }
    }
}
