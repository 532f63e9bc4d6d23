"""The only broker goes away and comes back, so that every client loses all its connections."""

import pytest
from repartition import Hop

from stack.kafka import RestartableBroker


@pytest.fixture
def restart_broker(scenario):
    """Gives the scenario a broker of its own, which a call kills and starts again."""
    folder = scenario.folder / "kafka"
    broker = scenario.resources.enter_context(RestartableBroker(folder))
    scenario.kafka = broker.await_ready()
    scenario.producer = scenario.new_producer()

    def restart():
        broker.kill()
        broker.start_again(scenario.resources)
        scenario.producer = scenario.new_producer()

    return restart


def test_a_connector_claims_its_partitions_again_and_its_worker_exits_cleanly(
    scenario, restart_broker
):
    scenario.create_topic(2)
    connector = scenario.start()
    scenario.prove_recovery()

    restart_broker()
    connector.pause()
    connector.resume()

    scenario.prove_recovery()
    connector.await_healthy()
    assert connector.worker.terminate() == 0


def test_the_next_transaction_of_a_repartition_does_not_hang(scenario, restart_broker):
    hop = Hop(scenario)
    scenario.create_topic(2)
    # Neither time-out ends within any wait of this test, so the first producer has to go on.
    patient = {
        "repartition.transaction.timeout.ms": "600000",
        "consumer.override.session.timeout.ms": "120000",
    }
    scenario.start(hop.config(patient))
    hop.prove_recovery()

    restart_broker()

    hop.prove_recovery()
