"""The services, clients and readers that Frazil is tested and measured against.

Everything listens on 127.0.0.1 alone and is a context manager that stops what it started.
`setup.sh` installs the parts, and must be sourced before this package is used.

| Module | Job |
|---|---|
| `kafka` | An Apache Kafka broker, and the topics and groups on it |
| `producer` | Avro records, written by Confluent's client |
| `registry`, `apicurio` | Schema registries: a small one in this process, and a real one |
| `secured_kafka`, `certificates`, `tokens` | A broker with TLS and SASL, and its credentials |
| `rest_catalog`, `gateway` | The reference REST catalog, and what a hosted one adds to it |
| `catalogs` | PyIceberg's view of each kind of catalog |
| `s3`, `aws` | An S3 server, and AWS's own client |
| `tables` | Reading and auditing a table with PyIceberg and with Iceberg Java |
| `postgres` | A PostgreSQL server with logical replication |
| `debezium` | Debezium's PostgreSQL connector, which sends that server's changes to Kafka |
| `spark` | Spark SQL, as an outside engine that changes and maintains tables |
| `proxy`, `store_proxy`, `relay` | Faults, delays and TLS between a worker and an HTTP service |
| `metrics`, `browser` | Readers of `/metrics` and of `/ui` |
| `worker` | The `frazil` process and its REST API |
| `process`, `loopback`, `waiting` | What those share |
"""
