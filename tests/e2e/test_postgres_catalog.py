"""A catalog in PostgreSQL, shared with Iceberg Java's `JdbcCatalog`, PyIceberg and workers."""

import pytest
from lakes import await_cause, start_on_events

from stack.catalogs import Catalog, as_config
from stack.postgres import Postgres
from stack.s3 import BUCKET
from stack.tables import change_in_java, read_rows_in_java

pytest_plugins = ["lake_fixtures"]

PASSWORD = "p@ss/w&rd 1"
JAVA_IDS = [1000, 1001]


@pytest.fixture(scope="session")
def shared_postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture
def postgres(shared_postgres, scenario):
    """Moves the scenario to an empty database of its own name, with files on the local disk."""
    shared_postgres.create_database(scenario.name, PASSWORD)
    warehouse = f"file://{scenario.folder}/warehouse"
    scenario.catalog = Catalog.postgres(shared_postgres.port, scenario.name, PASSWORD, warehouse)
    return shared_postgres


def ids_in_java(scenario):
    return sorted(row["id"] for row in read_rows_in_java(scenario.catalog, scenario.table_name))


# V0, which is Java's default, lacks the column `iceberg_type`. PyIceberg cannot read it.
@pytest.mark.parametrize("layout", ["V0", "V1"])
def test_java_creates_the_catalog_and_the_table_and_we_append(scenario, postgres, layout):
    scenario.catalog.java_properties["jdbc.schema-version"] = layout
    change_in_java(scenario.catalog, scenario.table_name, "create", *JAVA_IDS)
    (before,) = postgres.query("SELECT * FROM iceberg_tables", scenario.name)

    start_on_events(scenario)

    scenario.wait_for("the floor", lambda: scenario.floor() == {0: 10, 1: 10})
    assert ids_in_java(scenario) == [*range(20), *JAVA_IDS]
    (after,) = postgres.query("SELECT * FROM iceberg_tables", scenario.name)
    assert after.keys() == before.keys()
    assert after["previous_metadata_location"] not in (None, after["metadata_location"])


def test_we_create_the_catalog_and_a_table_on_s3_and_java_appends(scenario, postgres, store):
    catalog = Catalog.postgres(postgres.port, scenario.name, PASSWORD, f"s3://{BUCKET}/postgres")
    scenario.catalog = catalog.on_s3(store.url)
    scenario.table_name = f"{scenario.namespace}.inner.events"
    classes = {
        "iceberg.catalog.type": None,
        "iceberg.catalog.catalog-impl": "org.apache.iceberg.jdbc.JdbcCatalog",
        "iceberg.catalog.io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
    }
    start_on_events(scenario, classes)
    scenario.await_each_once()

    change_in_java(scenario.catalog, scenario.table_name, "append", *JAVA_IDS)

    scenario.expected_ids.update(JAVA_IDS)
    scenario.prove_recovery()
    assert scenario.catalog.client.list_tables((scenario.namespace, "inner")) == [
        (scenario.namespace, "inner", "events")
    ]


def test_two_workers_that_race_for_everything_store_each_record_once(scenario, postgres):
    scenario.create_topic(3)
    workers = [scenario.start_worker(data_dir=name) for name in "ab"]
    for worker in workers:
        worker.await_url()

    # They race to create the catalog's own tables, then the table, and then to add its column.
    eager = {"iceberg.control.commit.interval-ms": "50"}
    rivals = [
        worker.create(scenario.name, scenario.config(eager | {"consumer.override.group.id": group}))
        for worker, group in zip(
            workers, [f"{scenario.group}-a", f"{scenario.group}-b"], strict=True
        )
    ]
    for rival in rivals:
        rival.await_healthy()
    for tagged in (False, True):
        scenario.produce(30, tagged=tagged)
        with scenario.streaming():
            for _ in range(8):
                scenario.await_commit()
    scenario.await_each_once()

    for rival, other in (rivals, rivals[::-1]):
        other.pause()
        scenario.prove_recovery()
        rival.await_healthy()
        other.resume()


def test_the_uri_may_hold_the_login_and_a_schema(scenario, postgres):
    owner = scenario.name
    postgres.execute(f"CREATE SCHEMA lake AUTHORIZATION {owner};", owner)
    uri = scenario.catalog.java_properties["uri"]
    uri += f"?user={owner}&password=p%40ss%2Fw%26rd+1&currentSchema=lake&sslmode=disable"
    scenario.catalog.java_properties = {"type": "jdbc", "uri": uri, "warehouse": "unused"}
    no_login = {"iceberg.catalog.jdbc.user": None, "iceberg.catalog.jdbc.password": None}

    start_on_events(scenario, no_login | as_config({"uri": uri}))

    scenario.wait_for("the floor", lambda: scenario.floor() == {0: 10, 1: 10})
    assert ids_in_java(scenario) == list(range(20))
    schemas = "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename LIKE 'iceberg%'"
    assert postgres.query(schemas, owner) == [{"schemaname": "lake"}]


def test_a_user_who_may_not_create_tables_uses_those_that_exist(scenario, postgres):
    scenario.catalog.client.create_tables()
    user = f"{scenario.name}_writer"
    grants = f"GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA public TO {user};"
    postgres.execute(
        f"CREATE USER {user} PASSWORD '{PASSWORD}'; {grants}"
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC;",
        scenario.name,
    )

    start_on_events(scenario, as_config({"jdbc.user": user}))

    scenario.await_each_once()


def test_a_wrong_password_shows_in_the_status(scenario, postgres):
    connector = start_on_events(scenario, as_config({"jdbc.password": "not-the-password"}))

    status = await_cause(connector, "the catalog at", "password authentication failed")

    assert "not-the-password" not in status + connector.worker.log()
    connector.reconfigure(scenario.config())
    scenario.await_each_once()


def test_a_server_that_crashes_and_comes_back_needs_no_operator(scenario, postgres):
    connector = start_on_events(scenario)
    scenario.await_each_once()

    with scenario.streaming():
        scenario.await_commit()
        postgres.crash()
        try:
            assert "RUNNING" in await_cause(connector, "the catalog at")
        finally:
            postgres.start_again()

    scenario.prove_recovery()
    connector.await_healthy()
