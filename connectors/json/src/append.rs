//! Checks a record's values against its layout, and appends them to the columns.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::DateTime;

use crate::column::Column;
use crate::fault::{Checked, Fault};
use crate::layout::{Layout, MAX_RECORD_BYTES, Members, Shape, Slot, repeated_name};
use crate::number;
use crate::tape::{Kind, Node, Tape};

/// What any value is taken to weigh, before its text.
const VALUE_BYTES: usize = 8;

/// Appends one record. After a fault the columns hold part of it, for the caller to cut off.
#[derive(Default)]
pub(crate) struct Appender {
    /// The memory taken so far. Nulls and defaults can make it far more than the record's size.
    pub spent: usize,
}

impl Appender {
    pub(crate) fn record(
        &mut self,
        layout: &Layout,
        columns: &mut [Column],
        value: Node<'_>,
    ) -> Checked<()> {
        if !layout.is_whole {
            return self.members(&layout.members, columns, value);
        }
        match layout.members.slots.first() {
            Some(only) => self.slot(only, &mut columns[0], Some(value)),
            None => Ok(()),
        }
    }

    fn members(
        &mut self,
        members: &Members,
        columns: &mut [Column],
        object: Node<'_>,
    ) -> Checked<()> {
        if object.kind() != Kind::Object {
            return Err(mismatch(object, "an object"));
        }
        let row = columns.first().map_or(0, Column::rows);
        let mut guess = 0;
        for (name, value) in object.members() {
            let name = name.text();
            let Some(position) = members.find(name, guess) else { continue };
            let slot = &members.slots[position];
            let column = &mut columns[position];
            if column.rows() > row {
                return Err(repeated_name().within(name));
            }
            self.slot(slot, column, Some(value)).map_err(|fault| fault.within(name))?;
            guess = position + 1;
        }
        for (slot, column) in members.slots.iter().zip(columns) {
            if column.rows() == row {
                self.slot(slot, column, None).map_err(|fault| fault.within(slot.field.name()))?;
            }
        }
        Ok(())
    }

    fn slot(&mut self, slot: &Slot, column: &mut Column, value: Option<Node<'_>>) -> Checked<()> {
        if let Some(value) = value.filter(|value| !value.is_null()) {
            return self.value(&slot.shape, column, value);
        }
        if let Some(default) = slot.default.as_ref().map(Tape::root) {
            self.spend(default.text().len())?;
            let appended = self.value(&slot.shape, column, default);
            return appended.map_err(|fault| Fault::new(format_args!("its default: {fault}")));
        }
        if !slot.field.is_nullable() {
            return Err(Fault::new("it is null or missing, but the schema requires it"));
        }
        self.spend(VALUE_BYTES * column.push_null())
    }

    fn value(&mut self, shape: &Shape, column: &mut Column, value: Node<'_>) -> Checked<()> {
        self.spend(VALUE_BYTES)?;
        match shape {
            Shape::Boolean => match value.kind() {
                Kind::False => column.push_number(0_u8),
                Kind::True => column.push_number(1_u8),
                _ => return Err(mismatch(value, "a boolean")),
            },
            Shape::Int { bits, .. } => column.push_number(whole(value, *bits)? as i32),
            Shape::Long(_) => column.push_number(whole(value, 64)?),
            Shape::Float => column.push_number(floating::<f32>(value)?),
            Shape::Double => column.push_number(floating::<f64>(value)?),
            Shape::Decimal { precision, scale } => {
                column.push_number(decimal(value, *precision, *scale)?);
            }
            Shape::WideDecimal { scale } => {
                self.bytes(column, wide_decimal(value, *scale)?.as_bytes())?;
            }
            Shape::VariableDecimal => self.bytes(column, variable_decimal(value)?.as_bytes())?,
            Shape::ZonedTimestamp => column.push_number(zoned_timestamp(string(value)?)?),
            Shape::Bytes => self.bytes(column, &decode_base64(value)?)?,
            Shape::Text if value.kind() != Kind::String => {
                self.bytes(column, value.to_json().as_bytes())?;
            }
            Shape::String | Shape::Text => self.bytes(column, string(value)?.as_bytes())?,
            Shape::Struct(members) => {
                self.members(members, &mut column.children, value)?;
                column.end_row();
            }
            Shape::List(item) => {
                if value.kind() != Kind::Array {
                    return Err(mismatch(value, "an array"));
                }
                for each in value.items() {
                    self.slot(item, &mut column.children[0], Some(each))?;
                }
                column.end_row();
            }
            Shape::Map { key: key_slot, value: value_slot } => {
                let entry = &mut column.children[0];
                for (key, content) in entries(value)? {
                    self.slot(key_slot, &mut entry.children[0], Some(key))?;
                    self.slot(value_slot, &mut entry.children[1], Some(content))?;
                    entry.end_row();
                }
                column.end_row();
            }
        }
        Ok(())
    }

