"""A real Apache Kafka broker, and a client for the topics and groups on it."""

import base64
import subprocess
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

from stack.process import QUICK_JVM, Process, free_ports, java
from stack.waiting import PATIENCE_SECONDS, wait_for
from stack.wire import Wire

_SERVER_PROPERTIES = """\
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}{more_listeners}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:{controller_port}
log.dirs={folder}/data
auto.create.topics.enable=false

offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.abort.timed.out.transaction.cleanup.interval.ms=500

# Groups form at once and notice a dead member quickly; compaction starts without delay.
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
group.consumer.min.session.timeout.ms=1000
group.consumer.max.session.timeout.ms=600000
group.consumer.min.heartbeat.interval.ms=100
log.cleaner.backoff.ms=200
log.cleaner.dedupe.buffer.size=4194304

# The only broker must not be fenced just because the machine is busy.
broker.session.timeout.ms=60000
"""

# A killed broker cannot register again until its session has ended.
_SHORT_SESSION = {"broker.session.timeout.ms": "3000", "broker.heartbeat.interval.ms": "500"}
_STARTED = "Kafka Server started"


class Broker(Process):
    """One KRaft node that keeps its data under `folder`."""

    _JARS = "kafka"

    def __init__(
        self,
        folder: Path,
        jvm_options: Sequence[str] = QUICK_JVM,
        *,
        listeners: Sequence[str] = (),
        settings: Mapping[str, str] | None = None,
        format_arguments: Sequence[str] = (),
    ) -> None:
        port, controller_port = free_ports(2)
        self.bootstrap_servers = f"127.0.0.1:{port}"
        folder.mkdir(parents=True, exist_ok=True)
        properties = folder / "server.properties"
        usual = _SERVER_PROPERTIES.format(
            port=port,
            controller_port=controller_port,
            more_listeners="".join(f",{listener}" for listener in listeners),
            folder=folder,
        )
        properties.write_text(usual + as_properties(settings or {}))
        _format_storage(self._JARS, properties, format_arguments)
        self._command = [*java(self._JARS, "kafka.Kafka", jvm_options), str(properties)]
        super().__init__(self._command, folder / "kafka.log")

    def await_started(self) -> None:
        self.await_log(_STARTED)

    def await_ready(self) -> "Kafka":
        """Waits until topics and groups can be used, and returns a client."""
        self.await_started()
        kafka = Kafka(self.bootstrap_servers)
        # The first use of a group creates the offsets topic, which no test should wait for.
        kafka.create_topic("warm-up")

        def has_coordinator() -> bool:
            try:
                kafka.group_offsets("warm-up", "warm-up")
            except KafkaException:
                return False
            return True

        wait_for("the group coordinator", has_coordinator)
        return kafka


