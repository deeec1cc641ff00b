//! Frames: a big-endian length, a header in JSON or in binary, and a body.

use std::{borrow::Cow, fmt, fmt::Write, ops::Range, str::FromStr};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeSeed, MapAccess, Visitor},
};
use yizhan_core::{Error, Result, limits};

use super::{code, malformed};

const RESPONSE: i32 = 1;
const ONE_WAY: i32 = 2;

/// The release that this side claims to be, 5.3.3.
const VERSION: i32 = 479;

/// How a header is written. An answer takes the form of its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// The default of the stock clients.
    #[default]
    Json,
    /// RocketMQ's own.
    Binary,
}

/// A request or a response.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Packet {
    /// What is asked, or how it went.
    pub code: i32,
    /// The sender's release, as an ordinal.
    pub version: i32,
    /// Whether the sender is written in Go, and not in Java or anything else.
    pub is_go: bool,
    /// Pairs a response with its request.
    pub opaque: i32,
    flag: i32,
    /// The form of its header.
    pub format: Format,
    /// Why a request failed.
    pub remark: Option<String>,
    /// Its named values.
    pub fields: Fields,
    /// What follows the header.
    pub body: Bytes,
}

/// Names and values, all of which are text.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Fields {
    text: String,
    /// Where each name starts, where its value starts, and where that ends.
    bounds: Vec<[usize; 3]>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct JsonHeader<'a, F> {
    code: i32,
    #[serde(default, borrow)]
    language: Cow<'a, str>,
    #[serde(default)]
    version: i32,
    #[serde(default)]
    opaque: i32,
    #[serde(default)]
    flag: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    remark: Option<Cow<'a, str>>,
    ext_fields: Option<F>,
}

const USUAL_TEXT_BYTES: usize = 512;
const USUAL_FIELDS: usize = 16;

/// It holds the largest properties, even if each byte is escaped.
const HEADER_BYTES: usize = 512 << 10;

impl Packet {
    /// A response that says all went well.
    pub fn ok() -> Self {
        Self::response(code::OK)
    }

    /// A response, which has yet to be [addressed](Self::answering).
    fn response(code: i32) -> Self {
        Self { code, version: VERSION, flag: RESPONSE, ..Self::default() }
    }

    /// A response with a reason.
    pub fn failure(code: i32, remark: impl fmt::Display) -> Self {
        Self { remark: Some(remark.to_string()), ..Self::response(code) }
    }

    /// A request that wants a response.
    pub fn request(code: i32, opaque: i32) -> Self {
        Self { code, opaque, version: VERSION, ..Self::default() }
    }

    /// A request that wants none.
    pub fn notice(code: i32) -> Self {
        Self { flag: ONE_WAY, ..Self::request(code, 0) }
    }

