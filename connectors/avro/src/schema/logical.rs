//! What `logicalType` and `connect.name` make of a plain type.

use arrow_schema::DataType::{Date32, Time32, Time64, Timestamp};
use arrow_schema::TimeUnit::{Microsecond, Millisecond, Nanosecond};
use serde_json::{Map, Value};

use super::{Decimal, Type};

/// Refines `base` by its attributes. As Avro prescribes, one that does not fit is ignored.
pub(super) fn refine(base: Type, attributes: &Map<String, Value>) -> Type {
    let names = ["logicalType", "connect.name"].map(|key| attributes.get(key)?.as_str());
    names.into_iter().flatten().find_map(|name| meaning(&base, name, attributes)).unwrap_or(base)
}

fn meaning(base: &Type, name: &str, attributes: &Map<String, Value>) -> Option<Type> {
    let utc = |unit| Type::Long(Timestamp(unit, Some("+00:00".into())));
    let local = |unit| Type::Long(Timestamp(unit, None));
    Some(match (base, name) {
        (Type::Int(_), "date" | "org.apache.kafka.connect.data.Date" | "io.debezium.time.Date") => {
            Type::Int(Date32)
        }
        (
            Type::Int(_),
            "time-millis" | "org.apache.kafka.connect.data.Time" | "io.debezium.time.Time",
        ) => Type::Int(Time32(Millisecond)),
        (Type::Long(_), name) => match name {
            "time-micros" | "io.debezium.time.MicroTime" => Type::Long(Time64(Microsecond)),
            "io.debezium.time.NanoTime" => Type::Long(Time64(Nanosecond)),
            "timestamp-millis" | "org.apache.kafka.connect.data.Timestamp" => utc(Millisecond),
            "timestamp-micros" => utc(Microsecond),
            "timestamp-nanos" => utc(Nanosecond),
            "local-timestamp-millis" | "io.debezium.time.Timestamp" => local(Millisecond),
            "local-timestamp-micros" | "io.debezium.time.MicroTimestamp" => local(Microsecond),
            "local-timestamp-nanos" | "io.debezium.time.NanoTimestamp" => local(Nanosecond),
            _ => return None,
        },
        (Type::String, "io.debezium.time.ZonedTimestamp") => Type::ZonedTimestamp,
        (Type::String, "uuid") => Type::UuidString,
        (Type::Fixed(16), "uuid") => Type::UuidFixed,
        (Type::Fixed(12), "duration") => Type::Duration,
        (Type::Bytes, "decimal") => decimal(attributes, None)?,
        (Type::Fixed(size), "decimal") => decimal(attributes, Some(*size))?,
        (Type::Bytes, "org.apache.kafka.connect.data.Decimal") => {
            let parameters = attributes.get("connect.parameters")?;
            let scale = number(parameters.get("scale")?)?;
            let precision = parameters.get("connect.decimal.precision").and_then(number);
            let precision = precision.filter(|&precision| precision >= scale.max(1));
            Type::Decimal(Decimal { precision, scale, size: None })
        }
        _ => return None,
    })
}

fn decimal(attributes: &Map<String, Value>, size: Option<usize>) -> Option<Type> {
    let precision = number(attributes.get("precision")?)?;
    let scale = attributes.get("scale").map_or(Some(0), number)?;
    let decimal = Decimal { precision: Some(precision), scale, size };
    (precision >= scale.max(1)).then_some(Type::Decimal(decimal))
}

/// Connect writes its numbers as strings.
fn number(value: &Value) -> Option<u32> {
    match value {
        Value::String(text) => text.parse().ok(),
        other => other.as_u64()?.try_into().ok(),
    }
}
