"""One script of good and bad requests, for any worker that claims Kafka Connect's REST API."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from connect_requests import Answer, Recorder, produce_json

from schemas import EVENT_COLUMNS
from stack.connect import APACHE_SINK, JSON_CONVERTER, Connect
from stack.waiting import wait_for

SMT = "org.apache.kafka.connect.transforms"


class Script(Recorder):
    """Each part begins in the state that the one before has left."""

    def play(self) -> dict[str, Answer]:
        self.scenario.create_topic(2)
        self.scenario.kafka.create_topic(self.config["iceberg.control.topic"])
        # Two tasks of the Apache sink would race to create it, and the loser would fail.
        self.scenario.catalog.create_table(self.scenario.table_name, EVENT_COLUMNS)
        self.the_worker()
        self.unknown_connectors()
        self.plugins()
        self.validation()
        self.bad_creations()
        self.creation()
        self.reading()
        self.wrong_methods()
        self.changing_the_config()
        self.pausing_and_restarting()
        self.offsets()
        self.initial_states()
        self.failure()
        self.loggers()
        return self.answers

    def the_worker(self) -> None:
        wait_for("the cluster id", lambda: self.worker.call("GET", "/")["kafka_cluster_id"])
        self.ask("root", "GET", "/")
        self.ask("health", "GET", "/health")
        self.ask("health with a slash", "GET", "/health/")
        self.ask("no connectors", "GET", "/connectors")
        self.ask("no connectors, expanded", "GET", "/connectors?expand=status")
        self.ask("an unknown route", "GET", "/nowhere")
        self.ask("an unknown admin route", "GET", "/admin/nowhere")

    def unknown_connectors(self) -> None:
        for method, suffix, body in [
            ("GET", "", None),
            ("DELETE", "", None),
            ("GET", "/config", None),
            ("PATCH", "/config", {"tasks.max": "1"}),
            ("GET", "/status", None),
            ("POST", "/restart", None),
            ("POST", "/restart?includeTasks=true", None),
            ("PUT", "/pause", None),
            ("PUT", "/resume", None),
            ("PUT", "/stop", None),
            ("GET", "/tasks", None),
            ("GET", "/tasks/0/status", None),
            ("POST", "/tasks/0/restart", None),
            ("GET", "/topics", None),
            ("PUT", "/topics/reset", None),
            ("GET", "/offsets", None),
            ("PATCH", "/offsets", self.offsets_body({0: 0})),
            ("DELETE", "/offsets", None),
        ]:
            self.ask(f"unknown: {method} C{suffix}", method, f"/connectors/nobody{suffix}", body)

    def plugins(self) -> None:
        def entries(*classes: str) -> Callable[[Any], Any]:
            return lambda found: {
                f"{p['type']} {p['class']}": p for p in found if p["class"] in classes
            }

        others = (JSON_CONVERTER, f"{SMT}.Cast$Value", f"{SMT}.predicates.HasHeaderKey")
        listed = entries(APACHE_SINK, *others)
        self.ask("plugins", "GET", "/connector-plugins", view=listed)
        self.ask("plugins with a slash", "GET", "/connector-plugins/", view=listed)
        self.ask("all plugins", "GET", "/connector-plugins?connectorsOnly=false", view=listed)
        self.ask("plugins, odd flag", "GET", "/connector-plugins?connectorsOnly=no", view=listed)

        def definition(key: str) -> Callable[[Any], Any]:
            return lambda found: [entry for entry in found if entry["name"] == key]

        for plugin, key in [
            (APACHE_SINK, "iceberg.tables"),
            ("IcebergSinkConnector", "iceberg.tables.route-field"),
            ("IcebergSink", "iceberg.control.commit.interval-ms"),
            (JSON_CONVERTER, "schemas.enable"),
            (f"{SMT}.RegexRouter", "regex"),
            (f"{SMT}.HoistField$Value", "field"),
            (f"{SMT}.predicates.HasHeaderKey", "name"),
            ("Teapot", ""),
        ]:
            path = f"/connector-plugins/{plugin}/config"
            self.ask(f"keys of {plugin.removeprefix(SMT)}", "GET", path, view=definition(key))
        path, tables = "/connector-plugins/IcebergSink/config", definition("iceberg.tables")
        self.ask("keys with a slash", "GET", f"{path}/", view=tables)
        self.ask("keys of the latest version", "GET", f"{path}?version=latest", view=tables)
        self.ask("keys of an unknown version", "GET", f"{path}?version=0.0.0", view=tables)

    def validation(self) -> None:
        def verdict(report: Any) -> Any:
            values = [entry["value"] for entry in report["configs"] if entry["value"]]
            return report | {
                "groups": sorted({type(group).__name__ for group in report["groups"]}),
                "error_count": report["error_count"] > 0,
                "configs": sorted(value["name"] for value in values if value["errors"]),
            }

        def entry_of_topics(report: Any) -> Any:
            return [e for e in report["configs"] if (e["value"] or {}).get("name") == "topics"]

        def validate(label: str, changes: dict[str, Any], plugin: str = APACHE_SINK) -> None:
            path = f"/connector-plugins/{plugin}/config/validate"
            body = self.changed({"name": self.name} | changes)
            self.ask(f"validate {label}", "PUT", path, body, view=verdict)

        validate("a good config", {})
        validate("by the simple name", {}, "IcebergSinkConnector")
        validate("by the short name", {}, "IcebergSink")
        validate("a short class", {"connector.class": "IcebergSink"}, "IcebergSink")
        validate("a short class by the full name", {"connector.class": "IcebergSink"})
        validate("without a class", {"connector.class": None})
        validate("another class", {"connector.class": "Teapot"})
        validate("an unknown plugin", {"connector.class": "Teapot"}, "Teapot")
        validate("without a name", {"name": None})
        for label, changes in self.wrong_settings().items():
            validate(label, changes)
        path = f"/connector-plugins/{APACHE_SINK}/config/validate"
        named = self.changed({"name": self.name})
        self.ask("validate: one entry", "PUT", path, named, view=entry_of_topics)
        self.ask("validate with a slash", "PUT", f"{path}/", named, view=verdict)
        self.ask("validate a list", "PUT", path, [])
        self.ask_raw("validate broken JSON", "PUT", path, "{")
        self.ask("validate by POST", "POST", path, named)

    def wrong_settings(self) -> dict[str, dict[str, Any]]:
        router = {"transforms": "t", "transforms.t.type": f"{SMT}.RegexRouter"}
        filtered = {"transforms": "t", "transforms.t.type": f"{SMT}.Filter"}
        return {
            "no topics": {"topics": None},
            "topics twice": {"topics.regex": "x.*"},
            "a broken regex": {"topics": None, "topics.regex": "("},
            "no tasks": {"tasks.max": "0"},
            "a word for a number": {"tasks.max": "many"},
            "a word for a boolean": {"iceberg.tables.auto-create-enabled": "perhaps"},
            "an unknown tolerance": {"errors.tolerance": "some"},
            "an unknown converter": {"value.converter": "Teapot"},
            "dead letters to the source": {
                "errors.tolerance": "all",
                "errors.deadletterqueue.topic.name": self.scenario.topic,
            },
            "a transform without a type": {"transforms": "t"},
            "an unknown transform": {"transforms": "t", "transforms.t.type": "Teapot"},
            "a transform without its key": router | {"transforms.t.regex": "a"},
            "an unknown predicate": filtered | {"predicates": "p", "predicates.p.type": "Teapot"},
        }

    def bad_creations(self) -> None:
        def create(label: str, body: object) -> None:
            if self.ask(f"create {label}", "POST", "/connectors", body).ok:
                for name in self.worker.call("GET", "/connectors"):
                    self.delete(f"/connectors/{quote(name)}")

        # What is accepted against expectation must not begin to write.
        good = {"name": self.name, "config": self.config, "initial_state": "STOPPED"}
        for label, changes in self.wrong_settings().items():
            create(f"with {label}", good | {"config": self.changed(changes)})
        create("without a class", good | {"config": self.changed({"connector.class": None})})
        create("an unknown class", good | {"config": self.changed({"connector.class": "Teapot"})})
        create("with two names", good | {"config": self.changed({"name": "another"})})
        create("without a table", good | {"config": self.changed({"iceberg.tables": None})})
        create("with a misspelt key", good | {"config": self.changed({"iceberg.tabels": "a.b"})})
        create("with a foreign key", good | {"config": self.changed({"owner": "me"})})
        create("with a null value", good | {"config": self.config | {"errors.log.enable": None}})
        create("with a nested value", good | {"config": self.changed({"topics": ["a"]})})
        create("with a typed value", good | {"config": self.changed({"tasks.max": 2})})
        create("without a name", {"config": self.config, "initial_state": "STOPPED"})
        create("with an empty name", good | {"name": ""})
        create("with a padded name", good | {"name": f" {self.name} "})
        create("with a control character", good | {"name": "a\u0001b"})
        create("without a config", {"name": self.name})
        create("with an empty config", good | {"config": {}})
        create("with an unknown member", good | {"colour": "blue"})
        create("in an unknown state", good | {"initial_state": "ASLEEP"})
        create("in a lower-case state", good | {"initial_state": "stopped"})
        create("from a list", [])
        self.ask_raw("create from broken JSON", "POST", "/connectors", "{")
        self.ask_raw("create from nothing", "POST", "/connectors", "")
        self.ask_raw("create from plain text", "POST", "/connectors", "{}", "text/plain")

    def creation(self) -> None:
        body = {"name": self.name, "config": self.config}
        # Whether the tasks are listed yet is a matter of timing.
        created = self.ask("create", "POST", "/connectors", body, view=without_tasks)
        location = created.headers["Location"].replace(self.worker.url, "URL")
        self.answers["the new location"] = Answer(201, location.replace(self.name, "NAME"))
        self.settle("RUNNING")
        self.ask("create again", "POST", "/connectors", body)
        # Each of Connect's tasks is a member of the group. Frazil's tasks share one.
        self.scenario.await_members(2 if isinstance(self.worker, Connect) else 1)
        self.ask("offsets before any record", "GET", f"{self.path}/offsets", view=by_partition)
        self.ask("topics before any record", "GET", f"{self.path}/topics")
        produce_json(self.scenario, 5)
        wait_for("all rows", lambda: self.scenario.ids() == sorted(self.scenario.expected_ids))
        wait_for("the group's offsets", lambda: self.scenario.floor() == {0: 5, 1: 5})
        topics = f"{self.path}/topics"
        wait_for("an active topic", lambda: self.send("GET", topics).json()[self.name]["topics"])

    def reading(self) -> None:
        def own_keys(tasks: Any) -> Any:
            return [task | {"config": task["config"]["topics"]} for task in tasks]

        views = {"/tasks": own_keys, "/offsets": by_partition}
        for suffix in [
            "",
            "/config",
            "/status",
            "/tasks",
            "/tasks/1/status",
            "/topics",
            "/offsets",
        ]:
            view = views.get(suffix, lambda body: body)
            self.ask(f"GET C{suffix}", "GET", f"{self.path}{suffix}", view=view)
            self.ask(f"GET C{suffix}/", "GET", f"{self.path}{suffix}/", view=view)
        for query in ["", "/", "?expand=status", "?expand=info", "/?expand=status&expand=info"]:
            self.ask(f"list{query}", "GET", f"/connectors{query}")
        self.ask("list with an unknown expansion", "GET", "/connectors?expand=teapot")
        self.ask("HEAD of a connector", "HEAD", self.path)
        for task in ("2", "-1", "first"):
            self.ask(f"status of task {task}", "GET", f"{self.path}/tasks/{task}/status")
            self.ask(f"restart task {task}", "POST", f"{self.path}/tasks/{task}/restart")
        self.ask("the route that was removed", "GET", f"{self.path}/tasks-config")
        self.ask("reset topics", "PUT", f"{self.path}/topics/reset")
        forgotten = {self.name: {"topics": []}}
        wait_for("no topics", lambda: self.send("GET", f"{self.path}/topics").json() == forgotten)

    def wrong_methods(self) -> None:
        self.ask("DELETE the list", "DELETE", "/connectors")
        self.ask("POST to the root", "POST", "/", {})
        for method, suffix in [
            ("PUT", ""),
            ("POST", "/config"),
            ("DELETE", "/status"),
            ("GET", "/pause"),
            ("POST", "/stop"),
            ("PUT", "/restart"),
            ("PUT", "/offsets"),
        ]:
            self.ask(f"wrong: {method} C{suffix}", method, f"{self.path}{suffix}")

    def changing_the_config(self) -> None:
        path = f"{self.path}/config"
        self.ask("put the same config", "PUT", f"{path}?forward=true", self.config)
        self.ask("put another name", "PUT", path, self.changed({"name": "another"}))
        self.ask("put a wrong config", "PUT", path, self.changed({"tasks.max": "0"}))
        self.ask("put a creation's body", "PUT", path, {"name": self.name, "config": self.config})
        self.ask("put an empty config", "PUT", path, {})
        self.ask_raw("put broken JSON", "PUT", path, "{")
        self.ask("patch a wrong value", "PATCH", path, {"tasks.max": "0"})
        self.ask("patch a needed key away", "PATCH", path, {"topics": None})
        self.ask("patch a list", "PATCH", path, [])
        self.ask("the config after refusals", "GET", path)
        changes = {"errors.log.enable": "true", "tasks.max": None}
        self.ask("patch", "PATCH", path, changes, view=without_tasks)
        self.settle("RUNNING", tasks=1)
        self.ask("patch nothing", "PATCH", f"{path}/", {}, view=without_tasks)
        self.ask("the connector after a patch", "GET", self.path)
        self.ask("put the first config", "PUT", f"{path}/", self.config, view=without_tasks)
        self.settle("RUNNING")

    def pausing_and_restarting(self) -> None:
        for label, suffix in [("pause", "/pause"), ("pause again", "/pause/")]:
            self.ask(label, "PUT", self.path + suffix)
            self.settle("PAUSED")
        self.ask("status while paused", "GET", f"{self.path}/status")
        self.ask("reset offsets while paused", "DELETE", f"{self.path}/offsets")
        for label, suffix in [("resume", "/resume"), ("resume again", "/resume/")]:
            self.ask(label, "PUT", self.path + suffix)
            self.settle("RUNNING")
        # Those that answer with the status come first, since Connect's lags behind a restart.
        for suffix in [
            "/restart?onlyFailed=true",
            "/restart?includeTasks=True&onlyFailed=True",
            "/restart?includeTasks=true",
            "/restart",
            "/restart/?includeTasks=false&onlyFailed=false",
            "/restart?includeTasks=perhaps",
            "/tasks/1/restart",
        ]:
            self.ask(f"POST C{suffix}", "POST", self.path + suffix, view=by_task)
            self.settle("RUNNING")

    def offsets_body(self, offsets: dict[Any, Any], topic: str | None = None) -> dict[str, Any]:
        return {
            "offsets": [
                {
                    "partition": {
                        "kafka_topic": topic or self.scenario.topic,
                        "kafka_partition": partition,
                    },
                    "offset": None if offset is None else {"kafka_offset": offset},
                }
                for partition, offset in offsets.items()
            ]
        }

    def offsets(self) -> None:
        path = f"{self.path}/offsets"

        def alter(label: str, body: object, query: str = "") -> None:
            self.ask(f"alter {label}", "PATCH", path + query, body)

        def read(label: str) -> None:
            self.ask(f"offsets {label}", "GET", path, view=by_partition)

        alter("while running", self.offsets_body({0: 5}))
        self.ask("reset offsets while running", "DELETE", path)
        for label, suffix in [("stop", "/stop"), ("stop again", "/stop/")]:
            self.ask(label, "PUT", self.path + suffix)
            self.await_stop()
        for suffix in ["", "/status", "/tasks", "/tasks/0/status"]:
            self.ask(f"stopped: GET C{suffix}", "GET", self.path + suffix)
        self.ask("stopped: restart", "POST", f"{self.path}/restart")
        self.await_stop()
        read("while stopped")

        (good,) = self.offsets_body({0: 5})["offsets"]
        alter("with an empty object", {})
        alter("with an empty list", {"offsets": []})
        alter("with a bare list", [good])
        self.ask_raw("alter with broken JSON", "PATCH", path, "{")
        for label, changes in {
            "a null partition": {"partition": None},
            "no topic": {"partition": {"kafka_partition": 0}},
            "no partition number": {"partition": {"kafka_topic": self.scenario.topic}},
            "a source's offset": {"offset": {"position": 5}},
            "a null number": {"offset": {"kafka_offset": None}},
        }.items():
            alter(f"with {label}", {"offsets": [good | changes]})
        alter("with a word for a partition", self.offsets_body({"first": 5}))
        alter("with a word for an offset", self.offsets_body({0: "end"}))
        alter("with a fraction", self.offsets_body({0: 5.5}))
        alter("with a negative offset", self.offsets_body({0: -5}))
        read("after refusals")

        produce_json(self.scenario, 5)
        alter("forward", self.offsets_body({0: 7}))
        alter("with numbers as strings", self.offsets_body({"1": "8"}), "/")
        read("after altering")
        # A second task would cause a rebalance while the first is writing.
        self.send("PATCH", f"{self.path}/config", {"tasks.max": "1"}).raise_for_status()
        self.ask("resume from stopped", "PUT", f"{self.path}/resume")
        self.settle("RUNNING", tasks=1)
        wait_for("the rows after those offsets", lambda: len(self.scenario.ids()) >= 15)
        self.answers["the rows"] = Answer(200, self.scenario.ids())
        self.send("PUT", f"{self.path}/stop").raise_for_status()
        self.await_stop()

        keep = "?existing_rows=keep"
        alter("beyond the log's end", self.offsets_body({0: 1000}))
        alter("backward", self.offsets_body({0: 2}))
        alter("backward, keeping rows", self.offsets_body({0: 2}), keep)
        alter("to null, keeping rows", self.offsets_body({1: None}), keep)
        read("after a rewind")
        alter("another topic", self.offsets_body({0: 0}, self.config["iceberg.control.topic"]))
        self.ask("reset offsets, keeping rows", "DELETE", path + keep)
        read("after a reset")
        self.ask("reset offsets again", "DELETE", f"{path}/{keep}")
        self.ask("delete", "DELETE", f"{self.path}/")
        self.await_gone(self.path)
        self.ask("delete again", "DELETE", self.path)

    def initial_states(self) -> None:
        for state in ("STOPPED", "PAUSED"):
            body = {"name": self.name, "config": self.config, "initial_state": state}
            self.ask(f"create {state}", "POST", "/connectors/", body, view=without_tasks)
            wait_for(state, lambda state=state: set(self.states()) == {state})
            self.ask(f"status when created {state}", "GET", f"{self.path}/status")
            path, changed = f"{self.path}/config", self.changed({"errors.log.enable": "true"})
            self.ask(f"put while {state}", "PUT", path, changed, view=without_tasks)
            wait_for(state, lambda state=state: set(self.states()) == {state})
            self.delete(self.path)

    def failure(self) -> None:
        topic = f"{self.name}-garbage"
        self.scenario.kafka.create_topic(topic)
        self.scenario.producer.send_raw(topic, [b"{not JSON"])
        config = self.changed({"topics": topic, "tasks.max": "1"})
        self.ask("create by PUT", "PUT", f"{self.path}/config", config, view=without_tasks)

        def await_failed_task() -> None:
            wait_for("the task to fail", lambda: self.states()[1:] == ["FAILED"])

        await_failed_task()
        self.ask("failed: status", "GET", f"{self.path}/status")
        self.ask("failed: task status", "GET", f"{self.path}/tasks/0/status")
        path = f"{self.path}/restart?includeTasks=true&onlyFailed=true"
        self.ask("failed: restart what failed", "POST", path)
        await_failed_task()
        self.ask("failed: stop", "PUT", f"{self.path}/stop")
        self.await_stop()
        self.delete(self.path)

    def loggers(self) -> None:
        def root(loggers: Any) -> Any:
            return loggers["root"]

        path, own = "/admin/loggers", "/admin/loggers/com.example"
        self.ask("loggers", "GET", path, view=root)
        self.ask("loggers with a slash", "GET", f"{path}/", view=root)
        self.ask("the root logger", "GET", f"{path}/root")
        self.ask("an unknown logger", "GET", own)
        self.ask("set a level", "PUT", own, {"level": "DEBUG"})
        self.ask("the level that was set", "GET", own)
        self.ask("set a lower-case level", "PUT", f"{own}/?scope=worker", {"level": "warn"})
        self.ask("the lower-case level", "GET", f"{own}/")
        self.ask("set a level everywhere", "PUT", f"{own}?scope=cluster", {"level": "ERROR"})
        wait_for("that level", lambda: self.send("GET", own).json()["level"] == "ERROR")
        self.ask("set a level in an odd scope", "PUT", f"{own}?scope=galaxy", {"level": "INFO"})
        for level in ("TRACE", "FATAL", "OFF", "LOUD"):
            self.ask(f"set the level {level}", "PUT", own, {"level": level})
        self.ask("set no level", "PUT", own, {})
        self.ask("delete a logger", "DELETE", own)
        body = {"level": "WARN"}
        self.ask(
            "set the root level", "PUT", f"{path}/root", body, view=lambda names: "root" in names
        )
        self.ask("a level after the root's", "GET", own)


def without_tasks(info: Any) -> Any:
    return info | {"tasks": type(info["tasks"]).__name__}


def by_task(status: Any) -> Any:
    return status and status | {"tasks": sorted(status["tasks"], key=lambda task: task["id"])}


def by_partition(body: Any) -> Any:
    return body | {"offsets": sorted(body["offsets"], key=lambda entry: str(entry["partition"]))}
