//! What a heartbeat says of a client's producers and consumers, and of their filters.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use yizhan_core::{
    Error, Filter, Result, TopicName,
    operation::{Beginning, Reading, Source},
};
use yizhan_wire::remoting::{Names, Packet, code};

use super::{Asked, Outcome};

/// What a consumer has said of itself.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Consumer {
    pub names: Names,
    pub reading: Reading,
    pub is_broadcast: bool,
    pub topics: BTreeMap<TopicName, Filter>,
    /// The topics whose filters can't be read. Their messages are kept for it all the same.
    pub refused: BTreeSet<TopicName>,
    /// Why some of its subscriptions can't be had.
    pub fault: Option<Error>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Heartbeat {
    #[serde(rename = "clientID")]
    pub client: String,
    pub producer_data_set: Option<Vec<Party>>,
    pub consumer_data_set: Option<Vec<Party>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Party {
    pub group_name: Option<String>,
    consume_type: Option<String>,
    message_model: Option<String>,
    consume_from_where: Option<String>,
    subscription_data_set: Option<Vec<Subscription>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subscription {
    topic: String,
    sub_string: Option<String>,
    expression_type: Option<String>,
    sub_version: Option<i64>,
}

pub(super) fn filter(expression: Option<&str>, kind: Option<&str>) -> Result<Filter> {
    Filter::of(expression.unwrap_or_default(), kind == Some("SQL92"))
}

pub(super) fn check_filter(asked: &Asked) -> Result<Outcome> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        subscription_data: Subscription,
    }
    let refusal = asked.body::<Body>()?.subscription_data.filter().err();
    Ok(refusal.map_or_else(Packet::ok, |refusal| Packet::failure(code::BAD_FILTER, refusal)).into())
}

impl Party {
    /// When it last changed a subscription.
    pub fn version(&self) -> i64 {
        self.subscription_data_set
            .iter()
            .flatten()
            .flat_map(|own| own.sub_version)
            .max()
            .unwrap_or(0)
    }
}

impl Subscription {
    fn filter(&self) -> Result<Filter> {
        filter(self.sub_string.as_deref(), self.expression_type.as_deref())
    }
}

impl Consumer {
    /// One that pulls with no heartbeat first.
    pub fn unannounced(names: &Names) -> Self {
        let reading = Reading { seeks: true, beginning: Beginning::Unstated };
        Self {
            names: names.clone(),
            reading,
            is_broadcast: false,
            topics: BTreeMap::new(),
            refused: BTreeSet::new(),
            fault: None,
        }
    }

    pub fn consume_from_where(&self) -> &'static str {
        match self.reading.beginning {
            Beginning::Oldest => "CONSUME_FROM_FIRST_OFFSET",
            Beginning::Chosen if !self.is_broadcast => "CONSUME_FROM_TIMESTAMP",
            _ => "CONSUME_FROM_LAST_OFFSET",
        }
    }

    pub fn of(party: &Party, names: &Names) -> Self {
        let seeks = party.consume_type.as_deref() == Some("CONSUME_ACTIVELY");
        let is_broadcast = party
            .message_model
            .as_ref()
            .is_some_and(|model| model.eq_ignore_ascii_case("BROADCASTING"));
        let beginning = match party.consume_from_where.as_deref() {
            _ if is_broadcast => Beginning::Chosen,
            Some("CONSUME_FROM_TIMESTAMP") => Beginning::Chosen,
            Some("CONSUME_FROM_FIRST_OFFSET") => Beginning::Oldest,
            // Java's pull consumers say this whatever they are set to.
            Some("CONSUME_FROM_LAST_OFFSET") if !seeks => Beginning::Newest,
            _ => Beginning::Unstated,
        };
        let mut consumer = Self {
            reading: Reading { seeks, beginning },
            is_broadcast,
            ..Self::unannounced(names)
        };
        for subscription in party.subscription_data_set.iter().flatten() {
            match (names.source(&subscription.topic), subscription.filter()) {
                (Ok(Source::Topic(topic)), Ok(filter)) => {
                    drop(consumer.topics.insert(topic, filter))
                }
                (Ok(Source::Topic(topic)), Err(fault)) => {
                    consumer.refused.insert(topic);
                    consumer.fault = Some(fault);
                }
                (Ok(_), _) => {}
                (Err(fault), _) => consumer.fault = Some(fault),
            }
        }
        consumer
    }
}
