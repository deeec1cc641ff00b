//! Reading from EZVIZ's platform: its token, its consumer, and when a read may be committed.

use std::time::{Duration, SystemTime};

use http::{Request, header};
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use yizhan_core::{Batch, BatchBuilder, Error, ErrorKind, GroupName, MessageId, Result, Timestamp};
use yizhan_wire::ezviz::{Event, Made, Reply, Token, code};

use crate::backend::{
    AccessKey,
    dial::{Dialler, lost},
    url::Url,
};

const PATIENCE: Duration = Duration::from_secs(30);
const REPLY_BYTES: usize = 64 << 20;
const LOAD_BYTES: usize = 4 << 20;
/// The least time from the start of a read that finds nothing to the next.
const REST: Duration = Duration::from_millis(500);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A token is renewed this long before it expires, and not sooner: asking often gets a caller blocked.
const RENEWAL: Duration = Duration::from_secs(3600);

pub(crate) struct Platform {
    dialler: Dialler,
    pub key: AccessKey,
    /// The platform's group, if the URL names one.
    pub group: Option<GroupName>,
    connection: Option<SendRequest<String>>,
    /// It, and when to get another.
    token: Option<(String, Timestamp)>,
    consumer: Option<String>,
}

/// What the platform has answered, unless that was to succeed.
struct Setback {
    code: Option<String>,
    error: Error,
}

impl Platform {
    /// Takes what follows `ezviz://`, and gives the directory that it names too.
    pub fn new(text: &str, key: Option<AccessKey>) -> Result<(Self, Option<String>)> {
        const OPTIONS: &[&str] = &["tls", "ca", "group", "dir"];
        let is_secure = Url::parse(text, 0, OPTIONS)?.tls()?.unwrap_or(true);
        let url = Url::parse(text, if is_secure { 443 } else { 80 }, OPTIONS)?;
        let no_key = || Error::invalid("the URL has no app key; write ezviz://KEY:SECRET@HOST");
        let platform = Self {
            dialler: Dialler::new(&url, is_secure)?,
            group: url.option("group").map(str::parse).transpose()?,
            key: url.key.clone().or(key).ok_or_else(no_key)?,
            connection: None,
            token: None,
            consumer: None,
        };
        Ok((platform, url.option("dir").map(String::from)))
    }

    /// Fails at once if the platform is not there, or refuses the key.
    pub async fn greet(&mut self) -> Result<()> {
        self.token().await.map(drop).map_err(|setback| setback.error)
    }

    /// Reads once, has `store` make all of that durable, and only then commits. Gives how many there were.
    ///
    /// A commit covers all that its consumer has read. So after any failure the consumer is given up, and
    /// the platform offers its read again.
    pub async fn pull<F>(&mut self, group: &GroupName, store: impl Fn(Batch) -> F) -> Result<usize>
    where
        F: Future<Output = Result<()>>,
    {
        let (group, started) =
            (self.group.clone().unwrap_or_else(|| group.clone()), Instant::now());
        let (consumer, events) = loop {
            let (is_new, path) = (
                self.consumer.is_none(),
                format!("mq/v1/consumer/{}", group.as_str().replace('%', "%25")),
            );
            let consumer = match self.consumer.take() {
                Some(consumer) => consumer,
                None => {
                    self.call::<Made>(&path, &[])
                        .await
                        .map_err(|own| own.error)?
                        .ok_or_else(no_data)?
                        .consumer_id
                }
            };
            let fields = [("consumerId", consumer.as_str()), ("preCommit", "0")];
            match self.call::<Vec<Event>>("mq/v1/consumer/messages", &fields).await {
                Err(lapse) if lapse.code.as_deref() == Some(code::UNKNOWN_CONSUMER) && !is_new => {}
                other => break (consumer, other.map_err(|own| own.error)?.unwrap_or_default()),
            }
        };
        let (count, mut events) = (events.len(), events.into_iter().peekable());
        while events.peek().is_some() {
            let mut load = BatchBuilder::default();
            while let Some(event) = events.next_if(|_| load.size() < LOAD_BYTES) {
                let (id, message) = event.into_message()?;
                let new_id = || crate::random_number().map(MessageId::from_number);
                load.push(id.map_or_else(new_id, Ok)?, &message)?;
            }
            store(load.finish()).await?;
        }
        if count > 0 {
            self.call::<Box<RawValue>>("mq/v1/consumer/offsets", &[("consumerId", &consumer)])
                .await
                .map_err(|own| own.error)?;
        }
        self.consumer = Some(consumer);
        if count == 0 {
            sleep_until(started + REST).await;
        }
        Ok(count)
    }

