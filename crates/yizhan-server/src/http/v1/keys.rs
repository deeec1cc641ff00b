//! Access keys and tokens.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use yizhan_core::{
    Error, ErrorKind, Result, Timestamp, TopicName,
    operation::{KeyCall, KeyReport, Reply, Secret},
    rights::{KeyName, Pattern, Right, Rights},
};

use crate::{
    http::{
        api::{Input, Nothing},
        front::Asker,
    },
    keys::Token,
};

const TOKEN_LIFE: Duration = Duration::from_secs(12 * 3600);

#[derive(Serialize, JsonSchema)]
pub(super) struct Keys {
    items: Vec<KeyReport>,
}

pub(super) async fn list(asker: Asker, _: Nothing, _: Nothing) -> Result<Keys> {
    let Reply::Keys(items) = asker.station.manage_keys(&asker.desk.key, KeyCall::List).await?
    else {
        return Err(Reply::unexpected());
    };
    Ok(Keys { items })
}

/// What is left out of `allow`, `topics` and `groups` is all.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    name: KeyName,
    /// One that programs use already. The default is a new one.
    secret: Option<Secret>,
    allow: Option<Vec<Right>>,
    topics: Option<Vec<Pattern>>,
    groups: Option<Vec<Pattern>>,
    /// The topic that EZVIZ's API reads with it. The default has the key's name.
    ezviz_topic: Option<TopicName>,
}

impl Input for Wanted {}

#[derive(Serialize, JsonSchema)]
pub(super) struct Made {
    #[serde(flatten)]
    report: KeyReport,
    secret: Secret,
}

pub(super) async fn create(asker: Asker, _: Nothing, wanted: Wanted) -> Result<Made> {
    let Wanted { name, secret, allow, topics, groups, ezviz_topic } = wanted;
    let report = KeyReport { name, rights: Rights::or_all(allow, topics, groups), ezviz_topic };
    let secret = secret.map_or_else(crate::Keys::new_secret, Ok)?;
    asker
        .station
        .manage_keys(&asker.desk.key, KeyCall::Create(report.clone(), secret.clone()))
        .await?;
    Ok(Made { report, secret })
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct OfKey {
    name: KeyName,
}

pub(super) async fn revoke(asker: Asker, OfKey { name }: OfKey, _: Nothing) -> Result<Nothing> {
    asker.station.manage_keys(&asker.desk.key, KeyCall::Revoke(name)).await.map(|_| Nothing {})
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Issued {
    /// To be sent as `Authorization: Bearer TOKEN`.
    token: String,
    expires_at: Timestamp,
}

pub(super) async fn token(asker: Asker, _: Nothing, _: Nothing) -> Result<Issued> {
    if asker.has_token {
        return Err(Error::new(
            ErrorKind::Denied,
            "a token can't be renewed with a token; give the key's secret",
        ));
    }
    let token = Token::new(&asker.desk.key, asker.desk.key.pass.name(), TOKEN_LIFE);
    Ok(Issued { token: token.text(), expires_at: Timestamp::from_millis(token.expires_ms) })
}
