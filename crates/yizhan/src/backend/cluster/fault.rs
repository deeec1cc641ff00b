//! How a call to a proxy fails, and what that is in our terms.

use yizhan_core::{Error, ErrorKind};
use yizhan_wire::grpc::{Status, code};

use crate::backend::piecemeal::Setback;

#[derive(Clone, Debug)]
pub(super) struct Fault {
    /// That of the proxy's status, if it gave one.
    pub code: Option<i32>,
    pub cause: String,
    /// Whether this try, or an earlier one, may have taken effect.
    pub is_in_doubt: bool,
}

impl Fault {
    /// Something that stopped the call before it left.
    pub fn unsent(cause: impl ToString) -> Self {
        Self { code: None, cause: cause.to_string(), is_in_doubt: false }
    }

    pub fn unanswered(cause: impl ToString) -> Self {
        Self { is_in_doubt: true, ..Self::unsent(cause) }
    }

    pub fn refused(code: i32, cause: impl ToString) -> Self {
        Self { code: Some(code), ..Self::unsent(cause) }
    }

    /// Passes a status that is good.
    pub fn check(status: Option<Status>) -> Result<(), Self> {
        match status.unwrap_or_default() {
            Status { code: code::OK | code::MIXED, .. } => Ok(()),
            Status { code, text } => {
                // A broker's refusal of a filter reaches us as the proxy's own failure.
                let code = if text.contains("parse the consumer's subscription") {
                    code::BAD_FILTER
                } else {
                    code
                };
                let is_refusal =
                    (code::BAD_REQUEST..50000).contains(&code) && code != code::TIMED_OUT;
                // The rest is a Java stack trace, or the address of a manual.
                let cause = text.lines().next().unwrap_or_default().to_owned();
                Err(Self { code: Some(code), cause, is_in_doubt: !is_refusal })
            }
        }
    }

    /// For a call that changes nothing.
    pub fn of_query(self) -> Error {
        Self { is_in_doubt: false, ..self }.into()
    }
}

impl Setback for Fault {
    fn is_passing(&self) -> bool {
        self.code.is_none_or(|code| {
            !(code::BAD_REQUEST..50000).contains(&code)
                || matches!(code, code::BUSY | code::TIMED_OUT)
        })
    }

    fn after(self, earlier: Self) -> Self {
        Self { is_in_doubt: self.is_in_doubt || earlier.is_in_doubt, ..self }
    }
}

impl From<Fault> for Error {
    fn from(Fault { code, cause, is_in_doubt }: Fault) -> Self {
        let Some(code) = code else {
            let cause = format!("can't reach the RocketMQ proxy: {cause}");
            return if is_in_doubt {
                Self::outcome_unknown(cause)
            } else {
                Self::new(ErrorKind::Unavailable, cause)
            };
        };
        let said = format!("the RocketMQ cluster says {code}, {cause}");
        let (kind, advice) = match code {
            _ if is_in_doubt => return Self::outcome_unknown(said),
            code::UNAUTHORISED | code::FORBIDDEN => {
                (ErrorKind::Denied, "check the access key and its rights")
            }
            code::BAD_DUE_TIME => (
                ErrorKind::Unsupported,
                "choose a shorter delay, or raise the proxy's maxDelayTimeMills and the brokers' timerMaxDelaySec",
            ),
            code::BAD_FILTER => {
                (ErrorKind::Unsupported, "write it in RocketMQ's SQL, whose names are ASCII")
            }
            code::TOO_LARGE | code::BODY_TOO_LARGE | code::PROPERTIES_TOO_LARGE => {
                (ErrorKind::LimitExceeded, "send less")
            }
            code::NOT_FOUND..=code::NO_GROUP => (ErrorKind::NotFound, "make it with mqadmin"),
            code::BUSY | code::TIMED_OUT | 50000.. => (ErrorKind::Unavailable, "try again later"),
            _ => (ErrorKind::Unsupported, "change what it names"),
        };
        Self::new(kind, format!("{said}; {advice}"))
    }
}