    fn bytes(&mut self, column: &mut Column, bytes: &[u8]) -> Checked<()> {
        self.spend(bytes.len())?;
        column.push_bytes(bytes);
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> Checked<()> {
        self.spent += bytes;
        if self.spent > MAX_RECORD_BYTES {
            let limit = MAX_RECORD_BYTES >> 20;
            return Err(Fault::new(format_args!("the record exceeds {limit} MiB once decoded")));
        }
        Ok(())
    }
}

/// A map is an object, or an array of pairs if its keys are not strings.
fn entries(map: Node<'_>) -> Checked<Vec<(Node<'_>, Node<'_>)>> {
    let entries: Vec<_> = match map.kind() {
        Kind::Object => map.members().collect(),
        Kind::Array => map.items().map(pair).collect::<Checked<_>>()?,
        _ => return Err(mismatch(map, "a map")),
    };
    let mut keys: Vec<&str> = entries.iter().map(|(key, _)| key.text()).collect();
    keys.sort_unstable();
    if keys.windows(2).any(|neighbours| neighbours[0] == neighbours[1]) {
        return Err(Fault::new("a key occurs twice in the map; have the producer write it once"));
    }
    Ok(entries)
}

fn pair(entry: Node<'_>) -> Checked<(Node<'_>, Node<'_>)> {
    let mut parts = entry.items();
    match (entry.kind(), parts.next(), parts.next(), parts.next()) {
        (Kind::Array, Some(key), Some(value), None) => Ok((key, value)),
        _ => Err(Fault::new("an entry of the map is not an array of a key and a value")),
    }
}

fn string(value: Node<'_>) -> Checked<&str> {
    value.text_of(Kind::String).ok_or_else(|| mismatch(value, "a string"))
}

fn decode_base64(value: Node<'_>) -> Checked<Vec<u8>> {
    STANDARD.decode(string(value)?).map_err(|_| Fault::new("the text is not base64"))
}

fn whole(value: Node<'_>, bits: u32) -> Checked<i64> {
    let text = value.text_of(Kind::Number).ok_or_else(|| mismatch(value, "a number"))?;
    // In a number that fits, all the higher bits repeat the sign.
    number::whole(text)
        .filter(|&found| matches!(found >> (bits - 1), 0 | -1))
        .ok_or_else(|| Fault::new(format_args!("it is not a whole number of {bits} bits")))
}

/// The nearest number of the type. Connect writes those that are not finite as strings.
fn floating<T: std::str::FromStr + Into<f64> + Copy>(value: Node<'_>) -> Checked<T> {
    let text = value.text();
    let is_named = matches!(text, "NaN" | "Infinity" | "-Infinity");
    if value.kind() != Kind::Number && !is_named {
        return Err(mismatch(value, "a number"));
    }
    let is_in_range = |parsed: &T| {
        let wide: f64 = (*parsed).into();
        is_named || (wide.is_finite() && (wide != 0.0 || number::is_zero(text)))
    };
    let parsed = text.parse::<T>().ok().filter(is_in_range);
    parsed.ok_or_else(|| Fault::new("the number is beyond the range of its type"))
}

fn decimal(value: Node<'_>, precision: u8, scale: u8) -> Checked<i128> {
    let unscaled = match value.text_of(Kind::Number) {
        Some(text) => number::unscaled(text, scale),
        None => number::from_bytes(&decode_base64(value)?),
    };
    unscaled.filter(|found| found.unsigned_abs() < 10_u128.pow(precision.into())).ok_or_else(|| {
        Fault::new(format_args!("the value does not fit decimal({precision}, {scale}) exactly"))
    })
}

fn wide_decimal(value: Node<'_>, scale: i32) -> Checked<String> {
    match value.text_of(Kind::Number) {
        Some(text) => Ok(text.to_owned()),
        None => number::plain(&decode_base64(value)?, scale),
    }
}

fn variable_decimal(value: Node<'_>) -> Checked<String> {
    let (Some(scale), Some(unscaled)) = (value.get("scale"), value.get("value")) else {
        return Err(Fault::new("it is not an object with a scale and a value"));
    };
    number::plain(&decode_base64(unscaled)?, whole(scale, 32)? as i32)
}

fn zoned_timestamp(text: &str) -> Checked<i64> {
    let time = DateTime::parse_from_rfc3339(text)
        .or_else(|_| DateTime::parse_from_str(text, "%+"))
        .map_err(|_| Fault::new("the text is not an ISO 8601 timestamp with an offset"))?;
    let nanos = time.timestamp_subsec_nanos();
    if !nanos.is_multiple_of(1000) {
        return Err(Fault::new("the timestamp is finer than a microsecond"));
    }
    if nanos >= 1_000_000_000 {
        return Err(Fault::new("the timestamp is a leap second, which a table cannot hold"));
    }
    Ok(time.timestamp_micros())
}

#[cold]
fn mismatch(value: Node<'_>, wanted: &str) -> Fault {
    Fault::new(format_args!("it is {}, but the schema calls for {wanted}", value.describe()))
}
