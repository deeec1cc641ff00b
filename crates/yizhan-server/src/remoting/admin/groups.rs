//! Listing and changing groups, and their progress.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use yizhan_core::{
    GroupChange, GroupName, Result,
    operation::{
        Command, Commit, GroupReport, Movement, Offsets, Query, Queue, QueueCall, Reply, Request,
        RewindTo, Source, Survey,
    },
};
use yizhan_wire::remoting::{Names, Packet, code};

use super::{Asked, Outcome, Peer, by_queue, ms, time_of, with_json};
use crate::remoting::consume::own_limit;

type Rows = Vec<((String, u16), Offsets)>;

/// Gathers every group, a page at a time.
pub(super) fn all_groups(
    mut groups: Vec<GroupReport>,
    then: Box<dyn FnOnce(Vec<GroupReport>) -> Packet + Send>,
) -> Outcome {
    let after = groups.last().map(|last| last.name.clone());
    Outcome::attempt(Request::Query(Query::Groups(after)), |_, answer| {
        let page = GroupReport::all_in(answer?)?;
        if page.is_empty() {
            return Ok(then(groups).into());
        }
        groups.extend(page);
        Ok(all_groups(groups, then))
    })
}

fn with_group(
    group: GroupName,
    then: impl FnOnce(GroupReport) -> Outcome + Send + 'static,
) -> Outcome {
    Outcome::attempt(Request::Query(Query::Group(group)), |_, answer| {
        GroupReport::all_in(answer?)?.pop().map(then).ok_or_else(Reply::unexpected)
    })
}

/// Gathers a group's offsets in each of some sources.
fn survey(
    names: Names,
    group: GroupName,
    mut sources: Vec<Source>,
    mut rows: Rows,
    then: fn(Rows) -> Packet,
) -> Outcome {
    let Some(source) = sources.pop() else { return then(rows).into() };
    let name = names.of_source(&source);
    Outcome::call(
        QueueCall::Survey(Survey { source, number: None, group: Some(group.clone()), time: None }),
        move |_, reply, _| {
            let Reply::Offsets(queues) = reply else { return Err(Reply::unexpected()) };
            rows.extend(
                queues
                    .into_iter()
                    .zip(0..)
                    .map(|(offsets, queue)| ((name.clone(), queue), offsets)),
            );
            Ok(survey(names, group, sources, rows, then))
        },
    )
}

fn describe(names: &Names, group: &GroupReport) -> Value {
    json!({
        "groupName": names.outward(group.name.as_str()),
        "consumeEnable": !group.paused,
        "retryMaxTimes": group.settings.retry.max_retries.min(i32::MAX as u32),
    })
}

pub(super) fn list(asked: &Asked) -> Outcome {
    let names = asked.names.clone();
    let respond = move |groups: Vec<GroupReport>| {
        let table = Map::from_iter(
            groups
                .iter()
                .map(|group| (names.outward(group.name.as_str()), describe(&names, group))),
        );
        with_json(
            json!({ "subscriptionGroupTable": table, "dataVersion": { "counter": 0, "timestamp": 0 } }),
        )
    };
    all_groups(Vec::new(), Box::new(respond))
}

pub(super) fn settings(asked: &Asked) -> Result<Outcome> {
    let names = asked.names.clone();
    Ok(with_group(asked.group("group")?, move |group| with_json(describe(&names, &group)).into()))
}

pub(super) fn update(asked: &Asked) -> Result<Outcome> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        group_name: String,
        consume_enable: Option<bool>,
        retry_max_times: Option<i64>,
    }
    let Body { group_name, consume_enable, retry_max_times } = asked.body()?;
    let (group, max_retries) = (asked.names.group(&group_name)?, own_limit(retry_max_times));
    let set =
        Command::SetGroup(group.clone(), GroupChange { max_retries, ..GroupChange::default() });
    let pause = Command::PauseGroup(group, consume_enable == Some(false));
    Ok(Outcome::confirm(Request::Command(pause)).after(Request::Command(set)))
}

pub(super) fn delete(asked: &Asked) -> Result<Outcome> {
    Ok(Outcome::unless_missing(Request::Command(Command::DeleteGroup(asked.group("groupName")?))))
}

