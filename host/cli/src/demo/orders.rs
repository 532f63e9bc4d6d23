//! The demo's producer of invented orders.

use std::ops::Range;

use apache_avro::types::Value as Avro;
use apache_avro::{Schema, to_avro_datum};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use super::{ORDERS, PARTITIONS, PATIENCE, TOPIC};
use crate::Failure;

const PRODUCTS: [(&str, i64); 4] =
    [("crampons", 8950), ("ice axe", 12400), ("mittens", 2495), ("thermos", 3199)];
const MICROS_BETWEEN_ORDERS: i64 = 15_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Version {
    First = 1,
    WithCoupon = 2,
}

impl Version {
    pub(super) fn id(self) -> u32 {
        self as u32
    }

    pub(super) fn schema(self) -> Value {
        let mut fields = vec![
            json!({"name": "order_id", "type": "long"}),
            json!({"name": "placed_at", "type": {"type": "long", "logicalType": "timestamp-micros"}}),
            json!({"name": "product", "type": "string"}),
            json!({"name": "quantity", "type": "int"}),
            json!({"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}}),
        ];
        if self == Self::WithCoupon {
            fields.push(json!({"name": "coupon", "type": ["null", "string"], "default": null}));
        }
        json!({"type": "record", "name": "shop.Order", "fields": fields})
    }
}

pub(super) struct Shop {
    producer: BaseProducer,
    opened_at: i64,
}

impl Shop {
    pub(super) fn open(brokers: &str) -> Result<Self, Failure> {
        let producer = ClientConfig::new().set("bootstrap.servers", brokers).create()?;
        let now = chrono::Utc::now().timestamp() * 1_000_000;
        Ok(Self { producer, opened_at: now - ORDERS * MICROS_BETWEEN_ORDERS })
    }

    /// Produces orders as Confluent's serializer would, and waits until the broker has them.
    pub(super) fn sell(&self, ids: Range<i64>, version: Version) -> Result<(), Failure> {
        let schema = Schema::parse(&version.schema())?;
        for id in ids {
            let datum = to_avro_datum(&schema, self.order(id, version))?;
            let payload = [&[0][..], &version.id().to_be_bytes(), &datum].concat();
            let record =
                BaseRecord::<(), _>::to(TOPIC).partition(id as i32 % PARTITIONS).payload(&payload);
            self.producer.send(record).map_err(|(error, _)| error)?;
        }
        Ok(self.producer.flush(PATIENCE)?)
    }

    fn order(&self, id: i64, version: Version) -> Avro {
        let (product, cents) = PRODUCTS[id as usize % PRODUCTS.len()];
        let quantity = 1 + id % 3;
        let mut fields = vec![
            ("order_id", Avro::Long(id)),
            ("placed_at", Avro::TimestampMicros(self.opened_at + id * MICROS_BETWEEN_ORDERS)),
            ("product", product.into()),
            ("quantity", Avro::Int(quantity as i32)),
            ("total", Avro::Decimal((cents * quantity).to_be_bytes().into())),
        ];
        if version == Version::WithCoupon {
            fields.push(("coupon", (id % 2 == 0).then_some("THAW10").into()));
        }
        Avro::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }
}
