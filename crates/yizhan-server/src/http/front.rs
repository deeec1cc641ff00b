//! Who an HTTP request is from, and its way to the engine.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    extract::ConnectInfo,
    http::{StatusCode, header, request::Parts, uri::Authority},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use yizhan_core::{
    Batch, ClientName, Error, ErrorKind, Result,
    operation::{Command, Query, Reply, Request},
    rights::KeyName,
};
use yizhan_wire::signature;

use super::{Problem, ezviz::Consumers};
use crate::{
    Access,
    caller::Caller,
    keys::{Key, Token},
    line::Line,
    station::Station,
};

/// What all HTTP requests share.
pub(super) struct Front {
    pub station: Arc<Station>,
    pub consumers: Consumers,
    desks: Mutex<HashMap<Option<KeyName>, Arc<Desk>>>,
}

/// The lines of one key. A long search holds up the calls behind it, so administration has its own.
pub(super) struct Desk {
    pub key: Arc<Key>,
    pub work: Arc<Line>,
    admin: Arc<Line>,
}

/// Who has made a request.
#[derive(Clone)]
pub(super) struct Asker {
    pub station: Arc<Station>,
    pub desk: Arc<Desk>,
    /// Whether it has shown a token, and not the key's secret.
    pub has_token: bool,
    address: Option<IpAddr>,
}

impl Front {
    pub fn new(station: Arc<Station>) -> Arc<Self> {
        Arc::new(Self { station, consumers: Consumers::default(), desks: Mutex::default() })
    }

    /// Takes a key's name and secret as `Basic`, or a token as `Bearer`.
    pub fn asker(&self, request: &Parts) -> Result<Asker, Problem> {
        self.check_site(request)?;
        let header =
            request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let (scheme, text) = header.and_then(|header| header.split_once(' ')).unwrap_or_default();
        let asker = if scheme.eq_ignore_ascii_case("bearer") {
            self.holder_of(request, Token::parse(text).as_ref())
        } else {
            let pair =
                BASE64_STANDARD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            let (name, stated) = pair.as_deref().and_then(|pair| pair.split_once(':')).unzip();
            self.identify(request, name, |secret| is_secret(secret, stated.unwrap_or_default()))
        };
        asker.map_err(|error| match error.kind() {
            ErrorKind::Denied => Problem { status: StatusCode::UNAUTHORIZED, error },
            _ => error.into(),
        })
    }

    pub fn holder_of(&self, request: &Parts, token: Option<&Token>) -> Result<Asker> {
        let name = token.map_or("", |token| &token.name);
        let asker = self.identify(request, Some(name), |secret| {
            token.is_some_and(|own| own.is_signed_with(secret))
        });
        asker.map(|asker| Asker { has_token: true, ..asker })
    }

    pub fn identify(
        &self,
        request: &Parts,
        name: Option<&str>,
        proves: impl FnOnce(&str) -> bool,
    ) -> Result<Asker> {
        let caller = request.extensions.get::<Arc<Caller>>();
        let key = match caller {
            Some(caller) => caller.identify(name, proves),
            None => self.station.identify(name, proves),
        }?;
        let peer = request
            .extensions
            .get::<ConnectInfo<SocketAddr>>()
            .map(|peer| peer.ip().to_canonical());
        // A router that is mounted does not choose the address that it is served on.
        let is_local = caller.is_some() || peer.is_some_and(|peer| peer.is_loopback());
        if key.kept.is_none() && self.station.access == Access::LoopbackOnly && !is_local {
            let message = "with no access key this is only for loopback, and its router must be served with ConnectInfo<SocketAddr>";
            return Err(Error::new(ErrorKind::Denied, message));
        }
        let address = caller.map(|caller| caller.address.ip()).or(peer);
        Ok(Asker {
            station: self.station.clone(),
            desk: self.desk_of(key)?,
            has_token: false,
            address,
        })
    }

    fn desk_of(&self, key: Arc<Key>) -> Result<Arc<Desk>> {
        let mut desks = self.desks.lock();
        if let Some(desk) = desks.get(&key.pass.key).filter(|desk| Arc::ptr_eq(&desk.key, &key)) {
            return Ok(desk.clone());
        }
        // Each request holds its own part of the budget.
        let open = || Line::open(&self.station, key.clone(), usize::MAX);
        let desk = Arc::new(Desk { work: open()?, admin: open()?, key: key.clone() });
        desks.retain(|_, desk| desk.key.pass.check().is_ok());
        desks.insert(key.pass.key.clone(), desk.clone());
        Ok(desk)
    }

    /// With no keys, a browser could be made to ask for another site's page: across origins, or through
    /// a name of that site's which leads here.
    pub fn check_site(&self, request: &Parts) -> Result<()> {
        if self.station.keys.are_needed() {
            return Ok(());
        }
        let header = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
        let host = header(header::HOST.as_str()).or(request.uri.authority().map(Authority::as_str));
        let is_foreign = match header("sec-fetch-site") {
            Some("same-origin" | "none") => false,
            // A link from elsewhere may open the console, which that site can't read.
            Some(_) => header("sec-fetch-dest") != Some("document") || !request.method.is_safe(),
            None => header("origin").is_some_and(|origin| {
                origin
                    .split_once("://")
                    .zip(host)
                    .is_none_or(|((_, own), host)| !own.eq_ignore_ascii_case(host))
            }),
        };
        let problem = if is_foreign {
            "takes no request from another site's page"
        } else if self.station.access == Access::LoopbackOnly
            && !host.is_none_or(|host| self.is_own_name(host))
        {
            "answers only to localhost or an IP address"
        } else {
            return Ok(());
        };
        Err(Error::new(
            ErrorKind::Denied,
            format!("a server with no access key {problem}; make a key"),
        ))
    }

    fn is_own_name(&self, host: &str) -> bool {
        let name =
            |text: &str| text.parse::<Authority>().map(|own| own.host().to_ascii_lowercase()).ok();
        let Some(host) = name(host) else { return false };
        host == "localhost"
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.station.advertised.as_ref().is_some_and(|own| name(&own.text) == Some(host))
    }
}

/// Their signatures are compared, since those have one length.
pub(super) fn is_secret(secret: &str, stated: &str) -> bool {
    let [own, other] = [secret, stated].map(|text| signature::ours("", "secret", text.as_bytes()));
    signature::is_same(own, other)
}

impl Asker {
    /// What reports call it.
    pub fn name(&self) -> Result<ClientName> {
        let key = self.desk.key.pass.key.as_ref().map_or("HTTP", KeyName::as_str);
        self.address.map_or(key.into(), |address| format!("{key} at {address}")).parse()
    }

    pub fn ask(&self, query: Query) -> impl Future<Output = Result<(Reply, Batch)>> + use<> {
        self.desk.admin.call_with(Request::Query(query), Batch::default())
    }

    pub async fn command(&self, command: Command) -> Result<Reply> {
        self.desk.admin.call(Request::Command(command)).await
    }
}