class RestartableBroker(Broker):
    """A broker that can be stopped or killed, and started again on its data.

    It is Kafka 4.2. Releases 4.3.0 to 4.4.0 can drop the markers of a transaction that ends during
    a restart, after which no client reads committed records past it (KAFKA-20734).
    """

    _JARS = "kafka-restartable"

    def __init__(
        self,
        folder: Path,
        *,
        listeners: Sequence[str] = (),
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self._lives = 1
        super().__init__(
            folder, listeners=listeners, settings={**_SHORT_SESSION, **(settings or {})}
        )

    def start_again(self, resources: ExitStack) -> Process:
        """Starts a new process on the same data and ports, and returns it once it serves."""
        self._lives += 1
        log = self.log_path.with_name(f"kafka-{self._lives}.log")
        process = resources.enter_context(Process(self._command, log))
        process.await_log(_STARTED)
        return process


def as_properties(settings: Mapping[str, str]) -> str:
    """The text of a Java properties file. A value of several lines is continued over as many."""
    escapes = str.maketrans({"\\": "\\\\", "\n": " \\\n    "})
    return "".join(f"{key}={value.strip().translate(escapes)}\n" for key, value in settings.items())


def _format_storage(jars: str, properties: Path, more_arguments: Sequence[str]) -> None:
    cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
    arguments = ["format", f"--cluster-id={cluster_id}", f"--config={properties}", *more_arguments]
    with (properties.parent / "format.log").open("wb") as log:
        command = [*java(jars, "kafka.tools.StorageTool"), *arguments]
        subprocess.run(command, check=True, stdout=log, stderr=log)


class Kafka:
    """What an operator does to a cluster. Each change has taken effect when its call returns."""

    def __init__(self, bootstrap_servers: str) -> None:
        self.bootstrap_servers = bootstrap_servers
        self._admin = AdminClient({"bootstrap.servers": bootstrap_servers, "log_level": 2})

    def cluster_id(self) -> str | None:
        return self._admin.list_topics(timeout=PATIENCE_SECONDS).cluster_id

    def create_topic(
        self, topic: str, partitions: int = 1, config: Mapping[str, str] | None = None
    ) -> None:
        request = NewTopic(topic, partitions, 1, config=dict(config or {}))
        self._admin.create_topics([request])[topic].result()
        self._await_leaders(topic, partitions)

    def grow_topic(self, topic: str, partitions: int) -> None:
        self._admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        self._await_leaders(topic, partitions)

    def delete_topic(self, topic: str) -> None:
        self._admin.delete_topics([topic])[topic].result()
        wait_for(f"topic {topic} to vanish", lambda: not self.partitions(topic))

    def delete_records(self, topic: str, partition: int, before: int) -> None:
        """Does what retention does: moves the start of the log to `before`."""
        for deletion in self._admin.delete_records(
            [TopicPartition(topic, partition, before)]
        ).values():
            deletion.result()

    def partitions(self, topic: str) -> list[TopicPartition]:
        described = self._admin.list_topics(topic, timeout=PATIENCE_SECONDS).topics[topic]
        return [TopicPartition(topic, partition) for partition in sorted(described.partitions)]

    def topic_id(self, topic: str) -> str:
        """As Kafka's own tools print it. librdkafka uses the other alphabet of Base64."""
        described = self._admin.describe_topics(TopicCollection([topic]))[topic].result()
        return str(described.topic_id).replace("+", "-").replace("/", "_")

    def topic_config(self, topic: str) -> dict[str, str]:
        resource = ConfigResource(ResourceType.TOPIC, topic)
        entries = self._admin.describe_configs([resource])[resource].result()
        return {name: entry.value for name, entry in entries.items()}

    def end_offsets(self, topic: str) -> dict[int, int]:
        request: dict[TopicPartition, Any] = {
            partition: OffsetSpec.latest()  # type: ignore[no-untyped-call]
            for partition in self.partitions(topic)
        }
        answers = self._admin.list_offsets(request)
        return {asked.partition: answer.result().offset for asked, answer in answers.items()}

    def read(self, topic: str) -> list[Message]:
        """Every committed record that the topic holds now."""
        unfinished = self.partitions(topic)
        records = []
        with self.consumer("reader", {"enable.partition.eof": True}) as consumer:
            consumer.assign(unfinished)
            while unfinished:
                message = consumer.poll(PATIENCE_SECONDS)
                if message is None:
                    raise TimeoutError(f"timed out reading {topic}")
                error = message.error()
                if error is None:
                    records.append(message)
                elif error.code() == KafkaError._PARTITION_EOF:
                    unfinished = [p for p in unfinished if p.partition != message.partition()]
                else:
                    raise KafkaException(error)
        return records

    def group_offsets(self, group: str, topic: str) -> dict[int, TopicPartition]:
        """The group's commits, each with `offset` and `metadata`, for partitions that have one."""
        with self.consumer(group) as consumer:
            commits = consumer.committed(self.partitions(topic), PATIENCE_SECONDS)
        return {commit.partition: commit for commit in commits if commit.offset >= 0}

    def set_group_offsets(self, group: str, topic: str, offsets: Mapping[int, int]) -> None:
        """Commits as an ordinary consumer would, with no metadata."""
        commits = [TopicPartition(topic, partition, at) for partition, at in offsets.items()]
        with self.consumer(group) as consumer:
            consumer.commit(offsets=commits, asynchronous=False)

    def set_floor(self, group: str, topic: str, offset: int, mark: str) -> None:
        """Commits for partition 0, with Frazil's mark."""
        with closing(Wire(self.bootstrap_servers)) as wire:
            wire.commit(group, topic, 0, offset, mark)

    def group_members(self, group: str) -> list[int]:
        """How many partitions each member of the group owns."""
        described = self._admin.describe_consumer_groups([group])[group].result()
        return [len(member.assignment.topic_partitions) for member in described.members]

    def group_instances(self, group: str) -> dict[str | None, set[int]]:
        """The partitions of each static member of the group, by its instance id."""
        described = self._admin.describe_consumer_groups([group])[group].result()
        return {
            member.group_instance_id: {p.partition for p in member.assignment.topic_partitions}
            for member in described.members
        }

    def group_protocol(self, group: str) -> str:
        """Either "classic" or "consumer"."""
        described = self._admin.describe_consumer_groups([group])[group].result()
        return str(described.type.name).lower()

    def configure_group(self, group: str, settings: Mapping[str, str]) -> None:
        """Under the consumer protocol, time-outs are set on the broker and not by the members."""
        entries = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in settings.items()
        ]
        resource = ConfigResource(ResourceType.GROUP, group, incremental_configs=entries)
        self._admin.incremental_alter_configs([resource])[resource].result()

    @contextmanager
    def consumer(self, group: str, settings: Mapping[str, Any] | None = None) -> Iterator[Consumer]:
        consumer = Consumer(
            {
                "bootstrap.servers": self.bootstrap_servers,
                "group.id": group,
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
                "fetch.wait.max.ms": 50,
                "log_level": 2,
                **(settings or {}),
            }
        )
        try:
            yield consumer
        finally:
            consumer.close()

    def _await_leaders(self, topic: str, partitions: int) -> None:
        def served() -> bool:
            try:
                return len(self.end_offsets(topic)) == partitions
            except (KafkaException, ValueError):
                return False

        wait_for(f"{partitions} partitions of {topic}", served)
