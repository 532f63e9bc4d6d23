"""Spark deletes from, and compacts, a table that Frazil upserts into."""

import pytest
from pyiceberg.manifest import DataFileContent

from scenario import NO_TIMED_COMMITS, on_catalogs
from schemas import EVENT
from stack.tables import file_faults, live_files, read_rows


@on_catalogs("rest")
@pytest.mark.parametrize("format_version", [2, 3])
def test_upserts_stay_right_after_spark_deletes_and_compacts(scenario, spark, format_version):
    scenario.create_topic()
    connector = scenario.start(
        {
            **NO_TIMED_COMMITS,
            "iceberg.tables.upsert-mode-enabled": "true",
            "iceberg.tables.default-id-columns": "id",
            "iceberg.tables.auto-create-props.format-version": str(format_version),
            "iceberg.tables.auto-create-props.write.delete.mode": "merge-on-read",
        }
    )
    name = scenario.table_name
    notes = {}

    def upsert(ids, note):
        notes.update(dict.fromkeys(ids, note))
        scenario.producer.send(scenario.topic, EVENT, [{"id": n, "note": note} for n in ids])
        end = {(scenario.topic, 0): scenario.kafka.end_offsets(scenario.topic)[0]}
        scenario.wait_for("the upserts to be committed", lambda: connector.commit() == end)
        expected = [{"id": number, "note": notes[number]} for number in sorted(notes)]
        assert sorted(read_rows(scenario.table()), key=lambda row: row["id"]) == expected
        assert spark.sql(f"SELECT id, note FROM {name} ORDER BY id") == expected
        assert file_faults(scenario.table()) == []

    def delete_in_spark(*ids):
        spark.sql(f"DELETE FROM {name} WHERE id IN ({', '.join(map(str, ids))})")
        assert int(scenario.table().current_snapshot().summary["added-position-deletes"]) > 0
        for number in ids:
            del notes[number]

    def data_files():
        return [f for f in live_files(scenario.table()) if f.content == DataFileContent.DATA]

    upsert(range(20), "first")
    upsert(range(20, 40), "first")
    upsert([0, 1], "second")

    # One of the two files has deletes of Frazil's already. Then both get more, and keys come back.
    delete_in_spark(2, 3, 22, 23)
    upsert([2, 4, 22, 24], "after the delete")

    # Every row moves.
    spark.sql(f"CALL system.rewrite_data_files('{name}', options => map('rewrite-all', 'true'))")
    assert len(data_files()) == 1
    upsert([0, 3, 5, 25, 40], "after the compaction")

    # Frazil first sees this file when it has deletes, and the files it knew are gone from disk.
    spark.sql(f"CALL system.rewrite_data_files('{name}', options => map('rewrite-all', 'true'))")
    delete_in_spark(6, 7, 40)
    spark.sql(f"CALL system.expire_snapshots('{name}', older_than => TIMESTAMP '2200-01-01')")
    upsert([6, 8, 23, 39], "after both")
    assert scenario.table().format_version == format_version
