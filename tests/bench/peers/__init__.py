"""The systems that Frazil is compared with.

| Module | Job |
|---|---|
| `jvm` | What both have in common: settings, the warm-up and what is counted |
| `connect` | Kafka Connect with the Apache Iceberg sink |
| `flink` | Flink with `DynamicIcebergSink` |

Their Avro decoders and Flink's job are in `java`.
"""

PEERS = ("connect", "flink-forward", "flink-shuffle")