    /// It waits out a rate limit, and renews a token that is refused.
    async fn call<T: DeserializeOwned>(
        &mut self,
        path: &str,
        fields: &[(&str, &str)],
    ) -> Result<Option<T>, Setback> {
        let (mut pause, mut has_renewed) = (FIRST_PAUSE, false);
        loop {
            let outcome = match self.token().await {
                Ok(token) => self.post(path, &[fields, &[("accessToken", &token)]].concat()).await,
                Err(setback) => Err(setback),
            };
            match outcome.as_ref().err().and_then(|setback| setback.code.as_deref()) {
                Some(code::BAD_TOKEN) if !std::mem::replace(&mut has_renewed, true) => {
                    self.token = None
                }
                Some(code::TOO_OFTEN) => {
                    tracing::warn!("{} limits the rate; waiting {pause:?}", self.dialler.host);
                    sleep(pause).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
                _ => return outcome,
            }
        }
    }

    async fn token(&mut self) -> Result<String, Setback> {
        let now = Timestamp::from(SystemTime::now());
        if let Some((token, _)) = self.token.as_ref().filter(|(_, renew_at)| now < *renew_at) {
            return Ok(token.clone());
        }
        let AccessKey { name, secret } = self.key.clone();
        let token: Token = self
            .post("token/get", &[("appKey", &name), ("appSecret", &secret)])
            .await?
            .ok_or_else(no_data)?;
        let life = Timestamp::from_micros(token.expire_time.saturating_mul(1000)).since(now);
        self.token =
            Some((token.access_token.clone(), now + life.saturating_sub(RENEWAL).max(RENEWAL)));
        Ok(token.access_token)
    }

    async fn post<T: DeserializeOwned>(
        &mut self,
        path: &str,
        fields: &[(&str, &str)],
    ) -> Result<Option<T>, Setback> {
        let host = self.dialler.host.to_string();
        let silent = |_| Err(lost(format_args!("no answer in {PATIENCE:?}")));
        let (status, bytes) = timeout(PATIENCE, self.exchange(path, fields))
            .await
            .unwrap_or_else(silent)
            .map_err(|error| {
                Error::new(error.kind(), format!("can't reach ezviz://{host}: {}", error.message()))
            })?;
        let reply = serde_json::from_slice::<Reply<&RawValue>>(&bytes).map_err(|_| Setback {
            code: (status == 429).then(|| code::TOO_OFTEN.into()),
            error: lost(format_args!(
                "{host} answers {status} with what is not EZVIZ's JSON; check the URL"
            )),
        })?;
        if reply.code != code::OK {
            let (kind, advice) = match reply.code.as_str() {
                code::UNKNOWN_KEY | code::WRONG_SECRET | code::NO_RIGHT => {
                    (ErrorKind::Denied, "check the app key and its secret")
                }
                code::BAD_PARAMETER => (
                    ErrorKind::Invalid,
                    "check the group, which on the platform is group1 to group5",
                ),
                _ => (ErrorKind::Unavailable, "try again later"),
            };
            let error =
                Error::new(kind, format!("{host} says {}, {:?}; {advice}", reply.code, reply.msg));
            return Err(Setback { code: Some(reply.code), error });
        }
        // The parser's own words could quote a token.
        Ok(reply
            .data
            .map(|data| serde_json::from_str(data.get()))
            .transpose()
            .map_err(|_| no_data())?)
    }

    async fn exchange(
        &mut self,
        path: &str,
        fields: &[(&str, &str)],
    ) -> Result<(http::StatusCode, Vec<u8>)> {
        let mut open = self.connection.take();
        if let Some(connection) = &mut open
            && connection.ready().await.is_err()
        {
            open = None;
        }
        let mut connection = match open {
            Some(connection) => connection,
            None => {
                let (reader, writer) = self.dialler.dial().await?;
                let (connection, work) =
                    http1::handshake(TokioIo::new(tokio::io::join(reader, writer)))
                        .await
                        .map_err(lost)?;
                tokio::spawn(work);
                connection
            }
        };
        let request = Request::post(format!("/api/lapp/{path}"))
            .header(header::HOST, self.dialler.host.to_string().trim_end_matches(":443"))
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish());
        let response = connection.send_request(request.map_err(lost)?).await.map_err(lost)?;
        let status = response.status();
        let body = Limited::new(response.into_body(), REPLY_BYTES).collect().await.map_err(lost)?;
        self.connection = Some(connection);
        Ok((status, body.to_bytes().into()))
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self { code: None, error }
    }
}

fn no_data() -> Error {
    Error::new(
        ErrorKind::Protocol,
        "the platform's reply lacks the data that its API has; check the URL",
    )
}
