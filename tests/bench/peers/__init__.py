"""The systems that Frazil is compared with.

| Module | Job |
|---|---|
| `jvm` | What both have in common: settings, the warm-up and what is counted |
| `connect` | Kafka Connect with the Apache Iceberg sink |
| `flink` | Flink with `DynamicIcebergSink` |

Their Avro decoders and Flink's job are in `java`.
"""

from bench.peers import connect, flink

PEERS = {
    "connect": connect.run,
    "flink-forward": flink.run_forward,
    "flink-shuffle": flink.run_shuffled,
}
