//! The JSON Schemas of the types that write their own JSON.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{
    ClientName, Filter, GroupName, Ladder, MessageId, Reason, Sequence, Timestamp, TopicName,
    rights::{KeyName, Pattern},
};

macro_rules! described {
    ($($($type:ty),+ => $schema:tt)*) => {$($(
        impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+)*};
}

described! {
    TopicName, GroupName, KeyName => { "type": "string", "pattern": "^[A-Za-z0-9._%-]{1,127}$" }
    Pattern => { "type": "string", "pattern": "^[A-Za-z0-9._%-]{0,127}[*]?$" }
    MessageId => { "type": "string", "pattern": "^[!-~]{1,64}$" }
    ClientName, Reason, Filter => { "type": "string" }
    Timestamp => { "type": "string", "format": "date-time" }
    Sequence => { "type": "integer", "minimum": 0 }
    Ladder => { "type": "array", "items": { "type": "integer", "minimum": 0 } }
}
