"""No snapshot names a file that the store does not hold, and a failing store needs no operator."""

import pytest
from lakes import (
    MEBIBYTE,
    SMALL_PARTS,
    await_cause,
    has_no_snapshot,
    on_jdbc_and_rest,
    produce_noise,
    start_on_events,
)

from scenario import NO_TIMED_COMMITS
from stack.proxy import matching
from stack.store_proxy import PUT_DATA, completes_upload, is_part, s3_error
from stack.tables import live_files

pytest_plugins = ["lake_fixtures"]


def read_a_large_file(scenario):
    """Returns a connector whose next commit must finish an upload in parts."""
    produce_noise(scenario, 6)
    connector = scenario.start(NO_TIMED_COMMITS | SMALL_PARTS)
    scenario.await_end(connector)
    return connector


def commit_everything(scenario, connector):
    """After a failed round the records are read again, which may take several commits."""
    ends = {(scenario.topic, 0): scenario.kafka.end_offsets(scenario.topic)[0]}
    scenario.wait_for("a commit of everything", lambda: connector.commit() == ends)
    return scenario.await_each_once()


# S3 sends the status before it has joined the parts, so a failure may come under 200.
@pytest.mark.parametrize("status", [500, 200])
def test_nothing_is_committed_while_the_last_step_of_an_upload_fails(scenario, store_proxy, status):
    failure = store_proxy.answer(completes_upload, s3_error(status))
    connector = read_a_large_file(scenario)

    assert connector.worker.request("POST", f"{connector.path}/commit").status_code == 503

    await_cause(connector, "storage cannot write s3://")
    assert failure.hits > 0
    assert has_no_snapshot(scenario)
    assert set(scenario.floor().values()) <= {0}
    failure.lift()
    commit_everything(scenario, connector)
    connector.await_healthy()


def test_an_upload_whose_last_answer_was_lost_is_committed_once(scenario, store_proxy):
    lost = store_proxy.apply_then_fail(completes_upload, None)

    commit_everything(scenario, read_a_large_file(scenario))

    assert lost.upstream_statuses == [200]


def test_a_failed_request_is_repeated_without_reading_the_round_again(scenario, store_proxy):
    faults = [
        store_proxy.answer(is_part, s3_error(503, "SlowDown"), times=2),
        store_proxy.refuse(completes_upload, 500, times=1),
        store_proxy.drop(matching("PUT", r"\.avro$"), times=1),
    ]
    connector = read_a_large_file(scenario)

    connector.worker.call("POST", f"{connector.path}/commit")

    (file,) = live_files(scenario.await_each_once())
    assert [fault.hits for fault in faults] == [2, 1, 1]
    assert {part.path for part in store_proxy.seen(is_part)} == {
        file.file_path.removeprefix("s3:/")
    }


def test_a_commit_waits_for_an_upload_that_is_slow(scenario, store_proxy):
    slow = store_proxy.hold(PUT_DATA)
    connector = start_on_events(scenario)
    slow.await_hits()

    with pytest.raises(TimeoutError):
        scenario.wait_for("a snapshot", lambda: not has_no_snapshot(scenario), timeout=1.5)

    slow.lift()
    scenario.await_each_once()
    connector.await_healthy()


@on_jdbc_and_rest
@pytest.mark.parametrize("files", [".", r"\.avro$"], ids=["all", "manifests"])
def test_an_outage_of_the_store_delays_commits(scenario, store_proxy, files):
    connector = start_on_events(scenario)
    scenario.await_each_once()
    scenario.wait_for("the floor", lambda: scenario.floor() == {0: 10, 1: 10})
    outage = store_proxy.drop(matching(path=files))

    scenario.produce(20)

    assert "RUNNING" in await_cause(connector, "storage cannot", "s3://")
    assert (scenario.ids(), scenario.floor()) == (list(range(20)), {0: 10, 1: 10})
    outage.lift()
    scenario.prove_recovery()
    connector.await_healthy()


def test_a_store_that_hangs_bounds_the_memory(scenario, store_proxy):
    scenario.create_topic()
    scenario.produce(1)
    connector = scenario.start(NO_TIMED_COMMITS | SMALL_PARTS, "--memory", "128MiB")
    scenario.commit_to_the_end(connector)
    hang = store_proxy.hold(is_part, times=None)

    produce_noise(scenario, 140)
    hang.await_hits()

    # Uploads must hold the reading back, so the end of the topic is not reached.
    scenario.producer.send_raw(scenario.topic, [None], key=b"end")

    def at_the_end():
        return connector.status()["connector"]["skipped"]["tombstones"] > 1

    with pytest.raises(TimeoutError):
        scenario.wait_for("the end of the topic", at_the_end, timeout=4)
    hang.lift()
    scenario.wait_for("the end of the topic", at_the_end)
    commit_everything(scenario, connector)
    assert connector.worker.peak_bytes() < 128 * MEBIBYTE
