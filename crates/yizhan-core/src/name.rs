//! The names of topics, groups and clients.

use std::{str::FromStr, sync::Arc};

use crate::{Error, Result, limits, text::travels_as_text};

/// RocketMQ's clients reach a group's retries and dead letters through topics named like this.
const RESERVED_TOPIC_PREFIXES: [&str; 2] = ["%RETRY%", "%DLQ%"];

const RESENT: &str = "%RESENT%";

/// A topic's name: up to 127 ASCII letters, digits and `. _ - %`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicName(Arc<str>);

/// A group's name: up to 127 ASCII letters, digits and `. _ - %`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupName(Arc<str>);

/// What people see a sender or a consumer called: any text of up to 255 bytes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientName(Arc<str>);

impl ClientName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ClientName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        limits::CLIENT_NAME.check(name.len()).map(|()| Self(name.into()))
    }
}

impl TopicName {
    /// Whether it is some group's [own](GroupName::resent_topic).
    #[doc(hidden)]
    pub fn is_resent(&self) -> bool {
        self.0.starts_with(RESENT)
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl GroupName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Where messages are kept that were sent to its retry queue and are none of its own.
    #[doc(hidden)]
    pub fn resent_topic(&self) -> TopicName {
        let (mut name, most) = (format!("{RESENT}{self}"), limits::NAME.max);
        if name.len() > most {
            name = format!("{name:.*}%{:08x}", most - 9, crc32fast::hash(name.as_bytes()));
        }
        TopicName(name.into())
    }
}

impl FromStr for TopicName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let checked = check("topic", name)?;
        match RESERVED_TOPIC_PREFIXES.iter().find(|prefix| name.starts_with(*prefix)) {
            None => Ok(Self(checked)),
            Some(prefix) => Err(Error::invalid(format!(
                "topic names that start with {prefix} are reserved; choose another"
            ))),
        }
    }
}

impl FromStr for GroupName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        check("group", name).map(Self)
    }
}

travels_as_text!(ClientName);
travels_as_text!(TopicName);
travels_as_text!(GroupName);

pub(crate) fn check(what: &str, name: &str) -> Result<Arc<str>> {
    limits::NAME.check(name.len())?;
    let problem = match name.chars().find(|c| !c.is_ascii_alphanumeric() && !"._-%".contains(*c)) {
        Some(forbidden) => format!("{name:?} contains {forbidden:?}"),
        None if name.is_empty() => "is empty".to_owned(),
        None => return Ok(name.into()),
    };
    Err(Error::invalid(format!("the {what} name {problem}; use ASCII letters, digits and . _ - %")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn a_name_holds_127_bytes_of_the_allowed_characters() {
        assert!("fi.gl_queue-1%x".parse::<TopicName>().is_ok());
        assert!("g".repeat(127).parse::<GroupName>().is_ok());
        let long = "g".repeat(128).parse::<GroupName>().unwrap_err();
        assert_eq!(long.kind(), ErrorKind::LimitExceeded);
    }

    #[test]
    fn a_refusal_names_the_offending_character() {
        for (name, cause) in [("a b", "' '"), ("订单", "'订'"), ("a/b", "'/'"), ("", "empty")] {
            assert!(name.parse::<TopicName>().unwrap_err().message().contains(cause));
        }
    }

    #[test]
    fn a_decoded_name_is_checked_too() {
        let encoded = minicbor::to_vec("%DLQ%orders").unwrap();
        assert!(minicbor::decode::<TopicName>(&encoded).is_err());
        assert!(minicbor::decode::<GroupName>(&encoded).is_ok());
    }
}
