"""The image, built and run by Buildah. Its containers share this machine's network."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
import requests

from stack.catalogs import Catalog
from stack.kafka import Broker, Kafka
from stack.process import Process, free_ports, installed
from stack.producer import AvroProducer
from stack.registry import Registry
from stack.tables import file_faults, read_rows
from stack.waiting import PATIENCE_SECONDS, wait_for

CONTAINERFILE = Path(__file__).parents[2] / "deploy" / "Containerfile"
USER = 65532
EVENT = {"type": "record", "name": "Event", "fields": [{"name": "id", "type": "long"}]}


def innermost(pid: int) -> int:
    """The last of a chain of processes that each started the next."""
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            return innermost(int(child))
    return pid


class Image:
    """The image around `FRAZIL_BIN`, in a store of its own under `folder`."""

    def __init__(self, folder: Path) -> None:
        self._buildah = ["buildah", "--storage-driver=vfs"]
        self._buildah += [f"--root={folder}/store", f"--runroot={folder}/run"]
        base = self.buildah("from", "scratch")
        self.buildah("add", base, str(installed("container") / "base.tar"), "/")
        self.buildah("commit", "--rm", base, "localhost/base")
        context = folder / "context"
        context.mkdir()
        subprocess.run(["strip", "-o", context / "frazil", os.environ["FRAZIL_BIN"]], check=True)
        options = ["--isolation=chroot", "--pull-never", "--format=docker", "--target=prebuilt"]
        options += ["--build-arg=BASE=localhost/base", f"--file={CONTAINERFILE}"]
        self.buildah("bud", *options, "--tag=localhost/frazil", str(context))
        inspected = json.loads(self.buildah("inspect", "--type=image", "localhost/frazil"))
        self.config: dict[str, Any] = inspected["Docker"]["config"]
        self.bytes = sum(layer["size"] for layer in json.loads(inspected["Manifest"])["layers"])

    def buildah(self, *arguments: str) -> str:
        return subprocess.check_output([*self._buildah, *arguments], text=True).strip()

    def in_new_container(self, env: Mapping[str, str], *options: str) -> list[str]:
        """What to put before a command."""
        container = self.buildah("from", "--pull-never", "localhost/frazil")
        variables = [f"--env={key}={value}" for key, value in env.items()]
        return [*self._buildah, "run", "--isolation=chroot", *variables, *options, container, "--"]

    @contextmanager
    def start(self, log: Path, env: Mapping[str, str], *options: str) -> Iterator[Process]:
        """Runs the image's own command, with the API moved to loopback."""
        assert env["FRAZIL_LISTEN"].startswith("127.0.0.1:")
        command = [*self.config["Entrypoint"], *self.config["Cmd"]]
        with Process([*self.in_new_container(env, *options), *command], log) as buildah:
            try:
                yield buildah
            finally:
                # Buildah would pass SIGTERM on as SIGKILL.
                if buildah.exit_code is None:
                    os.kill(innermost(buildah.pid), signal.SIGTERM)
                    buildah.await_exit()

    def is_healthy(self, listen: str) -> bool:
        kind, *command = self.config["Healthcheck"]["Test"]
        assert kind == "CMD", "the image has no shell"
        check = [*self.in_new_container({"FRAZIL_LISTEN": listen}), *command]
        return subprocess.run(check, timeout=PATIENCE_SECONDS).returncode == 0


@pytest.fixture(scope="module")
def folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="frazil-image-") as name:
        yield Path(name)


@pytest.fixture(scope="module")
def image(folder: Path) -> Image:
    return Image(folder)


@pytest.fixture(scope="module")
def kafka(folder: Path) -> Iterator[Kafka]:
    with Broker(folder / "kafka") as broker:
        yield broker.await_ready()


@pytest.fixture
def registry() -> Iterator[Registry]:
    with Registry() as registry:
        yield registry


def variables(kafka: Kafka) -> dict[str, str]:
    return {
        "FRAZIL_LISTEN": f"127.0.0.1:{free_ports(1)[0]}",
        "FRAZIL_BOOTSTRAP_SERVERS": kafka.bootstrap_servers,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def connector(registry: Registry) -> dict[str, Any]:
    config = {
        "connector.class": "iceberg",
        "topics": "events",
        "iceberg.tables": "lake.events",
        "iceberg.control.commit.interval-ms": "300",
        "value.converter.schema.registry.url": registry.url,
    }
    return {"name": "events", "config": config}


def test_the_image_is_small_and_has_the_right_defaults(image: Image) -> None:
    print(f"the image has {image.bytes / 1e6:.1f} MB")
    assert image.bytes < 100e6, "only a release build fits"
    assert image.config["User"] == f"{USER}:{USER}"
    assert "FRAZIL_DEFAULT_LISTEN=0.0.0.0:8083" in image.config["Env"]
    assert list(image.config["ExposedPorts"]) == ["8083/tcp"]
    assert not image.config["Volumes"]


def test_the_embedded_catalog_is_refused_without_a_volume(
    image: Image, kafka: Kafka, registry: Registry, tmp_path: Path
) -> None:
    with image.start(tmp_path / "worker.log", variables(kafka)) as worker:
        url = f"{worker.await_url()}/connectors"
        reply = requests.post(url, json=connector(registry), timeout=PATIENCE_SECONDS)

    assert reply.status_code == 400
    assert "volume" in reply.json()["message"]


def test_a_topic_reaches_its_table_once_across_two_containers(
    image: Image, kafka: Kafka, registry: Registry, tmp_path: Path
) -> None:
    kafka.create_topic("events", 2)
    producer = AvroProducer(kafka.bootstrap_servers, registry.url)
    with tempfile.TemporaryDirectory(prefix="frazil-volume-") as volume:
        os.chown(volume, USER, USER)
        catalog = Catalog.embedded(Path(volume))
        # Tables hold absolute paths, so the reader must see the volume where the worker does.
        env = variables(kafka) | {"FRAZIL_DATA_DIR": volume}
        env["FRAZIL_CONNECTORS"] = json.dumps(connector(registry))

        def ids() -> list[int]:
            table = catalog.find("lake.events")
            return sorted(row["id"] for row in read_rows(table)) if table else []

        def run_until(count: int) -> None:
            events = ({"id": number} for number in range(count - 1000, count))
            producer.send("events", EVENT, events, [0, 1])
            with image.start(
                tmp_path / f"{count}.log", env, f"--volume={volume}:{volume}"
            ) as worker:
                worker.await_url()
                assert image.is_healthy(env["FRAZIL_LISTEN"])
                wait_for(lambda: f"{count} rows: {worker.log_tail()}", lambda: len(ids()) >= count)
            assert worker.exit_code == 0, worker.log_tail()
            assert ids() == list(range(count))

        run_until(1000)
        run_until(2000)

        assert not image.is_healthy(env["FRAZIL_LISTEN"])
        assert file_faults(catalog.load("lake.events")) == []
        assert {file.stat().st_uid for file in Path(volume).rglob("*.parquet")} == {USER}
