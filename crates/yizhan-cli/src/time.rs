//! Times, as people type them.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use yizhan::{Due, RewindTo, Timestamp};
use yizhan_core::notation::parse_duration;

/// When a message is to be released.
#[derive(clap::Args)]
#[group(multiple = false)]
pub struct When {
    /// Release it this long from now, such as 30m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// Release it at this time, such as 2027-01-31T09:00:00+08:00
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
}

impl When {
    pub fn due(&self) -> Option<Due> {
        self.delay.map(Due::After).or(self.at.map(Due::At))
    }
}

/// An RFC 3339 time, or a date and time with no offset, which is local.
fn parse_time(text: &str) -> Result<Timestamp> {
    let local = |_| -> Result<jiff::Timestamp> {
        let zone = jiff::tz::TimeZone::try_system()?;
        Ok(zone.to_timestamp(text.parse()?)?)
    };
    let time = text.parse::<jiff::Timestamp>().or_else(local);
    let time = time.context("write a time such as 2027-01-31T09:00:00+08:00")?;
    Ok(SystemTime::try_from(time)?.into())
}

/// A place in a topic: `start`, `end`, a time, or a duration, which means that long ago.
pub fn parse_place(text: &str) -> Result<RewindTo> {
    Ok(match (text, parse_duration(text)) {
        ("start", _) => RewindTo::Start,
        ("end", _) => RewindTo::End,
        (_, Ok(ago)) => SystemTime::now()
            .checked_sub(ago)
            .map_or(RewindTo::Start, |at| RewindTo::Time(at.into())),
        _ => RewindTo::Time(parse_time(text).context("write start, end, a time or a duration")?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_keeps_its_offset() {
        let time = parse_time("2027-01-31T09:00:00+08:00").unwrap();
        assert_eq!(time.to_string(), "2027-01-31T01:00:00.000Z");
    }
}
