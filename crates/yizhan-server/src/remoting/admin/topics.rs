//! Listing and changing topics.

use serde_json::json;
use yizhan_core::{
    Error, ErrorKind, Result, TopicChange, TopicName,
    operation::{Command, Query, QueueCall, Reply, Request, Source, Survey, TopicReport},
};
use yizhan_wire::remoting::{Names, Packet, code};

use super::{Asked, Outcome, by_queue, groups::all_groups, ms, with_json};
use crate::remoting::routes::{READ_AND_WRITE, queue_count};

pub(super) fn list(asked: &Asked) -> Outcome {
    list_after(asked.names.clone(), None, Vec::new())
}

/// Tools find the groups by their retry queues, so those are listed too.
fn list_after(names: Names, after: Option<TopicName>, mut listed: Vec<String>) -> Outcome {
    Outcome::attempt(Request::Query(Query::Topics(after)), |_, answer| {
        let page = TopicReport::all_in(answer?)?;
        listed.extend(page.iter().map(|topic| names.outward(topic.name.as_str())));
        Ok(match page.last() {
            Some(last) => list_after(names, Some(last.name.clone()), listed),
            None => all_groups(
                Vec::new(),
                Box::new(move |groups| {
                    for group in groups {
                        let has_dead = group.subscriptions.iter().any(|own| own.dead > 0);
                        listed
                            .extend(has_dead.then(|| {
                                names.of_source(&Source::DeadLetters(group.name.clone()))
                            }));
                        listed.push(names.of_source(&Source::Retries(group.name)));
                    }
                    with_json(json!({ "topicList": listed }))
                }),
            ),
        })
    })
}

pub(super) fn status(asked: &Asked) -> Result<Outcome> {
    let (name, survey) = (
        asked.text("topic")?.to_owned(),
        Survey { source: asked.source()?, number: None, group: None, time: None },
    );
    Ok(Outcome::attempt(QueueCall::Survey(survey), move |_, answer| match answer {
        Ok((Reply::Offsets(queues), _)) => {
            let row = |own: &yizhan_core::operation::Offsets| json!({ "minOffset": own.first, "maxOffset": own.end, "lastUpdateTimestamp": ms(own.newest_at) });
            let rows = queues.iter().zip(0..).map(|(own, queue)| ((name.clone(), queue), row(own)));
            Ok(with_json(format_args!(r#"{{"offsetTable":{}}}"#, by_queue(rows))).into())
        }
        Err(missing) if missing.kind() == ErrorKind::NotFound => {
            Ok(Packet::failure(code::NO_TOPIC, missing).into())
        }
        other => Err(other.err().unwrap_or_else(Reply::unexpected)),
    }))
}

pub(super) fn settings(asked: &Asked) -> Result<Outcome> {
    let name = asked.text("topic")?.to_owned();
    Ok(queue_count(asked.source()?, move |_, count| {
        with_json(
            json!({ "topicName": name, "readQueueNums": count, "writeQueueNums": count, "perm": READ_AND_WRITE }),
        )
    }))
}

pub(super) fn update(asked: &Asked) -> Result<Outcome> {
    let fields = &asked.packet.fields;
    if fields.need::<u8>("perm")? & READ_AND_WRITE != READ_AND_WRITE {
        return Err(Error::invalid(
            "a topic can always be read and written, so its perm must be 6",
        ));
    }
    let Source::Topic(topic) = asked.source()? else { return Ok(Packet::ok().into()) };
    let queues = Some(fields.need::<u16>("readQueueNums")?.max(fields.need("writeQueueNums")?));
    Ok(Outcome::confirm(Request::Command(Command::SetTopic(
        topic,
        TopicChange { queues, ..TopicChange::default() },
    ))))
}

/// A group's own queues go with the group.
pub(super) fn delete(asked: &Asked) -> Result<Outcome> {
    let Source::Topic(topic) = asked.source()? else { return Ok(Packet::ok().into()) };
    Ok(Outcome::unless_missing(Request::Command(Command::DeleteTopic(topic))))
}

pub(super) fn groups(asked: &Asked) -> Result<Outcome> {
    let (names, source) = (asked.names.clone(), asked.source()?);
    let Source::Topic(topic) = source else {
        return Ok(with_json(json!({ "groupList": [] })).into());
    };
    Ok(Outcome::attempt(Request::Query(Query::Topic(topic)), move |_, answer| {
        let topics = TopicReport::all_in(answer?)?;
        let groups = topics
            .iter()
            .flat_map(|topic| &topic.groups)
            .map(|group| names.outward(group.as_str()));
        Ok(with_json(json!({ "groupList": Vec::from_iter(groups) })).into())
    }))
}
