"""Tables on a real S3 server: every kind of file is written, read back and deleted there."""

import time

import pytest
from lakes import (
    MEBIBYTE,
    NO_KEYS,
    SMALL_PARTS,
    await_cause,
    has_no_snapshot,
    noise,
    on_jdbc_and_rest,
    produce_noise,
    start_on_events,
)
from upkeep import BY_ROUTE, DELETE_ORPHANS, QUIET, SHORT_LOG, keeping, maintenance, run_on

from changes import PARTITION_BY, UPSERT, Feed, format_version, put, tombstone
from scenario import NO_TIMED_COMMITS
from schemas import event
from stack.catalogs import as_config
from stack.proxy import header
from stack.s3 import BUCKET, KMS_KEY, REGION, ROOT_KEYS, Keys
from stack.store_proxy import PUT_DATA, creates_object, is_part
from stack.tables import live_files, read_rows, read_rows_in_java

pytest_plugins = ["lake_fixtures"]

WRONG_KEYS = Keys(ROOT_KEYS.key_id, "not-the-secret")


@on_jdbc_and_rest
def test_appends_survive_a_restart_and_java_reads_them(scenario, store_proxy):
    start_on_events(scenario)
    scenario.await_each_once()
    scenario.workers[0].kill()

    scenario.restart()

    table = scenario.prove_recovery()
    rows = read_rows_in_java(scenario.catalog, scenario.table_name)
    assert sorted(rows, key=lambda row: row["id"]) == list(map(event, range(24)))
    assert all(file.file_path.startswith(f"s3://{BUCKET}/") for file in live_files(table))
    assert list(scenario.folder.rglob("*.parquet")) == []
    assert all(request.path.startswith(f"/{BUCKET}") for request in store_proxy.seen())
    assert (store_proxy.count(PUT_DATA) > 0, store_proxy.count(is_part)) == (True, 0)


def test_partition_values_that_need_escaping_are_found_by_readers(scenario, store_proxy):
    feed = Feed(scenario, UPSERT | {PARTITION_BY: "depot"})
    depots = ["a b", "a+b", "a/b", "100%", "a%2Fb", "é?#&=", "..", "", None]

    feed.apply(*(put(number, 0, depot) for number, depot in enumerate(depots)))
    feed.lose_index()
    feed.apply(*(put(number, 1, depot) for number, depot in enumerate(depots)))

    assert feed.rows("id", "qty", "depot", java=True) == [(n, 1, d) for n, d in enumerate(depots)]


def test_a_location_keeps_hadoops_scheme(scenario, store_proxy):
    start_on_events(scenario, as_config({"warehouse": f"s3a://{BUCKET}/hadoop/"}))

    files = live_files(scenario.await_each_once())

    assert all(file.file_path.startswith(f"s3a://{BUCKET}/hadoop/n") for file in files)


def test_a_large_file_is_uploaded_in_parts_while_it_is_written(scenario, store_proxy):
    produce_noise(scenario, 18)
    row_groups = {
        "iceberg.tables.write-props.write.parquet.row-group-size-bytes": str(2 * MEBIBYTE)
    }
    connector = scenario.start(NO_TIMED_COMMITS | SMALL_PARTS | row_groups)

    scenario.wait_for("a part, before any commit", lambda: store_proxy.count(is_part))
    table = scenario.commit_to_the_end(connector)

    (file,) = live_files(scenario.await_each_once())
    sizes = sorted((len(part.body) for part in store_proxy.seen(is_part)), reverse=True)
    assert sizes[:-1] == [5 * MEBIBYTE] * 3
    assert sum(sizes) == file.file_size_in_bytes
    assert all(row["note"] == noise(row["id"]) for row in read_rows(table))


# Many partitions spill. A few keep a file open each, whose next part waits in the scratch folder.
@pytest.mark.parametrize(
    ("partitions", "disk"), [(100, "1GiB"), (16, "1GiB"), (16, "1MiB")], ids=["many", "few", "full"]
)
def test_a_backlog_stays_under_a_small_memory_cap(scenario, store_proxy, partitions, disk):
    produce_noise(scenario, 110)
    config = NO_TIMED_COMMITS | {PARTITION_BY: f"bucket(id, {partitions})"}
    connector = scenario.start(config, "--memory", "128MiB", "--disk", disk)

    scenario.commit_to_the_end(connector)

    files = live_files(scenario.await_each_once())
    assert len(files) == partitions or disk == "1MiB"
    assert connector.tables()[scenario.table_name]["buffering"]["preemptions"] > 0
    assert connector.worker.peak_bytes() < 128 * MEBIBYTE


@pytest.mark.parametrize(
    ("store_proxy", "version"), [("jdbc", 2), ("rest", 3)], indirect=["store_proxy"]
)
def test_a_lost_key_index_is_rebuilt_from_the_store(scenario, store_proxy, version):
    feed = Feed(scenario, UPSERT | format_version(version))
    feed.apply(*(put(number, 0) for number in range(100)))
    feed.apply(put(0, 1), tombstone(1))

    feed.lose_index()
    feed.apply(put(0, 2), put(2, 2), tombstone(3))

    assert feed.rows() == [(0, 2), (2, 2), *((number, 0) for number in range(4, 100))]
    assert feed.report("key_index")["rebuilds"] == 1


