"""A worker reads version 1 of a cluster's records, whatever it writes itself."""

import json
import uuid
from string import Template

from cluster import Cluster

from scenario import on_catalogs
from stack.metrics import Metrics
from stack.waiting import wait_for

# Never edit these: clusters hold such records. Each key is followed by its value, and a dash is a
# tombstone. `$config` stands for a working config, and `$id` for a UUID.
VERSION_1 = r"""
{"frazil":1,"kind":"cluster","name":"$group","revision":1,"id":"$id"}
{"v":1,"value":null}

{"frazil":1,"kind":"connector","name":"$name","revision":1,"id":"$superseded"}
{"v":1,"value":{"config":{"topics":"old"},"paused":true}}
{"frazil":1,"kind":"connector","name":"$name","revision":2,"id":"$id"}
{"v":1,"value":{"config":$config,"paused":false,"generation":3,"commits":2,"topic-resets":1}}
{"frazil":1,"kind":"connector","name":"$name","revision":2,"id":"$loser"}
{"v":1,"value":null}
{"frazil":1,"kind":"connector","name":"$name","revision":1,"id":"$superseded"}
-

{"frazil":1,"kind":"connector","name":"paused","revision":7,"id":"$id"}
{"v":1,"value":{"config":$idle,"paused":true}}
{"frazil":1,"kind":"connector","name":"stopped","revision":1,"id":"$id"}
{"v":1,"value":{"config":$idle,"paused":false,"stopped":true}}

{"frazil":1,"kind":"connector","name":"deleted","revision":2,"id":"$id"}
{"v":1,"value":null}
{"frazil":1,"kind":"connector","name":"deleted","revision":1,"id":"$loser"}
{"v":1,"value":{"config":$idle,"paused":false}}

{"frazil":1,"kind":"connector","name":"bereft","revision":1,"id":"$id"}
{"v":1,"value":{"config":$routed,"paused":false}}
{"frazil":1,"kind":"state","name":"bereft","revision":4,"id":"$id"}
{"v":1,"value":{"iceberg-tables":"{\"v\":1,\"tables\":[$table],\"change\":null}"}}

{"frazil":1,"kind":"logger","name":"com.example","revision":1,"id":"$id"}
{"v":1,"value":"ERROR"}
"""
TABLE = r"{\"name\":\"$name.gone\",\"branch\":\"main\",\"uuid\":\"$id\"}"
REPORT_KEY = b'{"frazil": 1, "kind": "worker", "name": "frazil-0"}'
REPORT = b"""
{"v": 1, "value": {"worker-id": "frazil-0:8083", "time": 1767225960000, "lasts-ms": 45000,
 "is-away": false,
 "connectors": {"orders": {"generation": 2, "claim": 1, "commit-ms": 40, "topics": ["orders"],
   "topic-resets": 0,
   "status": {"state": "running", "waiting-for": [], "warnings": [], "tasks": 1,
              "tally": {"read": 9, "bytes": 90, "tombstones": 0, "rejected": 1}},
   "answer": {"request": 3, "offsets": {"orders": {"0": 9}}}}}}}
"""


def records(**values):
    text = Template(VERSION_1.replace("$table", TABLE)).substitute(values)
    lines = [None if line == "-" else line.encode() for line in text.splitlines() if line]
    return zip(lines[::2], lines[1::2], strict=True)


@on_catalogs("sqlite")
def test_a_worker_takes_up_a_cluster_that_version_1_wrote(scenario):
    cluster, other = Cluster(scenario), scenario.sibling()
    scenario.create_topic()
    other.create_topic()
    scenario.kafka.create_topic(cluster.config_topic, 1, {"cleanup.policy": "compact"})
    own_group = {"consumer.override.group.id": other.group}
    sample = records(
        group=cluster.group_id,
        name=scenario.name,
        config=json.dumps(scenario.config()),
        idle=json.dumps(other.config(own_group)),
        routed=json.dumps(other.config(scenario.by_kind())),
        **{name: uuid.uuid4() for name in ("id", "superseded", "loser")},
    )
    scenario.producer.send_keyed(cluster.config_topic, sample)

    worker = cluster.start()

    assert set(worker.call("GET", "/connectors")) == {scenario.name, "paused", "stopped", "bereft"}
    scenario.prove_recovery()
    worker.connector("paused").await_state("PAUSED")
    worker.connector("stopped").await_state("STOPPED")
    assert f"{scenario.name}.gone" in worker.connector("bereft").await_failure()
    # A level reaches only the workers that run when it is set.
    worker.call("GET", "/admin/loggers/com.example", expect=404)
    assert Metrics(worker).value("frazil_cluster_unreadable_records_total") == 0


@on_catalogs("sqlite")
def test_a_worker_counts_one_that_reports_in_version_1(scenario):
    cluster = Cluster(scenario)
    (worker,) = cluster.start_many(1)

    scenario.producer.send_keyed(cluster.status_topic, [(REPORT_KEY, REPORT)])

    wait_for("two workers", lambda: Metrics(worker).value("frazil_cluster_workers") == 2)
    assert Metrics(worker).value("frazil_cluster_unreadable_records_total") == 0
