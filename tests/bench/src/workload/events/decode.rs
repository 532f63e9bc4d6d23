//! Decodes the records of `events` straight into columns.

use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, Float64Builder};
use arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch, TimestampMicrosecondArray};

use crate::Result;
use crate::avro::Reader;
use crate::workload::Decoder;
use crate::workload::strings::Strings;

pub(crate) struct EventDecoder {
    event_id: Strings,
    ts: Vec<i64>,
    user_id: Vec<i64>,
    session: Strings,
    kind: Strings,
    url: Strings,
    referrer: Strings,
    country: Strings,
    agent: Strings,
    duration: Vec<i32>,
    amount: Float64Builder,
    bot: BooleanBuilder,
}

impl EventDecoder {
    pub(crate) fn new(rows: usize) -> Self {
        Self {
            event_id: Strings::new(rows, 32),
            ts: Vec::with_capacity(rows),
            user_id: Vec::with_capacity(rows),
            session: Strings::new(rows, 12),
            kind: Strings::new(rows, 8),
            url: Strings::new(rows, 45),
            referrer: Strings::new(rows, 16),
            country: Strings::new(rows, 2),
            agent: Strings::new(rows, 75),
            duration: Vec::with_capacity(rows),
            amount: Float64Builder::with_capacity(rows),
            bot: BooleanBuilder::with_capacity(rows),
        }
    }
}

impl Decoder for EventDecoder {
    fn append(&mut self, payload: &[u8]) -> Option<()> {
        let mut record = Reader::framed(payload)?;
        self.event_id.append_value(record.bytes()?);
        self.ts.push(record.long()?);
        self.user_id.push(record.long()?);
        self.session.append_value(record.bytes()?);
        self.kind.append_value(record.bytes()?);
        self.url.append_value(record.bytes()?);
        if record.presence()? {
            self.referrer.append_value(record.bytes()?);
        } else {
            self.referrer.append_null();
        }
        self.country.append_value(record.bytes()?);
        self.agent.append_value(record.bytes()?);
        self.duration.push(record.int()?);
        if record.presence()? {
            self.amount.append_value(record.double()?);
        } else {
            self.amount.append_null();
        }
        self.bot.append_value(record.boolean()?);
        record.end()
    }

    fn finish(self: Box<Self>) -> Result<RecordBatch> {
        let mut this = *self;
        let ts = TimestampMicrosecondArray::from(this.ts).with_timezone("+00:00");
        let (required, optional) = (false, true);
        let columns: [(&str, ArrayRef, bool); 12] = [
            ("event_id", this.event_id.finish()?, required),
            ("ts", Arc::new(ts), required),
            ("user_id", Arc::new(Int64Array::from(this.user_id)), required),
            ("session", this.session.finish()?, required),
            ("kind", this.kind.finish()?, required),
            ("url", this.url.finish()?, required),
            ("referrer", this.referrer.finish()?, optional),
            ("country", this.country.finish()?, required),
            ("agent", this.agent.finish()?, required),
            ("duration", Arc::new(Int32Array::from(this.duration)), required),
            ("amount", Arc::new(this.amount.finish()), optional),
            ("bot", Arc::new(this.bot.finish()), required),
        ];
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }
}
