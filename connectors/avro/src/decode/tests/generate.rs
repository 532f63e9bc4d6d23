//! Random schemas, each with a maker of random values and of the cells that they should become.

use apache_avro::types::Value as Avro;
use apache_avro::{Days, Duration, Millis, Months};
use rand::Rng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

type Sampler = dyn Fn(&mut StdRng) -> (Avro, Value);

pub(super) struct Generated {
    pub schema: Value,
    /// The name by which a union knows the type.
    name: String,
    pub sample: Box<Sampler>,
}

fn generated(
    name: &str,
    schema: Value,
    sample: impl Fn(&mut StdRng) -> (Avro, Value) + 'static,
) -> Generated {
    Generated { schema, name: name.to_owned(), sample: Box::new(sample) }
}

pub(super) fn record(rng: &mut StdRng, depth: u32) -> Generated {
    let name = fresh_name(rng);
    let fields: Vec<_> =
        (0..rng.random_range(1..6)).map(|i| (format!("f{i}"), any(rng, depth))).collect();
    let definitions: Vec<_> =
        fields.iter().map(|(name, ty)| json!({"name": name, "type": ty.schema})).collect();
    generated(&name, json!({"type": "record", "name": name, "fields": definitions}), move |rng| {
        let (values, cells) = named_samples(fields.iter().map(|(n, ty)| (n.clone(), ty)), rng);
        (Avro::Record(values), cells)
    })
}

fn any(rng: &mut StdRng, depth: u32) -> Generated {
    if rng.random_ratio(1, 3) { union(rng, depth) } else { not_union(rng, depth) }
}

fn not_union(rng: &mut StdRng, depth: u32) -> Generated {
    match rng.random_range(0..8) {
        0 if depth > 0 => record(rng, depth - 1),
        1 if depth > 0 => {
            let item = any(rng, depth - 1);
            generated("array", json!({"type": "array", "items": item.schema}), move |rng| {
                let (values, cells): (_, Vec<_>) =
                    (0..rng.random_range(0..4)).map(|_| (item.sample)(rng)).unzip();
                (Avro::Array(values), json!(cells))
            })
        }
        2 if depth > 0 => {
            let item = any(rng, depth - 1);
            generated("map", json!({"type": "map", "values": item.schema}), move |rng| {
                // One entry at most: `apache-avro` writes maps in an order that no seed fixes.
                let keys: Vec<_> = (0..rng.random_range(0..2)).map(|_| text(rng)).collect();
                let (values, cells) = named_samples(keys.into_iter().map(|key| (key, &item)), rng);
                (Avro::Map(values.into_iter().collect()), cells)
            })
        }
        _ => scalar(rng),
    }
}

fn union(rng: &mut StdRng, depth: u32) -> Generated {
    let mut branches: Vec<Generated> = Vec::new();
    for _ in 0..rng.random_range(1..4) {
        let branch = not_union(rng, depth);
        // `apache-avro` takes two durations for one type, whatever their names.
        let is_duration = |ty: &Generated| ty.schema["logicalType"] == "duration";
        let clashes = |other| is_duration(other) && is_duration(&branch);
        if !branches.iter().any(|other| other.name == branch.name || clashes(other)) {
            branches.push(branch);
        }
    }
    let members: Vec<String> = branches.iter().map(|branch| branch.name.clone()).collect();
    if rng.random_ratio(2, 3) {
        let null = generated("null", json!("null"), |_| (Avro::Null, Value::Null));
        branches.insert(rng.random_range(0..=branches.len()), null);
    }
    generated("union", branches.iter().map(|branch| branch.schema.clone()).collect(), move |rng| {
        let index = rng.random_range(0..branches.len());
        let (value, mut cell) = (branches[index].sample)(rng);
        if members.len() > 1 && value != Avro::Null {
            let mut all: Value = members.iter().map(|name| (name.clone(), Value::Null)).collect();
            all[&branches[index].name] = cell;
            cell = all;
        }
        (Avro::Union(index as u32, Box::new(value)), cell)
    })
}

