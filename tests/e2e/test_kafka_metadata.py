"""`KafkaMetadataTransform` gives each row the position and time of its own record."""

from schemas import event


def produce_mixed(scenario):
    """Sends two versions around tombstones, and returns where each event lies, by its id."""
    scenario.create_topic(2)
    for tagged in (False, True, False):
        scenario.produce(4, tagged=tagged)
        scenario.producer.send_raw(scenario.topic, [None], key=b"gone")

    messages = [m for m in scenario.kafka.read(scenario.topic) if m.value() is not None]
    origins = {}
    for partition in scenario.partitions:
        own = [message for message in messages if message.partition() == partition]
        for number, message in zip(range(partition, 12, 2), own, strict=True):
            origins[number] = {
                "topic": scenario.topic,
                "partition": partition,
                "offset": message.offset(),
                "timestamp": message.timestamp()[1],
            }
    return dict(sorted(origins.items()))


def stored(number):
    return event(number) | {"tag": f"tag {number}" if 4 <= number < 8 else None}


def test_the_metadata_is_four_columns_by_default(scenario):
    origins = produce_mixed(scenario)

    scenario.start(
        {
            "transforms": "meta",
            "transforms.meta.type": "org.apache.iceberg.connect.transforms.KafkaMetadataTransform",
        }
    )

    assert scenario.await_rows(12) == [
        stored(number) | {f"_kafka_metadata_{key}": value for key, value in origin.items()}
        for number, origin in origins.items()
    ]
    columns = scenario.table().schema()
    fields = [columns.find_field(f"_kafka_metadata_{key}") for key in origins[0]]
    assert [str(field.field_type) for field in fields] == ["string", "int", "long", "long"]
    assert not fields[-1].required


def test_the_metadata_is_one_named_struct_with_a_constant_on_request(scenario):
    origins = produce_mixed(scenario)

    scenario.start(
        {
            "transforms": "meta",
            "transforms.meta.type": "KafkaMetadataTransform",
            "transforms.meta.field_name": "origin",
            "transforms.meta.nested": "true",
            "transforms.meta.external_field": "site,oslo",
        }
    )

    assert scenario.await_rows(12) == [
        stored(number) | {"origin": origin | {"site": "oslo"}} for number, origin in origins.items()
    ]
