//! EZVIZ's pull API: a token, a consumer, reads and commits. `docs/ezviz.md` describes it.

mod consumers;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, Request, State, rejection::PathRejection},
    http::request::Parts,
    response::Response,
    routing::post,
};
pub(super) use consumers::Consumers;
use serde::{Deserialize, Serialize, Serializer};
use yizhan_core::{Error, ErrorKind, GroupName, TopicName};
use yizhan_wire::ezviz::{self, Event, Made, Reply, code};

use super::{
    Problem, api, body,
    front::{Asker, Front, is_secret},
    leasing::Lease,
};
use crate::keys::Token;

const TOKEN_LIFE: Duration = Duration::from_secs(7 * 86_400);
const FORM_BYTES: usize = 16 << 10;

/// A code, and its message.
struct Refusal(&'static str, String);

type Result<T, E = Refusal> = std::result::Result<T, E>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Form {
    app_key: Option<String>,
    app_secret: Option<String>,
    access_token: Option<String>,
    consumer_id: Option<String>,
    pre_commit: Option<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Data {
    Token(ezviz::Token),
    Made(Made),
    #[serde(serialize_with = "as_events")]
    Events(Vec<Lease>),
}

fn as_events<S: Serializer>(leases: &[Lease], serializer: S) -> Result<S::Ok, S::Error> {
    serializer
        .collect_seq(leases.iter().map(|lease| Event::of(&lease.message, lease.past.stored_at)))
}

pub(super) fn routes() -> Router<Arc<Front>> {
    Router::new().route("/api/lapp/{*call}", post(handle))
}

async fn handle(
    State(front): State<Arc<Front>>,
    call: Result<Path<String>, PathRejection>,
    request: Request,
) -> Result<Response, Problem> {
    let ((head, body), mut claim) = (request.into_parts(), front.station.budget.claim());
    front.check_site(&head)?;
    let answering = async {
        let bytes =
            body::read(body, FORM_BYTES, &mut claim).await.map_err(|problem| problem.error)?;
        // Some clients put the fields in the query.
        let fields = [head.uri.query().unwrap_or_default().as_bytes(), b"&", &bytes].concat();
        let form = serde_urlencoded::from_bytes(&fields)
            .map_err(|cause| body::unfit("the form", cause))?;
        answer(&front, &head, &call.map(|call| call.0).unwrap_or_default(), form).await
    };
    let reply = match answering.await {
        Ok(data) => Reply { code: code::OK.into(), msg: "done".into(), data },
        Err(Refusal(code, msg)) => Reply { code: code.into(), msg, data: None },
    };
    api::respond(serde_json::to_vec(&reply), reply, claim, head.extensions.get())
}

async fn answer(front: &Arc<Front>, head: &Parts, call: &str, form: Form) -> Result<Option<Data>> {
    if call == "token/get" {
        return token(front, head, form).map(Some);
    }
    let unknown = || Error::invalid("there is no such call; check the path");
    let ["mq", version @ ("v1" | "v2"), "consumer", last] = Vec::from_iter(call.split('/'))[..]
    else {
        return Err(unknown().into());
    };
    let (asker, topic) = holder(front, head, &need(form.access_token, "accessToken")?)?;
    let consumer = || {
        front.consumers.enter(
            &asker,
            head.extensions.get().cloned(),
            &need(form.consumer_id, "consumerId")?,
        )
    };
    let leases = match (version, last) {
        ("v1", "messages") => {
            let commits = match form.pre_commit.as_deref() {
                None | Some("" | "0") => false,
                Some("1") => true,
                _ => return Err(Error::invalid("preCommit is 0 or 1").into()),
            };
            let mut consumer = consumer()?;
            let leases = consumer.read().await?;
            if commits {
                consumer.commit().await?;
            }
            leases
        }
        (_, "messages") => {
            let mut consumer = consumer()?;
            consumer.commit().await?;
            consumer.read().await?
        }
        (_, "offsets") => return consumer()?.commit().await.map(|()| None),
        (_, group) => {
            let consumer_id =
                Consumers::make(front, asker, group.parse::<GroupName>()?, topic).await?;
            return Ok(Some(Data::Made(Made { consumer_id })));
        }
    };
    Ok(Some(Data::Events(leases)))
}

fn token(front: &Front, head: &Parts, form: Form) -> Result<Data> {
    let (name, stated) = (need(form.app_key, "appKey")?, need(form.app_secret, "appSecret")?);
    let asker = front.identify(head, Some(&name), |secret| is_secret(secret, &stated)).map_err(
        |error| {
            let is_known = front.station.keys.named(&name).is_some();
            Refusal::unless_denied(
                error,
                if is_known { code::WRONG_SECRET } else { code::UNKNOWN_KEY },
            )
        },
    )?;
    topic_of(&asker, &name)?;
    let token = Token::new(&asker.desk.key, &name, TOKEN_LIFE);
    Ok(Data::Token(ezviz::Token { access_token: token.text(), expire_time: token.expires_ms }))
}

fn holder(front: &Front, head: &Parts, text: &str) -> Result<(Asker, TopicName)> {
    let bad = || Refusal(code::BAD_TOKEN, "the token is wrong or has expired; get another".into());
    let token = Token::parse(text).ok_or_else(bad)?;
    let asker = front
        .holder_of(head, Some(&token))
        .map_err(|error| Refusal::unless_denied(error, code::BAD_TOKEN))?;
    if asker.desk.key.kept.is_none() && !token.is_signed_with("") {
        return Err(bad());
    }
    topic_of(&asker, &token.name).map(|topic| (asker, topic))
}

fn topic_of(asker: &Asker, name: &str) -> Result<TopicName> {
    let chosen = asker.desk.key.kept.as_ref().and_then(|kept| kept.report.ezviz_topic.clone());
    chosen
        .map_or_else(|| name.parse(), Ok)
        .map_err(|error: Error| Refusal(code::UNKNOWN_KEY, error.to_string()))
}

fn need(field: Option<String>, name: &str) -> Result<String> {
    field
        .filter(|text| !text.is_empty())
        .ok_or_else(|| Error::invalid(format!("the form has no {name}")).into())
}

impl Refusal {
    fn unless_denied(error: Error, code: &'static str) -> Self {
        if error.kind() == ErrorKind::Denied { Self(code, error.to_string()) } else { error.into() }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid | ErrorKind::LimitExceeded => code::BAD_PARAMETER,
            ErrorKind::Denied => code::NO_RIGHT,
            _ => code::SERVER_FAULT,
        };
        Self(code, error.to_string())
    }
}
