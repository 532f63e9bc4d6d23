//! The fields of an event. A list of them gives both a schema and the encoding that matches it.

use super::generate::Event;
use crate::avro::Writer;

pub(crate) struct Field {
    /// The field's entry in an Avro schema.
    pub json: &'static str,
    pub write: fn(&Event<'_>, &mut Writer<'_>),
}

/// The fields of `events`, which are the ones that the floor decodes.
pub(crate) const FIELDS: &[Field] =
    &[EVENT_ID, TS, USER_ID, SESSION, KIND, URL, REFERRER, COUNTRY, AGENT, DURATION, AMOUNT, BOT];

pub(crate) const EVENT_ID: Field = Field {
    json: r#"{"name": "event_id", "type": "string"}"#,
    write: |event, record| record.numbered::<16>("", event.id, 32),
};

pub(crate) const TS: Field = Field {
    json: r#"{"name": "ts", "type": {"type": "long", "logicalType": "timestamp-micros"}}"#,
    write: |event, record| record.long(event.micros),
};

pub(crate) const USER_ID: Field = Field {
    json: r#"{"name": "user_id", "type": "long"}"#,
    write: |event, record| record.long(i64::from(event.user)),
};

pub(crate) const SESSION: Field = Field {
    json: r#"{"name": "session", "type": "string"}"#,
    write: |event, record| record.numbered::<10>("sess-", u128::from(event.user), 7),
};

pub(crate) const KIND: Field = Field {
    json: r#"{"name": "kind", "type": "string"}"#,
    write: |event, record| record.string(event.kind),
};

pub(crate) const URL: Field = Field {
    json: r#"{"name": "url", "type": "string"}"#,
    write: |event, record| {
        record.numbered::<10>("https://shop.example.com/catalog/item/", u128::from(event.item), 7);
    },
};

pub(crate) const REFERRER: Field = Field {
    json: r#"{"name": "referrer", "type": ["null", "string"], "default": null}"#,
    write: |event, record| record.optional(event.referrer, Writer::string),
};

pub(crate) const COUNTRY: Field = Field {
    json: r#"{"name": "country", "type": "string"}"#,
    write: |event, record| record.string(event.country),
};

pub(crate) const AGENT: Field = Field {
    json: r#"{"name": "agent", "type": "string"}"#,
    write: |event, record| record.string(event.agent),
};

pub(crate) const DURATION: Field = Field {
    json: r#"{"name": "duration", "type": "int"}"#,
    write: |event, record| record.long(event.duration),
};

pub(crate) const AMOUNT: Field = Field {
    json: r#"{"name": "amount", "type": ["null", "double"], "default": null}"#,
    write: |event, record| record.optional(event.amount, Writer::double),
};

pub(crate) const BOT: Field = Field {
    json: r#"{"name": "bot", "type": "boolean"}"#,
    write: |event, record| record.boolean(event.is_bot),
};
