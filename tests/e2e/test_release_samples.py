"""A worker goes on from all that a release has left: its data folder, tables, files and floors.

`tests/samples/releases` has an archive for each release. Never edit one. To add that of a new
release, run the `today` case with `-o tmp_path_retention_policy=all`, and copy the `sample.tar.gz`
from its folder.

Paths and ids are replaced by others of the same length, so nothing in a sample is compressed.
"""

import io
import json
import shutil
import tarfile
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from verification import verify

from stack.catalogs import Catalog
from stack.tables import read_rows, summary_faults

RELEASES = sorted((Path(__file__).parents[1] / "samples/releases").glob("*.tar.gz"))
CONNECTORS = ["tables", "files"]


def change(number, key, version, op="u"):
    return json.dumps({"id": number, "key": key, "version": version, "op": op}).encode()


# Never edit these: the samples have read them. Key 2 is deleted, and key 1 has an older row.
FIRST_ROUND = [change(0, 1, 10), change(1, 2, 10), change(2, 3, 10), b"{"]
SECOND_ROUND = [change(3, 1, 20), change(4, 2, 20, "d")]


class Site:
    """A folder, a topic and groups, which all have one fresh name."""

    def __init__(self, scenario):
        self.scenario, self.name = scenario, f"frazil-sample-{uuid.uuid4().hex[:8]}"
        # Its path must be as long on every machine.
        self.folder = Path("/tmp", self.name)
        self.folder.mkdir()
        scenario.resources.callback(shutil.rmtree, self.folder)
        scenario.kafka.create_topic(self.name)
        self.catalog = Catalog.embedded(self.folder / "data")

    def config(self, connector):
        tables = {
            "connector.class": "iceberg",
            "iceberg.tables": "lake.log,lake.mirror",
            "iceberg.tables.write-props.write.parquet.compression-codec": "uncompressed",
            "iceberg.table.lake.log.partition-by": "bucket(key, 2)",
            "iceberg.table.lake.log.sort-by": "id desc",
            "iceberg.table.lake.mirror.id-columns": "key",
            "iceberg.table.lake.mirror.cdc-field": "op",
            "iceberg.table.lake.mirror.version-column": "version",
            # The most that it takes. A sample that is older forgets its deleted key.
            "iceberg.tables.deleted-key-retention-ms": str(3660 * 86_400_000),
            "errors.deadletterqueue.table.name": "lake.letters",
        }
        files = {"connector.class": "file", "file.path": str(self.folder / "files")}
        return {
            "topics": self.name,
            "value.converter": "json",
            "value.converter.schemas.enable": "false",
            "errors.tolerance": "all",
            "consumer.override.group.id": self.group(connector),
            **(tables if connector == "tables" else files),
        }

    def group(self, connector):
        return f"{self.name}-{connector}"

    def start_worker(self):
        return self.scenario.start_worker(data_dir=str(self.folder / "data"))

    def send(self, records):
        self.scenario.producer.send_raw(self.name, records)

    def commit(self, worker):
        end = {(self.name, 0): self.scenario.kafka.end_offsets(self.name)[0]}
        for connector in map(worker.connector, CONNECTORS):
            self.scenario.wait_for(f"a commit of {end}", lambda own=connector: own.commit() == end)

    def names(self):
        return [self.name, self.scenario.kafka.topic_id(self.name)]

    def ids(self, table):
        return sorted(row["id"] for row in read_rows(self.catalog.load(f"lake.{table}")))


def capture(site):
    worker = site.start_worker()
    for connector in CONNECTORS:
        worker.create(connector, site.config(connector))
    for records in (FIRST_ROUND, SECOND_ROUND):
        site.send(records)
        site.commit(worker)
    assert worker.terminate() == 0

    floors = {c: site.scenario.kafka.group_offsets(site.group(c), site.name)[0] for c in CONNECTORS}
    floors = {connector: [floor.offset, floor.metadata] for connector, floor in floors.items()}
    (site.folder / "kafka.json").write_text(json.dumps({"names": site.names(), "floors": floors}))
    sample = site.scenario.folder / "sample.tar.gz"
    with tarfile.open(sample, "w:gz") as archive:
        for path in sorted(path for path in site.folder.rglob("*") if path.is_file()):
            entry = tarfile.TarInfo(str(path.relative_to(site.folder)))
            entry.size = path.stat().st_size
            archive.addfile(entry, io.BytesIO(path.read_bytes()))
    return sample


def restore(sample, site):
    with tarfile.open(sample) as archive:
        files = {entry.name: archive.extractfile(entry).read() for entry in archive}
    renames = list(zip(json.loads(files["kafka.json"])["names"], site.names(), strict=True))
    for name, content in files.items():
        for old, new in renames:
            name, content = name.replace(old, new), content.replace(old.encode(), new.encode())
        (site.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (site.folder / name).write_bytes(content)

    site.send(FIRST_ROUND + SECOND_ROUND)
    floors = json.loads((site.folder / "kafka.json").read_text())["floors"]
    for connector, (offset, mark) in floors.items():
        site.scenario.kafka.set_floor(site.group(connector), site.name, offset, mark)


@pytest.mark.parametrize("release", [*(path.name for path in RELEASES), "today"])
def test_a_worker_goes_on_from_what_a_release_has_stored(scenario, release):
    known = {path.name: path for path in RELEASES}
    sample, site = known.get(release) or capture(Site(scenario)), Site(scenario)
    restore(sample, site)
    assert (site.ids("log"), site.ids("mirror")) == ([0, 1, 2, 3, 4], [2, 3])
    watermark = site.catalog.load("lake.log").properties["frazil.watermark"]

    worker = site.start_worker()
    # The first two are older than what their keys have had.
    site.send([change(5, 1, 15), change(6, 2, 15), change(7, 3, 30), b"["])
    site.commit(worker)

    assert (site.ids("log"), site.ids("mirror")) == (list(range(8)), [3, 7])
    letters = read_rows(site.catalog.load("lake.letters"))
    assert sorted(letter["offset"] for letter in letters) == [3, 9]
    files = (site.folder / "files" / site.name).rglob("*.parquet")
    in_files = [row["id"] for path in files for row in pq.ParquetFile(path).read().to_pylist()]
    assert sorted(in_files) == list(range(8))
    log, mirror = (site.catalog.load(f"lake.{name}") for name in ("log", "mirror"))
    assert log.properties["frazil.watermark"] >= watermark
    assert summary_faults(log) + summary_faults(mirror) == []
    verify(scenario, worker.connector("tables"), "equal")


def test_there_is_a_sample_of_the_first_release():
    assert "0.1.0.tar.gz" in [path.name for path in RELEASES]
