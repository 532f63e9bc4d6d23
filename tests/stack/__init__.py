"""The services, clients and readers that Frazil is tested and measured against.

Everything listens on 127.0.0.1 alone and is a context manager that stops what it started.
`setup.sh` installs the parts, and must be sourced before this package is used.

| Module | Job |
|---|---|
| `kafka` | An Apache Kafka broker, and the topics and groups on it |
| `producer` | Avro records, written by Confluent's client |
| `registry`, `apicurio` | Schema registries: a small one in this process, and a real one |
| `catalogs` | The reference REST catalog, and PyIceberg's view of either kind of catalog |
| `tables` | Reading and auditing a table with PyIceberg and with Iceberg Java |
| `postgres` | A PostgreSQL server with logical replication |
| `debezium` | Debezium's PostgreSQL connector, which sends that server's changes to Kafka |
| `spark` | Spark SQL, as an outside engine that changes and maintains tables |
| `proxy` | Faults between a worker and an HTTP service |
| `worker` | The `frazil` process and its REST API |
| `process`, `loopback`, `waiting` | What those share |
"""
