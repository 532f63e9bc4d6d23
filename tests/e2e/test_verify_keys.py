"""`frazil verify` on tables with keys."""

import pyarrow as pa
from verification import faults, of_table, said, verify

from changes import (
    BY_ID,
    DEBEZIUM,
    Feed,
    debezium,
    format_version,
    item,
    on_v2_and_v3,
    put,
    tombstone,
    versioned,
)

PLACEHOLDER = "__debezium_unavailable_value"


def finding(feed, verdict):
    return of_table(feed.scenario, feed.connector, verdict)


def forge(feed, *rows, without=None):
    table = feed.scenario.table()
    if without:
        table.delete(without)
    table.append(pa.Table.from_pylist(list(rows), table.schema().as_arrow()))


@on_v2_and_v3
def test_each_key_must_be_as_its_last_change_has_left_it(scenario, version):
    feed = Feed(scenario, BY_ID | format_version(version))
    feed.apply(*(put(number, 1) for number in range(6)))
    feed.apply(put(1, 2), tombstone(2), tombstone(3), put(3, 3), tombstone(9))

    counts = finding(feed, "equal")["counts"]

    assert (counts["records"], counts["rows"]) == (11, 5)


def test_a_lost_update_a_lost_delete_a_lost_row_and_a_second_row_are_found(scenario):
    feed = Feed(scenario, BY_ID)
    feed.send(*(put(number, 1) for number in range(6)), put(1, 2), tombstone(2))
    feed.apply_at_once()
    forge(feed, item(1, 1), item(2, 1), item(4, 1), without="id in (1, 3)")

    found = finding(feed, "different")

    assert faults(found) == {"missing": 1, "doubled": 1, "changed": 2}
    for words in ("6 differs in qty", "7 has been deleted", "3 has no row", "4 has 2 rows"):
        assert f"offset {words}" in said(found, "examples")


def test_a_key_on_several_partitions_may_end_as_any_of_them_but_not_as_an_older_change(scenario):
    feed = Feed(scenario, BY_ID, partitions=2)
    feed.apply(put(1, 10), put(1, 11))
    feed.apply(put(1, 20), partition=1)
    finding(feed, "equal")
    forge(feed, item(1, 11), without="id = 1")
    finding(feed, "equal")

    forge(feed, item(1, 10), without="id = 1")
    assert faults(finding(feed, "different")) == {"changed": 1}


def test_versions_decide_between_partitions(scenario):
    feed = Feed(scenario, versioned(), partitions=2)
    feed.apply(put(1, 30), put(1, 10))
    feed.apply(put(1, 20), partition=1)
    finding(feed, "equal")

    forge(feed, item(1, 20), without="id = 1")
    assert faults(finding(feed, "different")) == {"changed": 1}


def test_a_value_that_an_update_leaves_out_is_checked_against_the_earlier_one(scenario):
    feed = Feed(scenario, DEBEZIUM)
    feed.apply(debezium("c", item(1, 1, "large")), debezium("u", item(1, 2, PLACEHOLDER)))
    finding(feed, "equal")

    forge(feed, item(1, 2, "other"), without="id = 1")
    assert "differs in depot" in said(finding(feed, "different"), "examples")


def test_a_truncate_removes_what_came_before_it(scenario):
    feed = Feed(scenario, DEBEZIUM | {"iceberg.tables.on-truncate": "apply"})
    feed.apply(debezium("c", item(1, 1)), debezium("t"), debezium("c", item(2, 2)))
    assert finding(feed, "equal")["counts"]["rows"] == 1

    forge(feed, item(1, 1))
    assert faults(finding(feed, "different")) == {"changed": 1}


def test_a_truncate_leaves_open_what_has_become_of_another_partitions_keys(scenario):
    feed = Feed(scenario, DEBEZIUM | {"iceberg.tables.on-truncate": "apply"}, partitions=2)
    feed.apply(debezium("c", item(1, 1)), partition=1)
    feed.apply(debezium("t"), debezium("c", item(2, 2)))
    assert faults(finding(feed, "unknown")) == {"undecided": 1}

    scenario.kafka.delete_records(scenario.topic, 0, 1)
    assert faults(finding(feed, "unknown")) == {"undecided": 1}


def test_a_mirror_and_its_change_log_are_checked_together(scenario):
    mirror, log = scenario.table_name, f"{scenario.namespace}.log"
    options = {"cdc-format": "debezium", "version-column": "source.lsn"}
    config = {f"iceberg.table.{mirror}.{name}": value for name, value in options.items()}
    feed = Feed(scenario, config | {"iceberg.tables": f"{mirror},{log}"})
    feed.apply(
        debezium("c", item(1, 1), lsn=1),
        debezium("c", item(2, 1), lsn=2),
        debezium("d", before=item(1, 1), lsn=4),
        tombstone(1),
        debezium("u", item(1, 3), lsn=3),
    )

    findings = verify(scenario, feed.connector, "equal")

    assert [findings[name]["counts"]["rows"] for name in (mirror, log)] == [1, 4]


def test_keys_whose_changes_retention_has_deleted_are_left_open(scenario):
    feed = Feed(scenario, BY_ID)
    feed.apply(put(1, 1), put(2, 1), put(2, 2))
    scenario.kafka.delete_records(scenario.topic, 0, 2)

    assert faults(finding(feed, "unknown")) == {"unexplained": 1}


def test_a_second_row_is_found_even_if_retention_has_deleted_its_keys_changes(scenario):
    feed = Feed(scenario, BY_ID)
    feed.apply(put(1, 1), put(2, 1), put(2, 2))
    scenario.kafka.delete_records(scenario.topic, 0, 2)
    forge(feed, item(1, 1))

    found = finding(feed, "different")

    assert faults(found) == {"doubled": 1, "unexplained": 1}
    assert "has 2 rows with its key" in said(found, "examples")


def test_an_update_that_has_no_row_to_complete_it_needs_a_letter(scenario):
    feed = Feed(scenario, DEBEZIUM | dict(scenario.tolerant()))
    feed.apply(debezium("c", item(1, 1)), debezium("u", item(2, 2, PLACEHOLDER)))
    finding(feed, "equal")

    scenario.catalog.load(scenario.dead_letter_table).delete("offset = 1")
    assert faults(finding(feed, "unknown")) == {"undecided": 1}


def test_a_value_that_no_change_gives_is_not_passed(scenario):
    feed = Feed(scenario, DEBEZIUM | dict(scenario.tolerant()))
    feed.apply(debezium("c", item(1, 1)), debezium("u", item(2, 2, PLACEHOLDER)))
    forge(feed, item(2, 2, "made up"))

    assert faults(finding(feed, "unknown")) == {"undecided": 1}


def test_another_writers_row_with_a_higher_version_may_have_won(scenario):
    feed = Feed(scenario, versioned())
    feed.apply(put(1, 7))
    forge(feed, item(1, 10), without="id = 1")

    assert faults(finding(feed, "unknown")) == {"undecided": 1}