    /// Adds a field.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.fields.add(name, value);
        self
    }

    /// Sets the body.
    #[must_use]
    pub fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Makes it the response to the request with this `opaque` and format.
    #[must_use]
    pub fn answering(self, (opaque, format): (i32, Format)) -> Self {
        Self { opaque, format, ..self }
    }

    /// Whether it is a response.
    pub fn is_response(&self) -> bool {
        self.flag & RESPONSE != 0
    }

    /// Whether it is a request that wants no response.
    pub fn is_one_way(&self) -> bool {
        self.flag & ONE_WAY != 0
    }

    /// The size of the frame that some bytes start with, once they tell.
    pub fn size_of(bytes: &[u8]) -> Result<Option<usize>> {
        let Some(length) = bytes.first_chunk().map(|length| u32::from_be_bytes(*length) as usize)
        else {
            return Ok(None);
        };
        limits::FRAME.check(length).map(|()| Some(4 + length))
    }

    /// Takes the first frame out of a buffer, if all of it is there. After an error the stream is unusable.
    pub fn take(buffer: &mut BytesMut) -> Result<Option<Self>> {
        let Some(size) = Self::size_of(buffer)?.filter(|size| *size <= buffer.len()) else {
            return Ok(None);
        };
        let mut frame = buffer.split_to(size).freeze().slice(4..);
        let mark = frame.try_get_u32().map_err(malformed)?;
        let header = frame
            .get(..mark as usize & 0xFF_FFFF)
            .ok_or_else(|| malformed("its header is longer than it"))?;
        let packet = match mark >> 24 {
            _ if header.len() > HEADER_BYTES => {
                return Err(malformed("its header is over 512 KiB"));
            }
            0 => Self::from_json(header)?,
            1 => Self::from_binary(header)
                .ok_or_else(|| malformed("its binary header can't be read"))?,
            kind => {
                return Err(malformed(format_args!("its header is of the unknown kind {kind}")));
            }
        };
        Ok(Some(packet.with_body(frame.slice(header.len()..))))
    }

    /// Appends the frame.
    pub fn put(&self, out: &mut BytesMut) {
        self.put_with(out, |out| out.put_slice(&self.body));
    }

    /// Appends the frame, with a body that is written in place.
    pub fn put_with(&self, out: &mut BytesMut, body: impl FnOnce(&mut BytesMut)) {
        let start = out.len();
        out.put_u64(0);
        match self.format {
            Format::Json => self.put_json(out),
            Format::Binary => self.put_binary(out),
        }
        let mark = (out.len() - start - 8) as u32 | u32::from(self.format == Format::Binary) << 24;
        body(out);
        let length = (out.len() - start - 4) as u64;
        out[start..start + 8].copy_from_slice(&(length << 32 | u64::from(mark)).to_be_bytes());
    }

    fn from_json(header: &[u8]) -> Result<Self> {
        let JsonHeader { code, language, version, opaque, flag, remark, ext_fields } =
            serde_json::from_str(str::from_utf8(header).map_err(malformed)?).map_err(malformed)?;
        let (remark, fields) = (remark.map(Cow::into_owned), ext_fields.unwrap_or_default());
        Ok(Self {
            code,
            version,
            is_go: language == "GO",
            opaque,
            flag,
            remark,
            fields,
            ..Self::default()
        })
    }

    fn from_binary(mut header: &[u8]) -> Option<Self> {
        fn text<'a>(bytes: &mut &'a [u8], length: impl TryInto<usize>) -> Option<&'a str> {
            str::from_utf8(bytes.split_off(..length.try_into().ok()?)?).ok()
        }
        let (code, language) = (header.try_get_i16().ok()?.into(), header.try_get_u8().ok()?);
        let (version, opaque, flag) = (
            header.try_get_i16().ok()?.into(),
            header.try_get_i32().ok()?,
            header.try_get_i32().ok()?,
        );
        let length = header.try_get_i32().ok()?;
        let remark =
            Some(text(&mut header, length)?).filter(|remark| !remark.is_empty()).map(str::to_owned);
        let length = header.try_get_u32().ok()?;
        let (mut pairs, mut fields) = (header.get(..length as usize)?, Fields::default());
        while let Ok(length) = pairs.try_get_i16() {
            let (name, length) = (text(&mut pairs, length)?, pairs.try_get_i32().ok()?);
            fields.add(name, text(&mut pairs, length)?);
        }
        let (is_go, format, body) = (language == 9, Format::Binary, Bytes::new());
        Some(Self { code, version, is_go, opaque, flag, format, remark, fields, body })
    }

    fn put_json(&self, out: &mut BytesMut) {
        let (&Self { code, version, opaque, flag, .. }, remark) =
            (self, self.remark.as_deref().map(Cow::from));
        let header = JsonHeader {
            code,
            language: "JAVA".into(),
            version,
            opaque,
            flag,
            remark,
            ext_fields: Some(&self.fields),
        };
        let mut json = Vec::with_capacity(256 + self.fields.text.len());
        serde_json::to_writer(&mut json, &header).expect("any text can be written as JSON");
        out.put_slice(&json);
    }

    fn put_binary(&self, out: &mut BytesMut) {
        let remark = self.remark.as_deref().unwrap_or_default();
        out.put_i16(self.code as i16);
        out.put_u8(0);
        out.put_i16(self.version as i16);
        [self.opaque, self.flag, remark.len() as i32]
            .into_iter()
            .for_each(|number| out.put_i32(number));
        out.put_slice(remark.as_bytes());
        out.put_u32((self.fields.text.len() + 6 * self.fields.bounds.len()) as u32);
        for (name, value) in self.fields.iter() {
            out.put_u16(name.len() as u16);
            out.put_slice(name.as_bytes());
            out.put_u32(value.len() as u32);
            out.put_slice(value.as_bytes());
        }
    }
}

