//! Sends a page of rows, so that none is stored before an earlier one of its line.
//!
//! Usually all go at once, in one ordered batch for each topic. If that is rejected, its lines go a
//! row at a time, which finds the rows that are at fault and lets the others through.
//! Cancels go last, so that they find the messages of their own page.

use std::collections::BTreeMap;

use yizhan_core::{
    BatchBuilder, ClientName, Error, ErrorKind, Result, TopicName,
    operation::{Command, Manner, Request, Sending, Which},
};

use crate::{
    database::row::{Parcel, Row},
    link::{Link, Ticket},
};

/// The rows of a page that have one line.
pub(super) struct Line<'a> {
    pub rows: &'a [&'a Row],
    /// How many of them the broker has confirmed.
    pub sent: usize,
    /// Why the next was rejected, if it was.
    pub rejection: Option<Error>,
    is_suspect: bool,
}

/// What one call is for, and whether its lines are suspect.
type Purpose<'a> = (&'a TopicName, Option<&'a ClientName>, bool);

/// One call: its lines by their places, each with how many of its rows are in the call.
type Shares = Vec<(usize, usize)>;

impl<'a> Line<'a> {
    pub fn new(rows: &'a [&'a Row]) -> Self {
        Self { rows, sent: 0, rejection: None, is_suspect: rows[0].error.is_some() }
    }

    pub fn unsent(&self) -> &'a [&'a Row] {
        &self.rows[self.sent..]
    }

    /// The next rows that can share a call.
    fn offer(&mut self) -> Option<(Purpose<'a>, usize)> {
        let purpose = |parcel: &'a Parcel| (&parcel.topic, parcel.sender.as_ref(), self.is_suspect);
        let first = match &self.unsent().first().filter(|_| self.rejection.is_none())?.parcel {
            Ok(Parcel { cancels: Some(_), .. }) => return None,
            Ok(parcel) => purpose(parcel),
            Err(refusal) => {
                self.rejection = Some(refusal.clone());
                return None;
            }
        };
        let alike = self.unsent()[1..].iter().take_while(|row| {
            !self.is_suspect && row.parcel.as_ref().is_ok_and(|parcel| purpose(parcel) == first)
        });
        Some((first, 1 + alike.count()))
    }
}

/// An error is no fault of any row, and leaves the lines as far as they have come.
pub(super) async fn dispatch(
    link: &Link,
    lines: &mut [Line<'_>],
    may_send: impl Fn() -> bool,
) -> Result<()> {
    while may_send() {
        let mut calls = BTreeMap::<Purpose, Shares>::new();
        for (place, line) in lines.iter_mut().enumerate() {
            if let Some((purpose, count)) = line.offer() {
                calls.entry(purpose).or_default().push((place, count));
            }
        }
        if calls.is_empty() {
            return cancel(link, lines).await;
        }
        let mut under_way = Vec::new();
        for (purpose, mut shares) in calls {
            shares.sort_by_key(|(line, _)| turn(lines[*line].unsent()[0], purpose.2));
            under_way.push((send(link, purpose, &shares, lines)?, shares));
        }
        let mut outcome = Ok(());
        for (ticket, shares) in under_way {
            outcome = outcome.and(take_answer(&ticket, &shares, lines).await);
        }
        outcome?;
    }
    Ok(())
}

/// Each cancel is a line of its own. One that comes too late has done what it could.
async fn cancel(link: &Link, lines: &mut [Line<'_>]) -> Result<()> {
    let under_way = Vec::from_iter(lines.iter_mut().filter_map(|line| {
        let Parcel { topic, cancels, .. } = line.unsent().first()?.parcel.as_ref().ok()?;
        let command = Command::Cancel(topic.clone(), Which::Id((*cancels)?));
        Some((link.call(Request::Command(command)), line))
    }));
    for (ticket, line) in under_way {
        match ticket.wait().await {
            Err(error) if !is_the_rows_fault(&error) => return Err(error.clone()),
            // A cluster lets only the client that sent a message cancel it.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                tracing::warn!("row {} of yizhan_outbox cancels nothing: {error}", line.rows[0].id);
                line.sent += 1;
            }
            Err(refusal) if refusal.kind() != ErrorKind::NotFound => {
                line.rejection = Some(refusal.clone());
            }
            _ => line.sent += 1,
        }
    }
    Ok(())
}

/// Rows go in the order of their ids, whatever their keys. But suspects go smallest first, since once
/// one is past a quota, the broker refuses the rest of its call.
fn turn(row: &Row, is_suspect: bool) -> (usize, i64) {
    (if is_suspect { row.size } else { 0 }, row.id)
}

fn send(
    link: &Link,
    (topic, sender, is_suspect): Purpose,
    shares: &Shares,
    lines: &[Line],
) -> Result<Ticket> {
    let rows = shares.iter().flat_map(|(line, count)| &lines[*line].unsent()[..*count]);
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| turn(row, is_suspect));
    let mut batch = BatchBuilder::with_capacity(rows.iter().map(|row| row.size).sum());
    for Parcel { id, message, .. } in rows.iter().filter_map(|row| row.parcel.as_ref().ok()) {
        batch.push(*id, message)?;
    }
    let manner = if is_suspect { Manner::Each } else { Manner::Ordered };
    let sending = Sending::new(topic.clone(), sender.unwrap_or(link.name()).clone(), manner);
    Ok(link.call_with(Request::Send(sending), batch.finish()))
}

async fn take_answer(ticket: &Ticket, shares: &Shares, lines: &mut [Line<'_>]) -> Result<()> {
    let answer = ticket.wait().await;
    for (&(line, count), place) in shares.iter().zip(0..) {
        let line = &mut lines[line];
        // A suspect has one row in its call. In an ordered call, every place has the same answer.
        let refusal = match &answer {
            Ok((reply, _)) => reply.not_stored(place).and_then(|own| own.as_ref().err()),
            Err(error) => Some(error),
        };
        match refusal {
            None => {
                // A row that was rejected before, and now is not, clears those behind it.
                line.is_suspect &= line.unsent()[0].error.is_none();
                line.sent += count;
            }
            Some(error) if !is_the_rows_fault(error) => return Err(error.clone()),
            Some(refusal) if line.is_suspect => line.rejection = Some(refusal.clone()),
            Some(_) => line.is_suspect = true,
        }
    }
    Ok(())
}

fn is_the_rows_fault(error: &Error) -> bool {
    use ErrorKind::*;
    !matches!(error.kind(), OutcomeUnknown | Unavailable | DiskFull | Storage | Corrupt | Protocol)
}
