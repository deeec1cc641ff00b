//! The least of a client of each protocol, for requests that no real client would make.

use std::{
    io::{self, Read, Write},
    net::TcpStream,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Bytes, BytesMut};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use serde_json::Value;
use yizhan_core::{
    Batch, Result, SessionId,
    operation::{Answer, Call, Reply, Request},
};
use yizhan_wire::{
    Hello, MAGIC, Proof, VERSION, grpc,
    remoting::{Packet, code},
    signature,
};

/// A name and a secret.
pub type Key<'a> = Option<(&'a str, &'a str)>;

#[derive(Clone)]
pub struct Http {
    pub address: String,
    /// Lines to add to each request.
    pub headers: String,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub text: String,
}

impl Http {
    pub fn to(address: &str, key: Key) -> Self {
        let basic = |(name, secret)| {
            format!(
                "Authorization: Basic {}\r\n",
                BASE64_STANDARD.encode(format!("{name}:{secret}"))
            )
        };
        Self { address: address.into(), headers: key.map(basic).unwrap_or_default() }
    }

    /// Sends a request such as `GET /v1/topics` that announces a body of some length.
    pub fn begin(&self, line: &str, length: usize) -> TcpStream {
        let (mut stream, Self { address, headers }) =
            (TcpStream::connect(&self.address).unwrap(), self);
        let host =
            if headers.contains("Host:") { String::new() } else { format!("Host: {address}\r\n") };
        let head = format!(
            "{line} HTTP/1.1\r\n{host}{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n"
        );
        stream.write_all(head.as_bytes()).unwrap();
        stream
    }

    /// Sends a whole request, and leaves its response unread.
    pub fn send(&self, line: &str, body: impl ToString) -> TcpStream {
        let body = body.to_string();
        let mut stream = self.begin(line, body.len());
        // A refusal need not wait for the body.
        let _ = stream.write_all(body.as_bytes());
        stream
    }

    pub fn ask(&self, line: &str, body: impl ToString) -> Response {
        Response::from(self.send(line, body))
    }

    #[track_caller]
    pub fn json(&self, line: &str, body: impl ToString) -> Value {
        let response = self.ask(line, body);
        assert_eq!(response.status, 200, "{line}: {}", response.text);
        serde_json::from_str(&response.text).unwrap()
    }
}

impl From<TcpStream> for Response {
    fn from(mut stream: TcpStream) -> Self {
        let mut all = Vec::new();
        let _ = stream.read_to_end(&mut all);
        let all = String::from_utf8(all).unwrap();
        let (head, text) = all.split_once("\r\n\r\n").expect("a response has a head");
        Self { status: head[9..12].parse().unwrap(), head: head.into(), text: text.into() }
    }
}

impl Response {
    #[track_caller]
    pub fn fails(&self, status: u16, cause: &str) {
        let is_problem = self.head.contains("application/problem+json");
        assert!(self.status == status && is_problem && self.text.contains(cause), "{self:?}");
    }
}

pub struct Native(pub TcpStream);

impl Native {
    pub fn to(address: &str, key: Key) -> Result<Self> {
        let mut own = Self(TcpStream::connect(address).unwrap());
        own.0.write_all(MAGIC).unwrap();
        let session = SessionId(fastrand::u128(..).to_le_bytes());
        own.put(&Hello { version: VERSION, session, key: key.map(|(name, _)| name.into()) }, &[]);
        own.0.read_exact(&mut [0; MAGIC.len()]).unwrap();
        if let (Reply::Challenge(challenge), Some((_, secret))) = (own.answer().unwrap()?, key) {
            own.put(&Proof::new(secret, &challenge), &[]);
            own.answer().unwrap()?;
        }
        Ok(own)
    }

    pub fn call(&mut self, number: u64, request: Request, messages: &[u8]) {
        self.put(
            &Call { number, answered_below: 0, request, messages: Batch::default() },
            messages,
        );
    }

