//! The connections that have yet to say who they are. They get little time, and there are only so many.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{task::AbortHandle, time::Instant};

const SEATS: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(10);
/// When all seats are taken, the oldest makes way after this long. Refusing the newest would let
/// silent connections shut everyone out.
const CROWDED_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Lobby(Mutex<Seats>);

#[derive(Default)]
struct Seats {
    taken: BTreeMap<u64, (Instant, Option<AbortHandle>)>,
    last: u64,
}

/// One connection's place in the lobby.
pub(crate) struct Seat {
    lobby: Arc<Lobby>,
    number: u64,
    is_taken: AtomicBool,
}

impl Lobby {
    /// Seats a connection, whose task `start` makes.
    pub fn seat(self: &Arc<Self>, start: impl FnOnce(Seat) -> AbortHandle) {
        let mut seats = self.0.lock();
        seats.last += 1;
        let number = seats.last;
        seats.taken.insert(number, (Instant::now(), None));
        drop(seats);
        let task = start(Seat { lobby: self.clone(), number, is_taken: AtomicBool::new(true) });
        self.0.lock().taken.entry(number).and_modify(|(_, own)| *own = Some(task));
    }

    /// Ends those that are out of time. Gives whether a seat is free, and when to look again.
    pub fn review(&self, is_server_full: bool) -> (bool, Option<Instant>) {
        loop {
            let mut seats = self.0.lock();
            let has_room = seats.taken.len() < SEATS;
            let patience = if has_room && !is_server_full { PATIENCE } else { CROWDED_PATIENCE };
            let Some(oldest) = seats.taken.first_entry() else { return (true, None) };
            let (now, deadline) = (Instant::now(), oldest.get().0 + patience);
            if now < deadline {
                // A seat that is given up wakes nobody.
                return (
                    has_room,
                    Some(if has_room { deadline } else { now + Duration::from_millis(2) }),
                );
            }
            let (_, task) = oldest.remove();
            drop(seats);
            task.inspect(AbortHandle::abort);
        }
    }
}

impl Seat {
    pub fn leave(&self) {
        if self.is_taken.swap(false, Ordering::Relaxed) {
            self.lobby.0.lock().taken.remove(&self.number);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
    }
}
