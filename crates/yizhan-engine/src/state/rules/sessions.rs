//! Recognising resends, so that a request whose answer was lost takes effect once.
//!
//! A session numbers its calls and sends them in order. With each change, the log records the
//! highest number answered and any answer that was not a plain success, in the same frame.

use std::{sync::Arc, time::Duration};

use yizhan_core::{
    Result, SessionId, limits,
    operation::{Call, Reply},
    rights::Pass,
};

use super::Turn;
use crate::state::{
    ConnectionId,
    alarms::Alarm,
    ledger::{Record, SessionRecord},
    live::Client,
};

/// How long a session is remembered without a connection.
const MEMORY: Duration = limits::RESEND_HORIZON.saturating_mul(2);

impl Turn<'_> {
    /// Admits a client. A session has one connection at a time, so end any earlier one first.
    pub fn connect(&mut self, connection: ConnectionId, session: Option<SessionId>) {
        self.live
            .clients
            .insert(connection, Client { session, pass: None, members: Default::default() });
        if let Some(session) = session {
            self.live.alarms.set(Alarm::Session(session), None);
        }
    }

    /// Holds a client's calls against an access key from now on.
    pub fn restrict(&mut self, connection: ConnectionId, pass: Arc<Pass>) {
        self.live.clients.entry(connection).and_modify(|client| client.pass = Some(pass));
    }

    /// Lets a client go. Its members keep their leases, since their handlers may still be running.
    pub fn disconnect(&mut self, connection: ConnectionId) {
        let Some(client) = self.live.clients.remove(&connection) else { return };
        self.live.progress.remove(&connection);
        client.members.into_iter().for_each(|member| self.remove_member(member));
        if let Some(session) = client.session {
            self.live.alarms.set(Alarm::Session(session), self.now.uptime + MEMORY);
        }
    }

    pub(super) fn expect_sessions(&mut self) {
        for session in self.ledger.sessions.keys() {
            self.live.alarms.set(Alarm::Session(*session), self.now.uptime + MEMORY);
        }
    }

    pub(super) fn goodbye(&mut self, connection: ConnectionId) -> Reply {
        let client = self.live.clients.get_mut(&connection);
        if let Some(session) = client.and_then(|client| client.session.take()) {
            self.end_session(session);
        }
        Reply::Done
    }

    pub(super) fn end_session(&mut self, session: SessionId) {
        self.live.unlogged.remove(&session);
        if self.ledger.sessions.contains_key(&session) {
            self.ledger.commit(Record::Session(session, SessionRecord::Ended));
        }
    }

    /// What a call was answered before, if it is a resend.
    pub(super) fn earlier_answer(
        &self,
        connection: ConnectionId,
        call: &Call,
    ) -> Option<Result<Reply>> {
        let id = self.resending_session(connection, call)?;
        let unlogged = self.live.unlogged.get(&id).map_or(&[][..], Vec::as_slice);
        if let Ok(at) = unlogged.binary_search_by_key(&call.number, |(number, _)| *number) {
            return Some(unlogged[at].1.clone());
        }
        let session =
            self.ledger.sessions.get(&id).filter(|s| call.number <= s.answered_through)?;
        Some(session.answers.get(&call.number).cloned().unwrap_or(Ok(Reply::Done)))
    }

    pub(super) fn remember_answer(
        &mut self,
        connection: ConnectionId,
        call: &Call,
        result: &Result<Reply>,
        changed_something: bool,
    ) {
        let Some(session) = self.resending_session(connection, call) else { return };
        let mut answers = self.live.unlogged.remove(&session).unwrap_or_default();
        answers.drain(..answers.partition_point(|(number, _)| *number < call.answered_below));
        // Numbers that fall would otherwise escape the limit on how many are remembered.
        answers.truncate(answers.partition_point(|(number, _)| *number < call.number));
        if *result != Ok(Reply::Done) {
            answers.push((call.number, result.clone()));
        }
        if changed_something {
            let (through, forget_below) = (call.number, call.answered_below);
            let answered = SessionRecord::Answered { through, answers, forget_below };
            self.ledger.commit(Record::Session(session, answered));
        } else if !answers.is_empty() {
            self.live.unlogged.insert(session, answers);
        }
    }

    fn resending_session(&self, connection: ConnectionId, call: &Call) -> Option<SessionId> {
        self.live.clients.get(&connection)?.session.filter(|_| call.request.takes_effect_once())
    }
}
