//! RocketMQ's two protocols.

use std::time::Duration;

use prost::Message as _;
use serde_json::json;
use yizhan_wire::{
    grpc,
    remoting::{Packet, code},
};

use super::{OTHER, Shop};
use crate::callers::{self, Remoting, signed};

#[test]
fn each_classic_request_needs_a_key_with_the_right() {
    let shop = Shop::open();
    let fields = json!({
        "topic": "t", "consumerGroup": "g", "group": "g", "groupName": "g", "producerGroup": "p", "a": "p", "b": "t", "queueId": 0,
        "queueOffset": 0, "commitOffset": 1, "maxMsgNums": 9, "sysFlag": 4, "subscription": "*", "offset": 0, "delayLevel": 0,
        "timestamp": 0, "key": "k", "maxNum": 9, "perm": 6, "readQueueNums": 9, "writeQueueNums": 9,
        "recallHandle": base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE, format!("v1 t b 0 {}", shop.timer)),
    });
    let body = json!({
        "clientID": "c", "clientId": "c", "topic": "t", "consumerGroup": "g", "groupName": "g",
        "consumerDataSet": [{ "groupName": "g", "subscriptionDataSet": [{ "topic": "t" }] }],
        "mqSet": [{ "topic": "t", "brokerName": "b", "queueId": 0 }],
    });
    use code::*;
    let codes = [
        ROUTE,
        SEND,
        SEND_SHORT,
        SEND_REPLY,
        SEND_REPLY_SHORT,
        RECALL,
        HEARTBEAT,
        PULL,
        LITE_PULL,
        SEND_BACK,
        READ_OFFSET,
        OFFSET_AT_TIME,
        MAX_OFFSET,
        MIN_OFFSET,
        COMMIT_OFFSET,
        LOCK,
        UNLOCK,
        MEMBERS,
        ASSIGNMENT,
        TOPIC_STATUS,
        TOPIC_SETTINGS,
        UPDATE_TOPIC,
        GROUPS_OF_TOPIC,
        GROUP_SETTINGS,
        UPDATE_GROUP,
        PROGRESS,
        RESET_OFFSET,
        CONSUMER_CONNECTIONS,
        QUERY_MESSAGE,
        DELETE_GROUP,
        DELETE_TOPIC,
    ];
    // These name no topic, or are answered with only what the key may see.
    let unnamed = [
        CLUSTER,
        TOPICS,
        GROUPS,
        VIEW_MESSAGE,
        END_TRANSACTION,
        UNREGISTER,
        CHECK_FILTER,
        DELETE_ROUTE,
        RUNTIME_INFO,
        SEND_BATCH,
    ];
    shop.check(|key| {
        let mut caller = Remoting::to(&shop.server.address);
        let each = codes.iter().chain(&unnamed).map(|own| {
            let fields = fields.as_object().unwrap().iter().map(|(name, value)| {
                (name, value.as_str().map_or(value.to_string(), String::from))
            });
            let request = fields
                .fold(Packet::request(*own, 1), |request, (name, value)| request.with(name, value));
            let response = caller.ask(signed(request.with_body(body.to_string()), key));
            let shows_nothing = !String::from_utf8_lossy(&response.body).contains(['t', 'g'])
                || [CLUSTER, RUNTIME_INFO].contains(own);
            let lists_nothing = ["\"topicList\":[]", "\"subscriptionGroupTable\":{}"]
                .iter()
                .any(|empty| String::from_utf8_lossy(&response.body).contains(empty));
            (
                own.to_string(),
                response.code == NO_PERMISSION
                    || (key == OTHER && unnamed.contains(own) && (shows_nothing || lists_nothing)),
            )
        });
        each.collect()
    });
}

#[test]
fn each_grpc_call_needs_a_key_with_the_right() {
    use grpc::*;
    let shop = Shop::open();
    let named = |name: &str| Some(Resource { name: name.into(), ..Resource::default() });
    let (topic, group, receipt) = (|| named("t"), || named("g"), format!("T{}", shop.receipt()));
    let parcel = callers::parcel("t");
    let receive = ReceiveMessage {
        group: group(),
        queue: Some(Queue { topic: topic(), ..Queue::default() }),
        wait: Some(Duration::ZERO.into()),
        ..ReceiveMessage::default()
    };
    let entries = vec![AckEntry { receipt: receipt.clone(), ..AckEntry::default() }];
    let calls = [
        ("QueryRoute", QueryRoute { topic: topic(), endpoints: None }.encode_to_vec()),
        ("QueryAssignment", QueryAssignment { topic: topic(), endpoints: None }.encode_to_vec()),
        (
            "SendMessage",
            SendMessage { messages: vec![parcel.encode_to_vec().into()] }.encode_to_vec(),
        ),
        (
            "RecallMessage",
            RecallMessage { topic: topic(), handle: shop.timer.to_string() }.encode_to_vec(),
        ),
        (
            "EndTransaction",
            EndTransaction {
                topic: topic(),
                id: shop.half.to_string(),
                resolution: 1,
                ..Default::default()
            }
            .encode_to_vec(),
        ),
        ("ReceiveMessage", receive.encode_to_vec()),
        (
            "ChangeInvisibleDuration",
            ChangeInvisibleDuration { receipt: receipt.clone(), ..Default::default() }
                .encode_to_vec(),
        ),
        ("AckMessage", AckMessage { entries, ..Default::default() }.encode_to_vec()),
        (
            "ForwardMessageToDeadLetterQueue",
            ForwardToDeadLetters { receipt, ..Default::default() }.encode_to_vec(),
        ),
    ];
    let unnamed = [
        (
            "Telemetry",
            Notice { settings: Some(Settings::default()), ..Notice::default() }.encode_to_vec(),
        ),
        ("Heartbeat", Vec::new()),
        ("NotifyClientTermination", Vec::new()),
    ];
    shop.check(|key| {
        let each =
            calls.iter().chain(unnamed.iter().filter(|_| key != OTHER)).map(|(method, message)| {
                let status =
                    callers::grpc(&shop.server.address, key, method, message, message.len());
                (
                    method.to_string(),
                    status.is_some_and(|own| {
                        [code::UNAUTHORISED, code::FORBIDDEN].contains(&own.code)
                    }),
                )
            });
        each.collect()
    });
}
