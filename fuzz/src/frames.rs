//! The native protocol's frames, and the messages in them.

use futures_util::FutureExt;
use yizhan_core::{
    Batch, BatchBuilder,
    operation::{Answer, Call},
};
use yizhan_wire::{Frame, FrameReader, Hello, MAGIC};

/// Reads the input as what follows the magic on a connection, in each direction.
pub fn frames(input: &[u8]) {
    read_frames::<Hello>(input);
    read_frames::<Call>(input);
    read_frames::<Answer>(input);
    // Under a right length and checksum, the rest of a message's parser is reached too.
    let (length, checksum) = (input.len() as u32 + 8, crc32fast::hash(input));
    read_messages([&length.to_le_bytes(), &checksum.to_le_bytes(), input].concat());
}

fn read_frames<T: for<'a> minicbor::Decode<'a, ()> + minicbor::Encode<()>>(input: &[u8]) {
    let stream = [MAGIC, input].concat();
    let mut reader = FrameReader::new(&stream[..]);
    while let Some(Ok(Frame { head, messages })) = reader.read::<T>().now_or_never() {
        let encoded = minicbor::to_vec(&head).unwrap();
        let again: T = minicbor::decode(&encoded).expect("what was read can be written and read");
        assert_eq!(minicbor::to_vec(&again).unwrap(), encoded);
        read_messages(messages.into());
    }
}

/// A message that is let in must be one that a sender could have made.
fn read_messages(bytes: Vec<u8>) {
    for envelope in Batch::parse(bytes.into()).into_iter().flat_map(Batch::into_envelopes) {
        let _ = envelope.due();
        BatchBuilder::default().push(envelope.id(), &envelope.to_message()).unwrap();
    }
}
