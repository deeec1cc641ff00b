//! Routes and assignments. Every name has one queue at the address that the client dialled, since
//! the engine keeps order by key and shares a topic out message by message.

use yizhan_core::{
    operation::{Query, Request, Source},
    rights::Right,
};
use yizhan_wire::{
    grpc::{
        Assignment, Assignments, Broker, Endpoints, QueryAssignment, QueryRoute, Queue, Resource,
        Route, kind,
    },
    rocketmq::BROKER,
};

use super::{Asker, Result};

impl Asker {
    pub(super) async fn route(self, asked: QueryRoute) -> Result<Route> {
        Ok(Route { status: None, queues: vec![self.queue(asked.topic, 0, asked.endpoints).await?] })
    }

    pub(super) async fn assign(self, asked: QueryAssignment) -> Result<Assignments> {
        let queue = Some(self.queue(asked.topic, Queue::ALL, asked.endpoints).await?);
        Ok(Assignments { status: None, assignments: vec![Assignment { queue }] })
    }

    async fn queue(
        &self,
        topic: Option<Resource>,
        number: i32,
        endpoints: Option<Endpoints>,
    ) -> Result<Queue> {
        let source = Source::Topic(self.topic(topic.as_ref())?);
        self.client.line.call(Request::Query(Query::May(Right::ANY.into(), source))).await?;
        Ok(Queue {
            topic,
            number,
            permission: Queue::READ_WRITE,
            broker: Some(Broker { name: BROKER.into(), id: 0, endpoints }),
            kinds: vec![kind::NORMAL, kind::FIFO, kind::DELAY, kind::TRANSACTION],
        })
    }
}
