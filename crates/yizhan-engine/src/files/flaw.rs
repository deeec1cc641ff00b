//! What can be wrong with a data directory's files, and what a person is told to do about it.

use std::{fmt, io, ops::Range};

use yizhan_core::{Error, ErrorKind};

use super::FORMAT;

/// Why stored data can't be used.
#[derive(Debug)]
pub(crate) enum Flaw {
    Io(io::Error),
    Corrupt { file: String, problem: String },
    Unreadable { file: String, cause: io::Error },
    OtherFormat { file: String, format: u32 },
}

impl From<io::Error> for Flaw {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

impl Flaw {
    pub fn corrupt(file: impl ToString, problem: impl Into<String>) -> Self {
        Self::Corrupt { file: file.to_string(), problem: problem.into() }
    }

    pub fn damaged(file: impl ToString, bytes: Range<u64>) -> Self {
        Self::corrupt(file, format!("is damaged from byte {} to byte {}", bytes.start, bytes.end))
    }

    pub fn unreadable(file: impl ToString) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Unreadable { file: file.to_string(), cause }
    }

    /// The file, if this is something that a repair is for.
    pub fn damaged_file(&self) -> Option<&str> {
        match self {
            Self::Corrupt { file, .. } | Self::Unreadable { file, .. } => Some(file),
            Self::Io(_) | Self::OtherFormat { .. } => None,
        }
    }

    /// The error for a data directory at some location.
    pub fn explain(self, location: &str) -> Error {
        let (kind, message) = match self {
            Self::Io(cause) => (
                ErrorKind::Storage,
                format!(
                    "can't use the data in {location}: {cause}; check the disk and permissions"
                ),
            ),
            Self::Corrupt { .. } => (
                ErrorKind::Corrupt,
                format!(
                    "{location}/{self}. Confirmed data may be affected, so nothing was changed; \
                     restore a backup, or run `yizhan repair --data-dir {location}`"
                ),
            ),
            Self::Unreadable { .. } => (
                ErrorKind::Storage,
                format!(
                    "{location}/{self}; check the disk, and if this lasts, run `yizhan repair`"
                ),
            ),
            Self::OtherFormat { .. } => {
                (ErrorKind::Storage, format!("{location}/{self}; upgrade Yizhan"))
            }
        };
        Error::new(kind, message)
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(cause) => cause.fmt(f),
            Self::Corrupt { file, problem } => write!(f, "{file} {problem}"),
            Self::Unreadable { file, cause } => write!(f, "{file} can't be read: {cause}"),
            Self::OtherFormat { file, format } => {
                write!(f, "{file} has format {format}, and this version reads format {FORMAT}")
            }
        }
    }
}
