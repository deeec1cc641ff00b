//! What `mqadmin` asks.

mod groups;
mod topics;

use serde_json::{Value, json};
use yizhan_core::{
    Error, Result, Timestamp,
    operation::{Mark, QueueCall, Reply},
};
use yizhan_wire::remoting::{Packet, code};

use super::{
    Asked, BROKER, Outcome, Peer,
    offsets::{QueueName, time_of},
    with_json,
};

impl Peer {
    pub(super) fn administer(&mut self, asked: &Asked) -> Result<Outcome> {
        match asked.packet.code {
            code::TOPICS => Ok(topics::list(asked)),
            code::TOPIC_STATUS => topics::status(asked),
            code::TOPIC_SETTINGS => topics::settings(asked),
            code::UPDATE_TOPIC => topics::update(asked),
            code::DELETE_TOPIC => topics::delete(asked),
            // Routes follow from the topics, and the name server keeps nothing else.
            code::DELETE_ROUTE | code::DELETE_NAME_SERVER_SETTING => Ok(Packet::ok().into()),
            code::GROUPS_OF_TOPIC => topics::groups(asked),
            code::GROUPS => Ok(groups::list(asked)),
            code::GROUP_SETTINGS => groups::settings(asked),
            code::UPDATE_GROUP => groups::update(asked),
            code::DELETE_GROUP => groups::delete(asked),
            code::PROGRESS => groups::progress(asked),
            code::RESET_OFFSET => self.reset_offset(asked),
            code::CONSUMER_CONNECTIONS => self.consumer_connections(asked),
            code::VIEW_MESSAGE => view(asked),
            code::QUERY_MESSAGE => find(asked),
            code::RUNTIME_INFO => Ok(runtime_info().into()),
            other => Ok(Packet::failure(
                code::NOT_SUPPORTED,
                format_args!("the request code {other} is not supported"),
            )
            .into()),
        }
    }
}

fn view(asked: &Asked) -> Result<Outcome> {
    let (mark, names) = (Mark(asked.packet.fields.need("offset")?), asked.names.clone());
    Ok(Outcome::call(QueueCall::View(mark), |peer, reply, messages| match reply {
        Reply::Pulled(found) if !messages.bytes().is_empty() => {
            Ok(peer.with_records(Packet::ok(), names, None, (found, messages)))
        }
        _ => Err(Error::invalid(
            "that message has been withdrawn, or is damaged; see `yizhan explain`",
        )),
    }))
}

fn find(asked: &Asked) -> Result<Outcome> {
    let (fields, names) = (&asked.packet.fields, asked.names.clone());
    // For an id, the client takes the times out of the id itself, which only its own ids have.
    let time = |name| {
        fields.parse(name).map(|ms| ms.filter(|_| fields.get("_UNIQUE_KEY_QUERY") != Some("true")))
    };
    let times = time_of(time("beginTimestamp")?.unwrap_or(0))
        ..time_of(time("endTimestamp")?.unwrap_or(i64::MAX).saturating_add(1));
    let (find, max) = (
        QueueCall::Find(names.topic(asked.text("topic")?)?, fields.need("key")?),
        fields.need("maxNum")?,
    );
    Ok(Outcome::call(find, move |peer, reply, messages| {
        let Reply::Pulled(mut found) = reply else { return Err(Reply::unexpected()) };
        let all = messages.pair_with(std::mem::take(&mut found.items), |item| item.damaged);
        let mut wanted = yizhan_core::BatchBuilder::default();
        for (item, message) in all.filter(|(item, _)| times.contains(&item.stored_at)).take(max) {
            found
                .items
                .extend(message.map(|message| wanted.push_envelope(&message)).map(|()| item));
        }
        let response = if found.items.is_empty() {
            Packet::failure(code::NOT_FOUND, "no message has that key")
        } else {
            Packet::ok()
        };
        let response =
            response.with("indexLastUpdateTimestamp", 0).with("indexLastUpdatePhyoffset", 0);
        Ok(peer.with_records(response, names, None, (found, wanted.finish())))
    }))
}

/// `clusterList` prints these as they are. What is not measured is left empty.
fn runtime_info() -> Packet {
    let version = concat!("Yizhan-", env!("CARGO_PKG_VERSION"));
    with_json(json!({ "table": { "brokerVersionDesc": version, "brokerActive": "true" } }))
}

/// A table by queue. Java writes an object for each key, which is not JSON, and reads only that.
fn by_queue(rows: impl IntoIterator<Item = ((String, u16), Value)>) -> String {
    let row = |((topic, queue_id), value)| {
        format!("{}:{value}", json!(QueueName { broker_name: BROKER.into(), queue_id, topic }))
    };
    format!("{{{}}}", Vec::from_iter(rows.into_iter().map(row)).join(","))
}

fn ms(time: Option<Timestamp>) -> u64 {
    time.unwrap_or_default().as_millis()
}
