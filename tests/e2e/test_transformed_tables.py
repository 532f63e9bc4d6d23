"""Transforms between Avro topics and Iceberg tables: offsets, failures, keys and deletes."""

from transform_cases import chain, route, step, when

from changes import ITEM, UPSERT, Feed, item, key
from schemas import EVENT, event, optional, record
from stack.tables import stored_offsets

NOTE_AS_NUMBER = chain(step("Cast$Value", spec="note:int32"))
CONTEXT = "__connect.errors."


def send_notes(scenario, *notes):
    values = [{"id": number, "note": note} for number, note in enumerate(notes)]
    scenario.producer.send(scenario.topic, EVENT, values)


def offsets_in(scenario, table):
    return stored_offsets(table.current_snapshot(), scenario.name)


def test_renamed_topics_choose_the_tables_and_the_original_ones_keep_the_offsets(scenario):
    topics = {f"{scenario.name}.raw.{name}": f"{scenario.namespace}.{name}" for name in "ab"}
    ids = {topic: [] for topic in topics}

    def produce_and_await():
        for topic in topics:
            ids[topic] += scenario.produce(50, topic=topic)
        return {t: scenario.await_each_once(table, ids=ids[t]) for t, table in topics.items()}

    scenario.partitions = range(2)
    for topic in topics:
        scenario.kafka.create_topic(topic, 2)
    routing = {
        "iceberg.tables": None,
        "iceberg.tables.name-pattern": f"{scenario.namespace}.{{topic}}",
    }
    renaming = chain(route(r".*\.raw\.(.*)", "$1"))
    worker = scenario.start({"topics": ",".join(topics)} | routing | renaming).worker
    produce_and_await()
    worker.kill()

    scenario.restart()

    for topic, table in produce_and_await().items():
        assert len(ids[topic]) == 100
        offsets = offsets_in(scenario, table)
        assert (offsets[topic, 0], offsets[topic, 1]) == (50, 50)
        assert {name for name, _ in offsets} <= topics.keys()


def test_a_record_that_fails_a_transform_stops_the_connector_just_before_it(scenario):
    scenario.create_topic()
    send_notes(scenario, "10", "11", "12", "thirteen", "14")

    connector = scenario.start(NOTE_AS_NUMBER)

    trace = connector.await_failure()
    assert "offset 3" in trace
    assert "note" in trace
    assert scenario.ids() == [0, 1, 2]
    assert offsets_in(scenario, scenario.table()) == {(scenario.topic, 0): 3}

    connector.reconfigure(scenario.config(NOTE_AS_NUMBER | scenario.tolerant()))
    assert [row["note"] for row in scenario.await_rows(4)] == [10, 11, 12, 14]


def test_a_tolerated_failure_is_a_letter_of_the_record_as_it_was_sent(scenario):
    scenario.create_topic()
    send_notes(scenario, "10", "eleven", "12")
    steps = route(".*", "renamed"), step("Cast$Value", spec="note:int32")
    context = {"errors.deadletterqueue.context.headers.enable": "true"}

    scenario.start(chain(*steps) | scenario.tolerant(topic=True) | context)

    assert scenario.await_rows(2) == [{"id": 0, "note": 10}, {"id": 2, "note": 12}]
    assert offsets_in(scenario, scenario.table()) == {(scenario.topic, 0): 3}
    sent = scenario.kafka.read(scenario.topic)[1].value()
    (row,) = scenario.await_letters(1)
    assert (row["topic"], row["offset"], row["value"]) == (scenario.topic, 1, sent)
    assert row["stage"] == "TRANSFORMATION"
    (letter,) = scenario.kafka.read(scenario.dead_letter_topic)
    headers = dict(letter.headers())
    assert letter.value() == sent
    assert headers[f"{CONTEXT}stage"] == b"TRANSFORMATION"
    assert headers[f"{CONTEXT}topic"] == scenario.topic.encode()


def test_offsets_pass_the_records_that_a_filter_drops(scenario):
    feed = Feed(scenario, chain(step("Filter") | when("HasHeaderKey", name="test")))
    feed.apply((None, (EVENT, event(0))))

    feed.apply((None, (EVENT, event(1))), headers=[("test", b"")])

    assert scenario.ids() == [0]
    scenario.wait_for("the floor to pass both", lambda: scenario.floor() == {0: 2})


def test_a_key_made_from_the_value_is_the_key_of_upserts(scenario):
    feed = Feed(scenario, UPSERT | chain(step("ValueToKey", fields="id")))
    feed.apply((None, (ITEM, item(1, 10))), (key(1), (ITEM, item(2, 20))))

    feed.apply((b"not avro", (ITEM, item(3, 30))), (key(9), (ITEM, item(1, 11))))

    assert feed.rows() == [(1, 11), (2, 20), (3, 30)]


def test_extracting_a_null_deletes_the_row(scenario):
    wrapper = record("Wrapper", after=optional(ITEM))

    def change(number, qty):
        return key(number), (wrapper, {"after": qty and item(number, qty)})

    feed = Feed(scenario, UPSERT | chain(step("ExtractField$Value", field="after")))
    feed.apply(change(1, 10), change(2, 20), change(3, 30))

    feed.apply_at_once(
        change(1, None), change(2, None), change(2, 21), change(4, 40), change(4, None)
    )

    assert feed.rows() == [(2, 21), (3, 30)]
