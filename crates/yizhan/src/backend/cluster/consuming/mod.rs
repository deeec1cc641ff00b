//! Members of groups, as RocketMQ's simple consumers. Each is a task (`member`) that fetches from
//! `sources` through `taps`, keeps what it holds in a `book`, and changes each `lease` on the cluster.

mod book;
mod lease;
mod member;
mod sources;
mod taps;
mod terms;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::join_all};
use tokio::sync::{mpsc, oneshot, watch};
use yizhan_core::{
    Batch, Error, ErrorKind, Filter, GroupChange, GroupName, MemberId, Receipt, Result, Span,
    TopicName,
    operation::{DeclaredGroup, Join, Reply, Settlement},
};

use super::{Cluster, Work, done, only};

/// A receipt's higher bits say whose it is.
const RECEIPT_BITS: u32 = 40;

type Answering = oneshot::Sender<Result<(Reply, Batch)>>;

enum Order {
    /// After a join, it has not seen the receipts from this one on.
    Renew(Option<Receipt>),
    Poll(usize, Duration),
    Settle(Vec<Settlement>),
    Leave,
}

#[derive(Default)]
pub(super) struct Members {
    numbers: BTreeMap<MemberId, u64>,
    mailboxes: BTreeMap<u64, Mailbox>,
    joined: u64,
    /// What wiring has declared, which a cluster has no place for.
    settings: BTreeMap<GroupName, GroupChange>,
    filters: BTreeMap<(GroupName, TopicName), Filter>,
}

struct Mailbox {
    orders: mpsc::UnboundedSender<(Order, Answering)>,
    /// Each call that settles for the member has a receiver of this, until it is answered.
    settling: watch::Sender<()>,
}

impl Members {
    pub fn declare(
        &mut self,
        topic: &TopicName,
        DeclaredGroup { group, settings, filter }: DeclaredGroup,
    ) {
        self.filters.extend(filter.map(|filter| ((group.clone(), topic.clone()), filter)));
        let earlier = self.settings.entry(group).or_default();
        *earlier = settings.or(earlier);
    }

    pub fn join(&mut self, cluster: Arc<Cluster>, mut join: Join) -> Work {
        if self.numbers.contains_key(&join.member) {
            return self.order(join.member, Order::Renew(Some(join.unseen_from)));
        }
        if let Some(declared) = self.settings.get(&join.group) {
            join.settings = join.settings.or(declared);
        }
        for (topic, filter) in &mut join.topics {
            *filter = filter
                .take()
                .or_else(|| self.filters.get(&(join.group.clone(), topic.clone())).cloned());
        }
        self.joined += 1;
        let ((orders, mailbox), (answering, answer)) =
            (mpsc::unbounded_channel(), oneshot::channel());
        self.numbers.insert(join.member, self.joined);
        self.mailboxes.insert(self.joined, Mailbox { orders, settling: watch::Sender::new(()) });
        tokio::spawn(member::run(
            cluster,
            join,
            Receipt(self.joined << RECEIPT_BITS),
            mailbox,
            answering,
        ));
        answer.map(or_not_joined).boxed()
    }

    pub fn poll(&self, member: MemberId, max: u32, wait: Duration) -> Work {
        self.order(member, Order::Poll(max as usize, wait))
    }

    pub fn renew(&self, member: MemberId) -> Work {
        self.order(member, Order::Renew(None))
    }

    pub fn settle(&self, settlements: Vec<Settlement>) -> Work {
        let (mut shares, mut stale) =
            (BTreeMap::<u64, Vec<Settlement>>::new(), Vec::<Span<Receipt>>::new());
        for settlement in settlements {
            match settlement.receipts.first.0 >> RECEIPT_BITS {
                number if self.mailboxes.contains_key(&number) => {
                    shares.entry(number).or_default().push(settlement)
                }
                _ => stale.push(settlement.receipts),
            }
        }
        let parts = shares.into_iter().map(|(number, share)| {
            let mailbox = &self.mailboxes[&number];
            (mailbox.settling.subscribe(), mailbox.order(Order::Settle(share)))
        });
        let (settling, parts): (Vec<_>, Vec<_>) = parts.unzip();
        Box::pin(async move {
            let (outcomes, _settling) = (join_all(parts).await, settling);
            for outcome in outcomes {
                if let (Reply::Stale(own), _) = outcome? {
                    stale.extend(own);
                }
            }
            if stale.is_empty() { done() } else { only(Reply::Stale(stale)) }
        })
    }

    /// Its answer comes after those of the member's settlements.
    pub fn leave(&mut self, member: MemberId) -> Work {
        let mailbox =
            self.numbers.remove(&member).and_then(|number| self.mailboxes.remove(&number));
        let leaving = mailbox.map(|mailbox| (mailbox.order(Order::Leave), mailbox.settling));
        Box::pin(async {
            if let Some((left, settling)) = leaving {
                let _ = left.await;
                settling.closed().await;
            }
            done()
        })
    }

    fn order(&self, member: MemberId, order: Order) -> Work {
        match self.numbers.get(&member) {
            Some(number) => self.mailboxes[number].order(order),
            None => std::future::ready(Err(not_joined())).boxed(),
        }
    }
}

impl Mailbox {
    fn order(&self, order: Order) -> Work {
        let (answering, answer) = oneshot::channel();
        let _ = self.orders.send((order, answering));
        answer.map(or_not_joined).boxed()
    }
}

fn or_not_joined<T>(answer: Result<Result<T>, oneshot::error::RecvError>) -> Result<T> {
    answer.unwrap_or_else(|_| Err(not_joined()))
}

fn not_joined() -> Error {
    Error::new(ErrorKind::NotJoined, "the consumer is not in its group")
}