pub(super) fn progress(asked: &Asked) -> Result<Outcome> {
    let (names, only) = (
        asked.names.clone(),
        asked.packet.fields.get("topic").map(|_| asked.source()).transpose()?,
    );
    Ok(with_group(asked.group("consumerGroup")?, move |group| {
        let topics = group.subscriptions.into_iter().map(|own| Source::Topic(own.topic));
        let sources = topics
            .chain([Source::Retries(group.name.clone())])
            .filter(|source| only.as_ref().is_none_or(|only| only == source));
        survey(names, group.name, sources.collect(), Vec::new(), |rows| {
            let rows = rows.into_iter().map(|(queue, own)| {
                let committed = own.committed.unwrap_or(own.first);
                (queue, json!({ "brokerOffset": own.end, "consumerOffset": committed, "pullOffset": committed, "lastTimestamp": ms(own.committed_at) }))
            });
            with_json(format_args!(r#"{{"consumeTps":0.0,"offsetTable":{}}}"#, by_queue(rows)))
        })
    }))
}

impl Peer {
    pub(super) fn reset_offset(&mut self, asked: &Asked) -> Result<Outcome> {
        let (fields, names, group) =
            (&asked.packet.fields, asked.names.clone(), asked.group("group")?);
        let (topic, time) = (names.topic(asked.text("topic")?)?, fields.need::<i64>("timestamp")?);
        let (source, number) = (
            Source::Topic(topic.clone()),
            fields.parse::<i32>("queueId")?.and_then(|queue| u16::try_from(queue).ok()),
        );
        let offset = fields.parse::<i64>("offset")?.and_then(|offset| u64::try_from(offset).ok());
        let (may_skip, by) = (fields.parse("isForce")?.unwrap_or(true), self.name.clone());
        let report = survey(names, group.clone(), vec![source.clone()], Vec::new(), |rows| {
            let rows = rows
                .into_iter()
                .map(|(queue, own)| (queue, json!(own.committed.unwrap_or(own.first))));
            with_json(format_args!(r#"{{"offsetTable":{}}}"#, by_queue(rows)))
        });
        if number.is_none() && may_skip {
            let to = if time < 0 { RewindTo::End } else { RewindTo::Time(time_of(time)) };
            return Ok(report.after(Request::Command(Command::Rewind(group, topic, to))));
        }
        let look = Survey {
            source: source.clone(),
            number: None,
            group: Some(group.clone()),
            time: Some(time_of(time)),
        };
        Ok(Outcome::call(QueueCall::Survey(look), move |_, reply, _| {
            let Reply::Offsets(queues) = reply else { return Err(Reply::unexpected()) };
            let chosen = queues
                .into_iter()
                .zip(0..)
                .filter(|(_, queue)| number.is_none_or(|number| number == *queue));
            let commits = chosen.filter_map(|(own, number)| {
                let offset = offset.unwrap_or(if time < 0 { own.end } else { own.at_time });
                let (group, queue, by) =
                    (group.clone(), Queue { source: source.clone(), number }, by.clone());
                (may_skip || Some(offset) < own.committed).then_some(Commit {
                    group,
                    queue,
                    offset,
                    by,
                    movement: Movement::Imposed,
                })
            });
            Ok(commits.fold(report, |rest, commit| rest.after(QueueCall::Commit(commit))))
        }))
    }

    pub(super) fn consumer_connections(&mut self, asked: &Asked) -> Result<Outcome> {
        let group = asked.group("consumerGroup")?;
        let members =
            Vec::from_iter(self.registry.members(&group).into_iter().map(|(_, member)| member));
        let Some(first) =
            members.iter().min_by_key(|member| member.is_rival).map(|member| &member.consumer)
        else {
            return Ok(Packet::failure(
                code::NOT_ONLINE,
                format_args!("no RocketMQ client is a member of {group}"),
            )
            .into());
        };
        let connections = members.iter().map(|member| {
            let (language, version) = (if member.build.0 { "GO" } else { "JAVA" }, member.build.1);
            json!({ "clientId": member.client, "clientAddr": member.address, "language": language, "version": version })
        });
        let subscriptions = first.topics.iter().map(|(topic, filter)| {
            let (topic, tags) = (asked.names.outward(topic.as_str()), Vec::from_iter(filter.tags().into_iter().flatten()));
            let kind = if filter.is_sql() { "SQL92" } else { "TAG" };
            (topic.clone(), json!({ "topic": topic, "subString": filter.as_str(), "tagsSet": tags, "expressionType": kind }))
        });
        Ok(with_json(json!({
            "connectionSet": Vec::from_iter(connections),
            "subscriptionTable": Map::from_iter(subscriptions),
            "consumeType": if first.reading.seeks { "CONSUME_ACTIVELY" } else { "CONSUME_PASSIVELY" },
            "messageModel": if first.is_broadcast { "BROADCASTING" } else { "CLUSTERING" },
            "consumeFromWhere": first.consume_from_where(),
        }))
        .into())
    }
}
