//! Tag and SQL filters.

use yizhan_core::{BatchBuilder, Filter, Message, MessageId};

/// Reads the input's first line as a filter of each kind, and tries it on a message whose tag and
/// properties are the other lines.
pub fn filters(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.split('\n');
    let (filter, tag) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
    let properties = ["a", "b", "c"].into_iter().zip(lines);
    let message =
        properties.fold(Message::default().tag(tag), |m, (name, value)| m.property(name, value));
    let mut batch = BatchBuilder::default();
    let _ = batch.push(MessageId::from_number(1), &message);
    let batch = batch.finish();
    for filter in [filter.parse(), Filter::sql(filter)].into_iter().flatten() {
        // The log stores a filter as its text, so that must read back as the same filter.
        let again: Filter = minicbor::decode(&minicbor::to_vec(&filter).unwrap()).unwrap();
        assert_eq!(again, filter);
        assert!(batch.iter().all(|message| filter.matches(&message) == again.matches(&message)));
    }
}
