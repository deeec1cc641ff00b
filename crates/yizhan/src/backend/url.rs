//! The URL of a broker on the network: `SCHEME://[KEY:SECRET@]HOST[:PORT][,HOST…][?NAME=VALUE&…]`.
//! No error repeats one, since it may hold a secret.

use std::{collections::BTreeMap, fmt};

use percent_encoding::percent_decode_str;
use yizhan_core::{Error, Result, notation::Choice};

use super::AccessKey;

pub(crate) struct Url {
    pub key: Option<AccessKey>,
    /// There is at least one.
    pub hosts: Vec<Host>,
    options: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Host {
    /// An IPv6 address has no brackets here.
    pub name: String,
    pub port: u16,
}

impl Url {
    /// Takes what follows `://`.
    pub fn parse(text: &str, default_port: u16, known_options: &[&str]) -> Result<Self> {
        let (key, rest) =
            text.rsplit_once('@').map_or((None, text), |(key, rest)| (Some(key), rest));
        let (hosts, query) = rest.split_once('?').unwrap_or((rest, ""));
        let hosts = hosts.trim_end_matches('/').split([',', ';']);
        let hosts = hosts.map(|host| Host::parse(host.trim(), default_port)).collect::<Option<_>>();
        let hosts = hosts.ok_or_else(|| Error::invalid("the URL is malformed; write HOST:PORT"))?;
        let options = BTreeMap::from_iter(form_urlencoded::parse(query.as_bytes()).into_owned());
        if options.keys().any(|name| !known_options.contains(&name.as_str())) {
            let known =
                if known_options.is_empty() { "none".into() } else { known_options.join(", ") };
            return Err(Error::invalid(format!("the URL has an unknown option; it takes {known}")));
        }
        Ok(Self { key: key.map(access_key).transpose()?, hosts, options })
    }

    /// The hosts, as they are written.
    #[cfg(feature = "bridge")]
    pub fn address_in(text: &str) -> &str {
        text.rsplit('@').next().and_then(|rest| rest.split(['/', '?']).next()).unwrap_or_default()
    }

    /// Whether it asks for TLS, which naming an authority does too.
    pub fn tls(&self) -> Result<Option<bool>> {
        Ok(self.switch("tls")?.or(self.option("ca").map(|_| true)))
    }

    /// An option that is true or false.
    pub fn switch(&self, name: &str) -> Result<Option<bool>> {
        let stated = self.option(name).map(bool::from_word).transpose();
        stated.map_err(|_| Error::invalid(format!("in the URL, write {name}=true or {name}=false")))
    }

    /// The certificates that it says to trust in place of the system's, as PEM.
    pub fn authority(&self) -> Result<Option<Vec<u8>>> {
        let read = |path| {
            std::fs::read(path).map_err(|cause| {
                Error::invalid(format!("can't read the URL's ca, {path}: {cause}"))
            })
        };
        self.option("ca").map(read).transpose()
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }
}

fn access_key(text: &str) -> Result<AccessKey> {
    let decode = |part| Some(percent_decode_str(part).decode_utf8().ok()?.into_owned());
    let parts = text.split_once(':').and_then(|(name, secret)| decode(name).zip(decode(secret)));
    let malformed = || Error::invalid("the URL's access key is malformed; write KEY:SECRET@HOST");
    parts.map(|(name, secret)| AccessKey { name, secret }).ok_or_else(malformed)
}

impl Host {
    fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !port.ends_with(']') => (name, port.parse().ok()?),
            _ => (text, default_port),
        };
        let name = name.trim_start_matches('[').trim_end_matches(']');
        let is_fit = |c: char| c.is_alphanumeric() || matches!(c, '.' | '-' | '_' | ':' | '%');
        (!name.is_empty() && name.chars().all(is_fit)).then(|| Self { name: name.into(), port })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { name, port } if name.contains(':') => write!(f, "[{name}]:{port}"),
            Self { name, port } => write!(f, "{name}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(text: &str) -> Result<Vec<String>> {
        Url::parse(text, 9876, &["tls"]).map(|url| url.hosts.iter().map(Host::to_string).collect())
    }

    #[test]
    fn the_port_is_optional() {
        assert_eq!(hosts("mq.example").unwrap(), ["mq.example:9876"]);
        assert_eq!(hosts("mq.example:1/").unwrap(), ["mq.example:1"]);
        assert_eq!(
            hosts("[::1];[::1]:2, b?tls=true").unwrap(),
            ["[::1]:9876", "[::1]:2", "b:9876"]
        );
    }

    #[test]
    fn a_secret_can_be_pasted_as_it_is_or_escaped() {
        for text in ["me:a/b+c?d@e=@host", "me:a%2Fb%2Bc%3Fd%40e%3D@host"] {
            assert_eq!(Url::parse(text, 1, &[]).unwrap().key.unwrap().secret, "a/b+c?d@e=");
        }
    }

    #[test]
    fn a_malformed_url_is_refused_without_showing_a_secret() {
        for text in [
            "",
            ":1",
            "host:",
            "host:99999",
            "host/topic",
            "me:hunter2",
            "hunter2@host",
            "h?hunter2",
        ] {
            assert!(!hosts(text).unwrap_err().message().contains("hunter2"));
        }
    }
}
