//! `evolving`: the records of `events`, in five compatible versions of the schema.
//!
//! The versions take turns, and so do the partitions. Unless the number of partitions is a multiple
//! of five, no two neighbours in a partition are of the same version.

use crate::avro::Writer;
use crate::workload::events::fields::{
    AGENT, AMOUNT, BOT, COUNTRY, DURATION, EVENT_ID, FIELDS, Field, KIND, REFERRER, SESSION, TS,
    URL, USER_ID,
};

/// Each version keeps the changes of those before it.
#[rustfmt::skip]
pub(super) const VERSIONS: [&[Field]; 5] = [
    FIELDS,
    // Adds an optional field.
    &[EVENT_ID, TS, USER_ID, SESSION, KIND, URL, REFERRER, COUNTRY, AGENT, DURATION, AMOUNT, BOT,
      COHORT],
    // Widens `duration`.
    &[EVENT_ID, TS, USER_ID, SESSION, KIND, URL, REFERRER, COUNTRY, AGENT, LONG_DURATION, AMOUNT,
      BOT, COHORT],
    // Renames `agent`.
    &[EVENT_ID, TS, USER_ID, SESSION, KIND, URL, REFERRER, COUNTRY, USER_AGENT, LONG_DURATION,
      AMOUNT, BOT, COHORT],
    // Removes `bot`, and moves `ts` and `kind` to the front.
    &[TS, KIND, EVENT_ID, USER_ID, SESSION, URL, REFERRER, COUNTRY, USER_AGENT, LONG_DURATION,
      AMOUNT, COHORT],
];

/// Half of the users are in one of five cohorts.
const COHORT: Field = Field {
    json: r#"{"name": "cohort", "type": ["null", "int"], "default": null}"#,
    write: |event, record| {
        let cohort = i64::from(event.user % 10);
        record.optional((cohort < 5).then_some(cohort), Writer::long);
    },
};

const LONG_DURATION: Field = Field { json: r#"{"name": "duration", "type": "long"}"#, ..DURATION };

const USER_AGENT: Field =
    Field { json: r#"{"name": "user_agent", "aliases": ["agent"], "type": "string"}"#, ..AGENT };