@on_jdbc_and_rest
def test_upkeep_compacts_expires_and_deletes_orphans(scenario, store_proxy, store):
    short_lived = maintenance(orphan_min_age_ms=4000)
    config = UPSERT | BY_ROUTE | QUIET | DELETE_ORPHANS | SHORT_LOG | keeping(1) | short_lived
    feed = Feed(scenario, config)
    for number in range(4):
        feed.apply(put(number, 0), put(number + 10, 0))
    feed.apply(tombstone(0), put(1, 1))
    table = scenario.table()
    folder, name = table.location(), f"lost-frazil-{table.metadata.table_uuid.hex[-12:]}.parquet"
    orphan = f"{folder}/data/{name}"
    foreign = [f"{folder}/data/00000-0-spark.parquet", f"{folder}_backup/data/{name}"]
    planted = time.monotonic()
    for location in [orphan, *foreign]:
        store.put(location, b"left behind")

    def swept():
        run_on(feed.connector, scenario.table_name)
        return orphan not in store.locations(folder)

    scenario.wait_for("the orphan to be deleted", swept)

    # The store may keep times in whole seconds.
    assert time.monotonic() - planted > 3
    assert feed.rows() == [(1, 1), (2, 0), (3, 0), *((number, 0) for number in range(10, 14))]
    table = scenario.table()
    (file,), (head,) = live_files(table), table.snapshots()
    needed = {file.file_path, head.manifest_list, foreign[0]}
    needed |= {manifest.manifest_path for manifest in head.manifests(table.io)}
    assert {at for at in store.locations(folder) if at.endswith((".parquet", ".avro"))} == needed
    assert store.get(foreign[1]) == b"left behind"


@pytest.mark.parametrize("source", ["variables", "default-profile", "named-profile"])
def test_keys_come_from_the_usual_chain(scenario, store_proxy, store, source):
    keys, file = store.temporary_keys(f"s3://{BUCKET}/jdbc"), scenario.folder / "credentials"
    env = {"AWS_SHARED_CREDENTIALS_FILE": str(file), "AWS_REGION": REGION}
    default = keys if source == "default-profile" else WRONG_KEYS
    file.write_text(f"# Keys\n{default.profile('default')}\n{keys.profile('lake')}", newline="\r\n")
    env |= {"variables": keys.variables(), "named-profile": {"AWS_PROFILE": "lake"}}.get(source, {})

    start_on_events(scenario, NO_KEYS | {"iceberg.catalog.client.region": None}, env=env)

    scenario.await_each_once()
    assert {header(sent, "X-Amz-Security-Token") for sent in store_proxy.seen()} == {keys.token}


def test_the_credentials_file_is_read_again_once_its_keys_have_expired(
    scenario, store_proxy, store
):
    old, new = (store.temporary_keys(f"s3://{BUCKET}/jdbc") for _ in range(2))
    file = scenario.folder / "credentials"
    file.write_text(old.profile("default"))
    start_on_events(scenario, NO_KEYS, env={"AWS_SHARED_CREDENTIALS_FILE": str(file)})
    scenario.await_each_once()

    file.write_text(new.profile("default"))
    store_proxy.deadlines[old.token] = 0

    scenario.prove_recovery()


@pytest.mark.parametrize(
    ("store_proxy", "config", "cause"),
    [
        ("jdbc", as_config(WRONG_KEYS.properties()), "SignatureDoesNotMatch"),
        ("rest", as_config(WRONG_KEYS.properties()), "SignatureDoesNotMatch"),
        ("jdbc", NO_KEYS, "credentials"),
        ("jdbc", as_config({"warehouse": "s3://no-such-bucket/lake"}), "NoSuchBucket"),
    ],
    indirect=["store_proxy"],
    ids=["wrong-keys-jdbc", "wrong-keys-rest", "no-keys", "no-bucket"],
)
def test_a_refusal_shows_in_the_status_until_the_config_is_mended(
    scenario, store_proxy, config, cause
):
    # The keys of the config come before those of the environment.
    env = {} if config is NO_KEYS else ROOT_KEYS.variables()
    connector = start_on_events(scenario, config, env=env)

    status = await_cause(connector, "storage cannot", "s3://", cause)

    assert has_no_snapshot(scenario)
    assert WRONG_KEYS.secret not in status + connector.worker.log()
    connector.reconfigure(scenario.config())
    scenario.prove_recovery()


def encryption_asked_by(request):
    names = "x-amz-server-side-encryption", "x-amz-server-side-encryption-aws-kms-key-id"
    return tuple(header(request, name) for name in names)


@pytest.mark.parametrize(
    ("settings", "asked"),
    [
        ({"s3.sse.type": "s3"}, ("AES256", "")),
        ({"s3.sse.type": "kms", "s3.sse.key": KMS_KEY}, ("aws:kms", KMS_KEY)),
    ],
    ids=["s3", "kms"],
)
def test_every_object_is_encrypted(scenario, store_proxy, store, settings, asked):
    produce_noise(scenario, 6)
    connector = scenario.start(NO_TIMED_COMMITS | SMALL_PARTS | as_config(settings))

    scenario.commit_to_the_end(connector)

    objects = store.locations(scenario.await_each_once().location())
    assert store_proxy.count(is_part) == 2
    assert set(map(encryption_asked_by, store_proxy.seen(creates_object))) == {asked}
    assert {store.head(location)["ServerSideEncryption"] for location in objects} == {asked[0]}


def test_an_encryption_that_the_store_lacks_is_asked_for_and_never_dropped(scenario, store_proxy):
    settings = {"s3.sse.type": "dsse-kms", "s3.sse.key": KMS_KEY}

    await_cause(start_on_events(scenario, as_config(settings)), "storage cannot write s3://")

    asked = set(map(encryption_asked_by, store_proxy.seen(creates_object)))
    assert asked == {("aws:kms:dsse", KMS_KEY)}
    assert has_no_snapshot(scenario)