fn scalar(rng: &mut StdRng) -> Generated {
    let name = fresh_name(rng);
    match rng.random_range(0..21) {
        0 => simple("boolean", None, |rng| rng.random(), Avro::Boolean),
        1 => simple("int", None, int, Avro::Int),
        2 => simple("long", None, long, Avro::Long),
        3 => simple("float", None, |rng| rng.random(), |bits| Avro::Float(f32::from_bits(bits))),
        4 => simple("double", None, |rng| rng.random(), |bits| Avro::Double(f64::from_bits(bits))),
        5 => simple("string", None, text, Avro::String),
        6 => simple("bytes", None, |rng| text(rng).bytes().rev().collect(), Avro::Bytes),
        7 => simple("int", Some("date"), int, Avro::Date),
        8 => simple("int", Some("time-millis"), int, Avro::TimeMillis),
        9 => simple("long", Some("time-micros"), long, Avro::TimeMicros),
        10 => simple("long", Some("timestamp-millis"), long, Avro::TimestampMillis),
        11 => simple("long", Some("timestamp-micros"), long, Avro::TimestampMicros),
        12 => simple("long", Some("timestamp-nanos"), long, Avro::TimestampNanos),
        13 => simple("long", Some("local-timestamp-millis"), long, Avro::LocalTimestampMillis),
        14 => simple("long", Some("local-timestamp-micros"), long, Avro::LocalTimestampMicros),
        15 => simple("long", Some("local-timestamp-nanos"), long, Avro::LocalTimestampNanos),
        16 => simple(
            "string",
            Some("uuid"),
            |rng| rng.random(),
            |bytes| Avro::Uuid(uuid::Uuid::from_bytes(bytes)),
        ),
        17 => generated(&name, json!({"type": "fixed", "name": name, "size": 3}), |rng| {
            let bytes: [u8; 3] = rng.random();
            (Avro::Fixed(3, bytes.into()), json!(bytes))
        }),
        18 => {
            let symbols = ["A", "BB", "CCC"];
            generated(
                &name,
                json!({"type": "enum", "name": name, "symbols": symbols}),
                move |rng| {
                    let index = rng.random_range(0..3);
                    (Avro::Enum(index as u32, symbols[index].into()), json!(symbols[index]))
                },
            )
        }
        19 => {
            let schema =
                json!({"type": "fixed", "name": name, "size": 12, "logicalType": "duration"});
            generated(&name, schema, |rng| {
                let [months, days, millis]: [u32; 3] = rng.random();
                let value =
                    Duration::new(Months::new(months), Days::new(days), Millis::new(millis));
                (Avro::Duration(value), json!({"months": months, "days": days, "millis": millis}))
            })
        }
        _ => {
            let precision = rng.random_range(1..=38);
            let schema = json!({"type": "bytes", "logicalType": "decimal", "precision": precision});
            generated("bytes", schema, move |rng| {
                let largest = 10_i128.pow(precision) - 1;
                let value = rng.random_range(-largest..=largest);
                let bytes = num_bigint::BigInt::from(value).to_signed_bytes_be();
                (Avro::Decimal(bytes.into()), json!(value.to_string()))
            })
        }
    }
}

fn simple<T: Clone + Into<Value> + 'static>(
    base: &str,
    logical: Option<&str>,
    draw: fn(&mut StdRng) -> T,
    wrap: fn(T) -> Avro,
) -> Generated {
    let schema = logical.map_or(json!(base), |name| json!({"type": base, "logicalType": name}));
    generated(base, schema, move |rng| {
        let value = draw(rng);
        (wrap(value.clone()), value.into())
    })
}

fn named_samples<'a>(
    types: impl Iterator<Item = (String, &'a Generated)>,
    rng: &mut StdRng,
) -> (Vec<(String, Avro)>, Value) {
    let mut cells = serde_json::Map::new();
    let values = types.map(|(name, ty)| {
        let (value, cell) = (ty.sample)(rng);
        cells.insert(name.clone(), cell);
        (name, value)
    });
    (values.collect(), cells.into())
}

fn fresh_name(rng: &mut StdRng) -> String {
    format!("T{}", rng.random::<u64>())
}

/// Every length of varint is equally likely.
fn long(rng: &mut StdRng) -> i64 {
    rng.random::<i64>() >> rng.random_range(0..64)
}

fn int(rng: &mut StdRng) -> i32 {
    rng.random::<i32>() >> rng.random_range(0..32)
}

fn text(rng: &mut StdRng) -> String {
    (0..rng.random_range(0..6))
        .map(|_| ['a', '\0', 'é', '❄', '🧊'][rng.random_range(0..5)])
        .collect()
}
