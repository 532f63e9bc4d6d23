"""The only broker goes away and comes back, so that every client loses all its connections."""

from stack.kafka import SHORT_SESSION, Broker


def test_a_connector_claims_its_partitions_again_and_its_worker_exits_cleanly(scenario):
    folder = scenario.folder / "kafka"
    broker = scenario.resources.enter_context(Broker(folder, settings=SHORT_SESSION))
    scenario.kafka = broker.await_ready()
    scenario.producer = scenario.new_producer()
    scenario.create_topic(2)
    connector = scenario.start()
    scenario.prove_recovery()

    broker.kill()
    broker.start_again(scenario.resources)
    scenario.producer = scenario.new_producer()
    connector.pause()
    connector.resume()

    scenario.prove_recovery()
    connector.await_healthy()
    assert connector.worker.terminate() == 0
