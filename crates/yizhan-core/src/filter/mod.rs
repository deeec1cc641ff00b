//! Which of a topic's messages a group wants.

mod parser;
mod sql;
#[cfg(test)]
mod tests;
mod tokens;

use std::{cell::LazyCell, cmp::Ordering, collections::BTreeSet, fmt, str::FromStr, sync::Arc};

use minicbor::{Decode, Decoder, Encode, Encoder, data::Type, decode, encode};

use crate::{Envelope, Error, Result, limits};

const EVERYTHING: &str = "*";
const OR: &str = "||";

/// A filter on tags, which is `*` or such as `TagA||TagB`, or a [SQL92 condition](Self::sql).
///
/// Tags match exactly. Tag filters that differ only in spaces, order or repetition are equal.
///
/// ```
/// # use yizhan_core::Filter;
/// assert_eq!("TagB || TagA".parse::<Filter>()?, "TagA||TagB".parse()?);
/// assert!(Filter::sql("TAGS = 'TagA' AND amount BETWEEN 10 AND 99.5")?.is_sql());
/// # Ok::<(), yizhan_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Filter {
    text: Arc<str>,
    condition: Option<Arc<sql::Condition>>,
}

impl Filter {
    /// The filter `*`, which also matches a message that has no tag.
    pub fn everything() -> Self {
        Self { text: EVERYTHING.into(), condition: None }
    }

    /// A condition on a message's properties, and on its tag as `TAGS`. A mistake is refused with
    /// its position.
    pub fn sql(condition: &str) -> Result<Self> {
        limits::FILTER.check(condition.len())?;
        Ok(Self {
            condition: Some(parser::parse(condition)?.into()),
            text: condition.trim().into(),
        })
    }

    /// A SQL92 condition, or else a filter on tags.
    #[doc(hidden)]
    pub fn of(text: &str, is_sql: bool) -> Result<Self> {
        if is_sql { Self::sql(text) } else { text.parse() }
    }

    /// The condition as it was written, or the tags, sorted and with no spaces around them.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether it is a SQL92 condition.
    pub fn is_sql(&self) -> bool {
        self.condition.is_some()
    }

    /// Whether it has a `NOT` before a comparison with no parentheses. RocketMQ takes that for the
    /// negation of the name alone, and then matches nothing.
    #[doc(hidden)]
    pub fn has_bare_not(&self) -> bool {
        use tokens::Token;
        let is = |token: &Token, words: &[&str]| matches!(token, Token::Word(own) if words.iter().any(|word| own.eq_ignore_ascii_case(word)));
        let follows = ["NOT", "NULL", "BETWEEN", "IN", "CONTAINS", "STARTSWITH", "ENDSWITH"];
        let tokens =
            if self.is_sql() { tokens::split(&self.text).unwrap_or_default() } else { Vec::new() };
        tokens.windows(2).any(|pair| {
            is(&pair[0].1, &["NOT"]) && pair[1].1 != Token::Sign('(') && !is(&pair[1].1, &follows)
        })
    }

    /// The tags that match, if it is a list of tags.
    pub fn tags(&self) -> Option<impl Iterator<Item = &str>> {
        (!self.is_sql() && self.as_str() != EVERYTHING).then(|| self.text.split(OR))
    }

    /// Whether a message matches.
    pub fn matches(&self, message: &Envelope<impl AsRef<[u8]>>) -> bool {
        let Some(condition) = &self.condition else {
            return self.tags().is_none_or(|mut tags| tags.any(|tag| Some(tag) == message.tag()));
        };
        // To RocketMQ, whose names these are, all of them are properties.
        let id = LazyCell::new(|| message.id());
        let keys = LazyCell::new(|| Vec::from_iter(message.keys()).join(" "));
        let property = |name: &str| match name {
            "TAGS" => message.tag(),
            "KEYS" => Some(keys.as_str()).filter(|keys| !keys.is_empty()),
            "UNIQ_KEY" => Some(id.as_str()),
            "__SHARDINGKEY" => message.order_key(),
            _ => message.property(name).or_else(|| message.note(name)),
        };
        condition.truth(&property) == Some(true)
    }
}

/// Parses a filter on tags.
impl FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        limits::FILTER.check(text.len())?;
        if matches!(text.trim(), "" | EVERYTHING) {
            return Ok(Self::everything());
        }
        let tags: BTreeSet<&str> =
            text.split(OR).map(str::trim).filter(|t| !t.is_empty()).collect();
        let problem = if tags.is_empty() {
            "names no tag"
        } else if tags.contains(EVERYTHING) {
            "mixes * with tags"
        } else if tags.iter().any(|tag| tag.starts_with('|') || tag.ends_with('|')) {
            "has a stray |"
        } else {
            return Ok(Self { text: Vec::from_iter(tags).join(OR).into(), condition: None });
        };
        Err(Error::invalid(format!("the filter {text:?} {problem}; write * alone, or TagA||TagB")))
    }
}

impl Ord for Filter {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.is_sql(), &self.text).cmp(&(other.is_sql(), &other.text))
    }
}

impl PartialOrd for Filter {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.is_sql() == other.is_sql() && self.text == other.text
    }
}

impl Eq for Filter {}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_sql() { "SQL: " } else { "" }, self.text)
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl serde::Serialize for Filter {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Tags are a text, and a condition is an array of one text.
impl<C> Encode<C> for Filter {
    fn encode<W: encode::Write>(
        &self,
        e: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        if self.is_sql() { e.encode([self.as_str()]) } else { e.str(self.as_str()) }?.ok()
    }
}

impl<C> Decode<'_, C> for Filter {
    fn decode(d: &mut Decoder<'_>, _: &mut C) -> Result<Self, decode::Error> {
        let parsed = match d.datatype()? {
            Type::Array => Self::sql(d.decode::<[&str; 1]>()?[0]),
            _ => d.str()?.parse(),
        };
        parsed.map_err(decode::Error::message)
    }
}