impl Fields {
    /// A field's value, unless it is missing or empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        let is_named = |[start, value, _]: &&[usize; 3]| {
            // Most names are one letter, and too short to be worth a call to compare them.
            value - start == name.len()
                && self.text.as_bytes()[*start..*value].iter().copied().eq(name.bytes())
        };
        self.bounds
            .iter()
            .find(is_named)
            .map(|[_, value, end]| self.at(*value..*end))
            .filter(|value| !value.is_empty())
    }

    /// The value of a field that must be there.
    pub fn need<T: FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<T> {
        self.parse(name)?.ok_or_else(|| Error::invalid(format!("the request has no {name}")))
    }

    /// The value of a field that may be missing.
    pub fn parse<T: FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<Option<T>> {
        let value = self.get(name).map(str::parse).transpose();
        value
            .map_err(|cause| Error::invalid(format!("the request's {name} can't be read: {cause}")))
    }

    /// Each name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.bounds.iter().map(|&[name, value, end]| (self.at(name..value), self.at(value..end)))
    }

    fn add(&mut self, name: &str, value: impl fmt::Display) {
        self.add_with(name, |text| _ = write!(text, "{value}"));
    }

    fn add_with(&mut self, name: &str, value: impl FnOnce(&mut String)) {
        let start = self.text.len();
        if start == 0 {
            self.text.reserve(USUAL_TEXT_BYTES);
            self.bounds.reserve(USUAL_FIELDS);
        }
        self.text.push_str(name);
        value(&mut self.text);
        self.bounds.push([start, start + name.len(), self.text.len()]);
    }

    fn at(&self, range: Range<usize>) -> &str {
        &self.text[range]
    }
}

/// It shows no value, since one can be a secret.
impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(|(name, _)| name)).finish()
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of texts")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key()? {
            map.next_value_seed(Value { name, fields: &mut self })?;
        }
        Ok(self)
    }
}

/// Reads one value into its place. Java writes each as text, and some other clients as it is.
struct Value<'a> {
    name: &'a str,
    fields: &'a mut Fields,
}

impl<'de> DeserializeSeed<'de> for Value<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Value<'_> {
    fn add<E>(self, value: impl fmt::Display) -> Result<(), E> {
        self.fields.add(self.name, value);
        Ok(())
    }
}

impl Visitor<'_> for Value<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a text, a number or a truth value")
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.fields.add_with(self.name, |all| all.push_str(text));
        Ok(())
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.add(number)
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.add(number)
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.add(number)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<(), E> {
        self.add(truth)
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_in_either_form_is_read_back_only_once_it_is_whole() {
        for format in [Format::Json, Format::Binary] {
            let packet = Packet::failure(13, "太大")
                .with("i", "a\u{1}\"b\"\u{2}")
                .with("e", -1)
                .with_body("body")
                .answering((7, format));
            let mut frame = BytesMut::new();
            packet.put(&mut frame);
            (0..frame.len())
                .for_each(|cut| assert_eq!(Packet::take(&mut frame[..cut].into()), Ok(None)));
            assert_eq!((Packet::take(&mut frame), frame.len()), (Ok(Some(packet)), 0));
        }
    }

    #[test]
    fn a_json_header_can_have_bare_values_nulls_and_keys_of_its_own() {
        let header = br#"{"code":105,"extFields":{"n":5,"b":true,"x":null},"language":"GO","remark":null,"more":[1]}"#;
        let mut frame = BytesMut::new();
        frame.put_u64((4 + header.len() as u64) << 32 | header.len() as u64);
        frame.put_slice(header);
        let Packet { fields, is_go, .. } = Packet::take(&mut frame).unwrap().unwrap();
        assert_eq!((Vec::from_iter(fields.iter()), is_go), (vec![("n", "5"), ("b", "true")], true));
    }

    #[test]
    fn a_length_past_the_limit_is_refused_before_the_rest_has_come() {
        assert!(
            Packet::take(&mut [1, 0, 0, 1][..].into()).unwrap_err().message().contains("16 MiB")
        );
    }
}
