"""`frazil wait`, and the route that it asks."""

from watermarks import WATERMARK, Timed, iso, start_waiting

from changes import TIMED_COMMITS
from scenario import on_both_catalogs, on_catalogs
from stack.catalogs import LOAD_TABLE
from stack.proxy import ANY_REQUEST


def wait(feed, through, timeout="500ms"):
    """The finished process."""
    url = feed.connector.worker.url
    process = start_waiting(feed.scenario, url, "--through", through, "--timeout", timeout)
    process.await_exit()
    return process


def is_complete(feed, through):
    return wait(feed, through, "30s").exit_code == 0


def test_it_succeeds_up_to_the_watermark_and_names_what_holds_the_rest(scenario):
    feed = Timed(scenario, partitions=2)
    feed.add("12:00")
    feed.add("09:00", partition=1)

    for through in [
        "2020-06-01T09:00:00Z",
        "2020-06-01T11:00:00+02:00",
        "2020-06-01T09:00:00",
        "2020-06-01",
    ]:
        assert is_complete(feed, through), through
    for through in ["2020-06-01T09:00:00.001Z", "2020-06-01T09:00:00-02:00", "2020-06-02"]:
        process = wait(feed, through, "1s")
        assert process.exit_code == 1, through
        assert scenario.topic in process.log()


def test_it_waits_through_an_outage_and_for_a_table_that_does_not_exist_yet(scenario):
    feed = Timed(scenario, TIMED_COMMITS | dict(scenario.by_kind()))
    proxy = scenario.proxy(feed.connector.worker.url)
    outage = proxy.drop(ANY_REQUEST)
    through = ["--through", iso("10:00")]
    assert start_waiting(scenario, proxy.url, *through, "--timeout", "500ms").await_exit() == 1
    waiting = start_waiting(scenario, proxy.url, *through, "--timeout", "2h")

    def await_more_requests():
        asked = proxy.count()
        scenario.wait_for("more requests", lambda: waiting.require_alive() or proxy.count() > asked)

    await_more_requests()
    outage.lift()
    await_more_requests()
    feed.add("09:00", kind="events")
    await_more_requests()
    feed.emit("10:00", kind="events")

    assert waiting.await_exit() == 0


@on_both_catalogs
def test_it_sees_a_rollback_that_the_table_property_does_not_show(scenario):
    feed = Timed(scenario)
    feed.add("08:00")
    good = feed.head()
    feed.add("12:00")
    feed.connector.pause()
    assert is_complete(feed, iso("12:00"))

    feed.table().manage_snapshots().rollback_to_snapshot(good.snapshot_id).commit()

    assert feed.table().properties[WATERMARK] == iso("12:00")
    assert wait(feed, iso("12:00"), "1s").exit_code == 1
    assert is_complete(feed, iso("08:00"))

    # Another engine's snapshot says nothing of the watermark.
    feed.table().append(feed.table().scan().to_arrow())
    assert wait(feed, iso("12:00"), "1s").exit_code == 1
    assert is_complete(feed, iso("08:00"))

    feed.connector.resume()
    feed.add("12:00")
    feed.await_watermark("12:00")
    assert is_complete(feed, iso("12:00"))


def test_bad_arguments_end_it_at_once(scenario):
    url = scenario.start_worker().url
    through = ["--through", iso("09:00")]

    for arguments in [
        [],
        ["--through", "noon"],
        ["--through", "2020-13-01"],
        [*through, "--timeout", "soon"],
        [*through, "--timeout", "5 fortnights"],
    ]:
        assert start_waiting(scenario, url, *arguments).await_exit() == 2, arguments


@on_catalogs("rest")
def test_the_route_loads_one_table_afresh_or_says_that_it_cannot(scenario):
    proxy = scenario.proxy_catalog()
    feed = Timed(scenario, {"iceberg.tables": f"{scenario.table_name},{scenario.namespace}.other"})
    feed.add("09:00")
    worker, route = feed.connector.worker, f"{feed.connector.path}/tables?table="

    (table,) = worker.call("GET", route + scenario.table_name)["tables"]

    assert (table["name"], table["watermark"]["time"]) == (scenario.table_name, iso("09:00"))
    worker.call("GET", f"{route}{scenario.namespace}.unknown", expect=404)
    proxy.refuse(LOAD_TABLE, 503)
    worker.call("GET", route + scenario.table_name, expect=503)
    assert wait(feed, iso("09:00")).exit_code == 1
