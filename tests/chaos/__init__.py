"""The fault campaign and the soak. Start them with `tests/chaos/run`.

| Module | Job |
|---|---|
| `__main__` | The options, and the order of a run |
| `world` | Starting the services, the workers and the connectors, and waiting for the last commit |
| `broker` | A Kafka broker that can be restarted, with a link for each worker |
| `link` | A TCP link that can be cut or stalled |
| `seat` | One worker through all of its lives, with its own proxies |
| `commits` | The commits that the catalog has accepted |
| `pipelines` | The connectors, and the records that each gets |
| `feed`, `ledger` | The producers, and their own account of what they sent |
| `faults` | Each kind of fault, and how it is known to have taken effect |
| `campaign` | Dealing faults from a seed |
| `coverage` | Whether the faults took effect, and commits went on between them |
| `soak` | Memory, descriptors and commit time over a long run |
| `judge` | Holding the tables to the ledgers |
| `report` | Figures and findings as text |
"""
