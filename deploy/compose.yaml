# Frazil with everything around it, for a trial: `docker compose --file deploy/compose.yaml up`.
# The passwords are public, so every port is published on loopback only. `down` deletes all data.
name: frazil

x-store-keys: &store-keys
  AWS_ACCESS_KEY_ID: frazil
  AWS_SECRET_ACCESS_KEY: only-for-a-trial
  AWS_REGION: us-east-1

services:
  frazil:
    build:
      context: ..
      dockerfile: deploy/Containerfile
    environment:
      <<: *store-keys
      FRAZIL_BOOTSTRAP_SERVERS: kafka:19092
      FRAZIL_MEMORY: 512MiB
      FRAZIL_CONNECTORS: >-
        {"name": "orders", "config": {
        "connector.class": "iceberg",
        "topics": "orders",
        "value.converter.schema.registry.url": "http://registry:8081",
        "iceberg.tables": "shop.orders",
        "iceberg.control.commit.interval-ms": "10000",
        "iceberg.catalog.type": "rest",
        "iceberg.catalog.uri": "http://catalog:8181",
        "iceberg.catalog.s3.endpoint": "http://store:8333",
        "iceberg.catalog.s3.path-style-access": "true"}}
    ports: ["127.0.0.1:8083:8083"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # The last commit gets 25 seconds.
    stop_grace_period: 30s
    depends_on:
      topic: {condition: service_completed_successfully}
      bucket: {condition: service_completed_successfully}
      registry: {condition: service_started}
      catalog: {condition: service_started}

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]

  # It ends once the broker is up and has the topic.
  topic:
    image: apache/kafka:4.1.0
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
      --create --if-not-exists --topic orders --partitions 3
    depends_on: [kafka]

  registry:
    image: confluentinc/cp-schema-registry:8.0.0
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: kafka:19092
    ports: ["127.0.0.1:8081:8081"]
    depends_on:
      topic: {condition: service_completed_successfully}

  catalog:
    image: apache/iceberg-rest-fixture:1.10.0
    environment:
      <<: *store-keys
      CATALOG_URI: jdbc:sqlite:/tmp/catalog.db
      CATALOG_WAREHOUSE: s3://lake/
      CATALOG_IO__IMPL: org.apache.iceberg.aws.s3.S3FileIO
      CATALOG_S3_ENDPOINT: http://store:8333
      CATALOG_S3_PATH__STYLE__ACCESS: "true"
    ports: ["127.0.0.1:8181:8181"]

  store:
    image: chrislusf/seaweedfs:4.18
    command: mini -dir=/data -ip.bind=0.0.0.0 -master.telemetry=false -webdav=false -admin.ui=false
    environment: *store-keys
    ports: ["127.0.0.1:8333:8333"]

  # It ends once the store is up and has the bucket.
  bucket:
    image: amazon/aws-cli:2.27.0
    entrypoint: [sh, -c, "until aws s3 ls s3://lake || aws s3 mb s3://lake; do sleep 1; done"]
    environment:
      <<: *store-keys
      AWS_ENDPOINT_URL: http://store:8333
    depends_on: [store]
