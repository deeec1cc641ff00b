//! What goes before each message of a call: a byte that says whether it is compressed, and its length.

use bytes::{Buf, Bytes, BytesMut};
use yizhan_core::{Error, ErrorKind, Result};

/// The size of the prefix.
pub const PREFIX_BYTES: usize = 5;

/// The prefix of a message of this length, which is not compressed.
pub fn prefix(length: u32) -> [u8; PREFIX_BYTES] {
    let mut prefix = [0; PREFIX_BYTES];
    prefix[1..].copy_from_slice(&length.to_be_bytes());
    prefix
}

/// Takes the next message off a stream's bytes, or nothing until it has all come. One that is
/// compressed, or longer than `largest`, is refused as soon as its prefix says so.
pub fn split_message(unread: &mut BytesMut, largest: usize) -> Result<Option<Bytes>> {
    let Some(&[compression, length @ ..]) = unread.first_chunk::<PREFIX_BYTES>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(length) as usize;
    if compression != 0 {
        let message = "a gRPC message is compressed, though no compression was agreed";
        return Err(Error::new(ErrorKind::Protocol, message));
    } else if length > largest {
        let message = format!("a gRPC message has {length} bytes, and the limit is {largest}");
        return Err(Error::new(ErrorKind::LimitExceeded, message));
    } else if unread.len() - PREFIX_BYTES < length {
        return Ok(None);
    }
    unread.advance(PREFIX_BYTES);
    Ok(Some(unread.split_to(length).freeze()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_split_off_only_once_it_is_whole() {
        let (mut unread, mut messages) = (BytesMut::new(), Vec::new());
        for byte in [&prefix(2)[..], b"ab", &prefix(0)].concat() {
            unread.extend([byte]);
            messages.extend(split_message(&mut unread, 2).unwrap());
        }
        assert_eq!(messages, ["ab", ""]);
        assert!(unread.is_empty());
    }

    #[test]
    fn a_compressed_or_long_message_is_refused_by_its_prefix() {
        for bytes in [[1, 0, 0, 0, 1], prefix(3)] {
            assert!(split_message(&mut BytesMut::from(&bytes[..]), 2).is_err());
        }
    }
}
