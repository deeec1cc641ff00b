//! What a `rocketmq://` URL says: where the proxies are, how to trust them, and who calls.

use std::{net::IpAddr, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use yizhan_core::{Error, Result};
use yizhan_wire::{grpc::Resource, rocketmq::Names, signature};

use crate::backend::{
    AccessKey,
    dial::Dialler,
    url::{Host, Url},
};

const DEFAULT_PORT: u16 = 8081;
const CLIENT_ID: HeaderName = HeaderName::from_static("x-mq-client-id");
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

/// The release of RocketMQ's own clients that this one behaves as.
pub(super) const VERSION: &str = "5.1.0";

pub(super) struct Access {
    pub hosts: Vec<Host>,
    /// The user's word that every broker is newer than 5.3.3. An older one stores a batch from a proxy with
    /// its first message's id, tag and properties on all the others, and no answer tells a broker's release.
    pub takes_batches: bool,
    key: Option<AccessKey>,
    /// If it is not stated, only loopback goes without.
    tls: Option<bool>,
    authority: Option<Vec<u8>>,
    /// What goes before each name, as it does with classic clients.
    prefix: String,
    /// What goes beside each name, for a managed service.
    instance: String,
    /// The headers that all calls share in one second, since the signature covers only the time.
    signed: Mutex<(i64, HeaderMap)>,
}

impl Access {
    /// A key in the URL comes before `key`.
    pub fn new(text: &str, key: Option<AccessKey>) -> Result<Self> {
        let url =
            Url::parse(text, DEFAULT_PORT, &["tls", "ca", "namespace", "instance", "batches"])?;
        let access = Self {
            takes_batches: url.switch("batches")?.unwrap_or(false),
            tls: url.tls()?,
            authority: url.authority()?,
            prefix: url.option("namespace").map(|name| format!("{name}%")).unwrap_or_default(),
            instance: url.option("instance").unwrap_or_default().into(),
            key: url.key.or(key),
            hosts: url.hosts,
            signed: Mutex::default(),
        };
        access.headers("", None).map(|_| access)
    }

    pub fn resource(&self, name: &str) -> Resource {
        let name = Names::default().outward(&format!("{}{name}", self.prefix));
        Resource { namespace: self.instance.clone(), name }
    }

    pub fn dialler(&self, host: &Host) -> Result<Dialler> {
        let is_loopback =
            host.name == "localhost" || host.name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        match self.tls.unwrap_or(!is_loopback) {
            true => Dialler::secure(host, self.authority.as_deref(), Some("h2")),
            false => Ok(Dialler::plain(host)),
        }
    }

    /// Those of one call, with its signature.
    pub fn headers(&self, client: &str, limit: Option<Duration>) -> Result<HeaderMap> {
        let (now, mut signed) = (jiff::Timestamp::now(), self.signed.lock());
        if signed.0 != now.as_second() || signed.1.is_empty() {
            *signed = (now.as_second(), self.sign(now)?);
        }
        let mut headers = signed.1.clone();
        headers.insert(CLIENT_ID, header_value(client)?);
        match limit.map(|limit| format!("{}m", limit.as_millis().max(1))) {
            Some(millis) => headers.insert(TIMEOUT, header_value(&millis)?),
            None => headers.remove(TIMEOUT),
        };
        Ok(headers)
    }

    fn sign(&self, now: jiff::Timestamp) -> Result<HeaderMap> {
        let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        let credential = self.key.as_ref().map(|AccessKey { name, secret }| {
            let signature = signature::grpc(secret, time.as_bytes());
            format!("MQv2-HMAC-SHA1 Credential={name}, SignedHeaders=x-mq-date-time, Signature={signature}")
        });
        let mut headers = HeaderMap::with_capacity(16);
        for (name, value) in [
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            ("x-mq-language", "RUST"),
            ("x-mq-protocol", "v2"),
            ("x-mq-client-version", VERSION),
            ("x-mq-namespace", &self.instance),
            ("x-mq-date-time", &time),
            ("authorization", credential.as_deref().unwrap_or_default()),
        ] {
            if !value.is_empty() {
                headers.insert(name, header_value(value)?);
            }
        }
        // Each call fills these in, so that its copy need not grow.
        headers.extend([CLIENT_ID, TIMEOUT].map(|name| (name, HeaderValue::from_static(""))));
        Ok(headers)
    }
}

fn header_value(text: &str) -> Result<HeaderValue> {
    text.try_into()
        .map_err(|_| Error::invalid("the access key or the instance has a control character"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_tls_unless_the_url_says() {
        for (url, scheme) in [
            ("127.0.0.1", "http"),
            ("[::1]", "http"),
            ("localhost", "http"),
            ("mq.example", "https"),
            ("10.0.0.1", "https"),
            ("mq.example?tls=false", "http"),
            ("localhost?tls=true", "https"),
        ] {
            let access = Access::new(url, None).unwrap();
            assert_eq!(access.dialler(&access.hosts[0]).unwrap().scheme(), scheme, "{url}");
        }
    }
}
