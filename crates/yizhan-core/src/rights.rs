//! What an access key may do. The engine holds each call against this, whatever its protocol.

use std::{
    fmt::Display,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::{
    Error, ErrorKind, GroupName, Result, TopicName, name, notation::Choice, text::travels_as_text,
};

/// An access key's name: up to 127 ASCII letters, digits and `. _ - %`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyName(Arc<str>);

/// A name, or the start of one and then `*`.
#[derive(Clone, PartialEq, Eq)]
pub struct Pattern(Arc<str>);

/// A kind of work. None includes another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cbor(index_only)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Right {
    /// Sending, and cancelling or deciding what was sent.
    #[n(0)]
    Send,
    /// Receiving and settling.
    #[n(1)]
    Consume,
    /// Inspecting and changing, which includes reading messages.
    #[n(2)]
    Admin,
}

/// What a key may do, and where. The default is everything.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Rights {
    /// The kinds of work.
    #[n(0)]
    pub allow: Vec<Right>,
    /// The topics that it may do them in.
    #[n(1)]
    pub topics: Vec<Pattern>,
    /// The consumer groups that it may use or change.
    #[n(2)]
    pub groups: Vec<Pattern>,
}

/// A key in use. All who act under it share this, so they lose it at the same moment.
#[derive(Debug)]
pub struct Pass {
    /// The key, unless the server has none.
    pub key: Option<KeyName>,
    rights: Rights,
    is_total: bool,
    is_void: AtomicBool,
}

impl Right {
    /// All three, for what any right allows.
    #[doc(hidden)]
    pub const ANY: &[Self] = &[Self::Send, Self::Consume, Self::Admin];
    /// Those that allow reading a topic's messages.
    #[doc(hidden)]
    pub const READ: &[Self] = &[Self::Consume, Self::Admin];
}

impl Choice for Right {
    const WORDS: &[(&str, Self)] =
        &[("send", Self::Send), ("consume", Self::Consume), ("admin", Self::Admin)];
}

impl Default for Rights {
    fn default() -> Self {
        let all = vec![Pattern("*".into())];
        Self { allow: Right::ANY.into(), topics: all.clone(), groups: all }
    }
}

impl Rights {
    /// Each part that is `None` is all.
    #[doc(hidden)]
    pub fn or_all(
        allow: Option<Vec<Right>>,
        topics: Option<Vec<Pattern>>,
        groups: Option<Vec<Pattern>>,
    ) -> Self {
        let all = Self::default();
        Self {
            allow: allow.unwrap_or(all.allow),
            topics: topics.unwrap_or(all.topics),
            groups: groups.unwrap_or(all.groups),
        }
    }

    /// Whether they allow administering the whole broker, its keys included.
    pub(crate) fn rule_all(&self) -> bool {
        let is_all = |patterns: &[Pattern]| patterns.iter().any(|own| own.as_str() == "*");
        self.allow.contains(&Right::Admin) && is_all(&self.topics) && is_all(&self.groups)
    }
}

impl Pass {
    /// Makes the pass of a key, or of anyone where there is none.
    pub fn new(key: Option<KeyName>, rights: Rights) -> Self {
        let is_total = rights.rule_all() && Right::ANY.iter().all(|own| rights.allow.contains(own));
        Self { key, rights, is_total, is_void: AtomicBool::new(false) }
    }

    /// What a log calls it.
    pub fn name(&self) -> &str {
        self.key.as_ref().map_or("-", KeyName::as_str)
    }

    /// Whether no right can be lacking.
    pub fn is_total(&self) -> bool {
        self.is_total
    }

    /// Has every later call refused.
    pub fn void(&self) {
        self.is_void.store(true, Ordering::SeqCst);
    }

    /// Refuses one that is void.
    pub fn check(&self) -> Result<()> {
        match (self.is_void.load(Ordering::SeqCst), &self.key) {
            (false, _) => Ok(()),
            (true, Some(key)) => Err(denied(format!("the access key {key} has been revoked"))),
            (true, None) => Err(Self::missing()),
        }
    }

    /// The refusal of a request that has no key.
    pub fn missing() -> Error {
        denied("this server needs an access key; ask whoever runs it for one".into())
    }

    /// Needs one of some rights on a topic.
    pub fn on_topic(&self, any_of: &[Right], topic: &TopicName) -> Result<()> {
        self.on(any_of, &self.rights.topics, "topic", topic.as_str())
    }

    /// Needs one of some rights on a group's name.
    pub fn on_group(&self, any_of: &[Right], group: &GroupName) -> Result<()> {
        self.on(any_of, &self.rights.groups, "group", group.as_str())
    }

    /// Needs the right to administer everything.
    pub fn on_all(&self) -> Result<()> {
        self.rights
            .rule_all()
            .then_some(())
            .ok_or_else(|| self.lacks(Right::Admin, "all topics and groups"))
    }

    /// Needs a right, wherever that is.
    pub fn on_anything(&self, right: Right) -> Result<()> {
        self.rights
            .allow
            .contains(&right)
            .then_some(())
            .ok_or_else(|| self.lacks(right, "anything"))
    }

    /// Whether it has one of some rights on a topic.
    pub fn has(&self, any_of: &[Right], topic: &TopicName) -> bool {
        self.covers(any_of, &self.rights.topics, topic.as_str())
    }

    /// The refusal for a right that it lacks on something.
    pub fn lacks(&self, right: Right, subject: impl Display) -> Error {
        let (key, right) = (self.name(), right.word());
        denied(format!("the access key {key} has no {right} right on {subject}; use one that has"))
    }

    fn covers(&self, any_of: &[Right], patterns: &[Pattern], name: &str) -> bool {
        any_of.iter().any(|right| self.rights.allow.contains(right))
            && patterns.iter().any(|pattern| pattern.matches(name))
    }

    fn on(&self, any_of: &[Right], patterns: &[Pattern], what: &str, name: &str) -> Result<()> {
        if self.covers(any_of, patterns, name) {
            return Ok(());
        }
        let held = any_of.iter().find(|right| self.rights.allow.contains(right));
        Err(self.lacks(*held.unwrap_or(&any_of[0]), format_args!("the {what} {name}")))
    }
}

fn denied(message: String) -> Error {
    Error::new(ErrorKind::Denied, message)
}

impl KeyName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for KeyName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        name::check("key", text).map(Self)
    }
}

impl Pattern {
    /// The pattern as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn matches(&self, name: &str) -> bool {
        self.0.strip_suffix('*').map_or(*self.0 == *name, |start| name.starts_with(start))
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text != "*" && name::check("", text.strip_suffix('*').unwrap_or(text)).is_err() {
            return Err(Error::invalid("a pattern is a name, or the start of one and then *"));
        }
        Ok(Self(text.into()))
    }
}

travels_as_text!(KeyName);
travels_as_text!(Pattern);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_a_whole_name_unless_it_ends_in_a_star() {
        let matches = |pattern: &str, name| pattern.parse::<Pattern>().unwrap().matches(name);
        assert!(
            matches("orders", "orders") && matches("orders.*", "orders.eu") && matches("*", "x")
        );
        assert!(!matches("orders", "orders2") && !matches("orders.*", "orders"));
        assert!(["", "a*b", "*a", "**"].iter().all(|text| text.parse::<Pattern>().is_err()));
    }
}