    pub fn answer(&mut self) -> io::Result<Result<Reply>> {
        let mut lengths = [0; 8];
        self.0.read_exact(&mut lengths)?;
        let [head, messages] =
            [0, 4].map(|at| u32::from_le_bytes(lengths[at..at + 4].try_into().unwrap()) as usize);
        let mut frame = vec![0; head + messages];
        self.0.read_exact(&mut frame)?;
        Ok(minicbor::decode::<Answer>(&frame[..head]).unwrap().result)
    }

    fn put(&mut self, head: &impl minicbor::Encode<()>, messages: &[u8]) {
        let head = minicbor::to_vec(head).unwrap();
        let lengths = [head.len(), messages.len()].map(|length| (length as u32).to_le_bytes());
        let _ = self.0.write_all(&[lengths.as_flattened(), &head, messages].concat());
    }
}

pub struct Remoting(pub TcpStream, BytesMut);

impl Remoting {
    pub fn to(address: &str) -> Self {
        Self(TcpStream::connect(address).unwrap(), BytesMut::new())
    }

    pub fn ask(&mut self, request: Packet) -> Packet {
        let mut frame = BytesMut::new();
        request.put(&mut frame);
        self.0.write_all(&frame).unwrap();
        self.wait_for(Packet::is_response)
    }

    pub fn wait_for(&mut self, is_wanted: impl Fn(&Packet) -> bool) -> Packet {
        loop {
            match Packet::take(&mut self.1).unwrap() {
                Some(packet) if is_wanted(&packet) => return packet,
                Some(_) => {}
                None => {
                    let mut block = [0; 4096];
                    let read = self.0.read(&mut block).unwrap();
                    assert!(read > 0, "the server hung up");
                    self.1.extend_from_slice(&block[..read]);
                }
            }
        }
    }
}

/// A send in RocketMQ's classic protocol, of the body `x`.
pub fn send(topic: &str, properties: &str) -> Packet {
    Packet::request(code::SEND_SHORT, 1)
        .with("a", "p")
        .with("b", topic)
        .with("i", properties)
        .with_body("x")
}

pub fn signed(request: Packet, key: Key) -> Packet {
    let Some((name, secret)) = key else { return request };
    let request = request.with("AccessKey", name);
    let signature = request.signature(secret);
    request.with("Signature", signature)
}

/// A gRPC message with the id `1` and the body `x`.
pub fn parcel(topic: &str) -> grpc::Parcel {
    grpc::Parcel {
        topic: Some(grpc::Resource { name: topic.into(), ..grpc::Resource::default() }),
        head: Some(grpc::Head { id: "1".into(), ..grpc::Head::default() }),
        body: "x".into(),
        ..grpc::Parcel::default()
    }
}

/// Makes one call with a message that announces a length, and gives the status of its first answer.
pub fn grpc(
    address: &str,
    key: Key,
    method: &str,
    message: &[u8],
    length: usize,
) -> Option<grpc::Status> {
    let time = "20270101T000000Z";
    let mut request = hyper::Request::post(format!("http://{address}{}/{method}", grpc::SERVICE));
    request = request
        .header("content-type", "application/grpc")
        .header("x-mq-client-id", "c")
        .header("x-mq-date-time", time);
    if let Some((name, secret)) = key {
        let signature = signature::grpc(secret, time.as_bytes());
        request = request.header("authorization", format!("MQv2-HMAC-SHA1 Credential={name}, SignedHeaders=x-mq-date-time, Signature={signature}"));
    }
    let body = Full::new(Bytes::from([&[0][..], &(length as u32).to_be_bytes(), message].concat()));
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let stream = TokioIo::new(tokio::net::TcpStream::connect(address).await.unwrap());
        let (mut connection, work) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(work);
        let mut response =
            connection.send_request(request.body(body).unwrap()).await.ok()?.into_body();
        let first = response.frame().await?.ok()?.into_data().ok()?;
        let length = u32::from_be_bytes(first[1..5].try_into().unwrap()) as usize;
        grpc::Done::decode(first.get(5..5 + length)?).ok()?.status
    })
}
