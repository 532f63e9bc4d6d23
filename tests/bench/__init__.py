"""The benchmark's driver. Start it with `tests/bench/run`.

| Module | Job |
|---|---|
| `__main__` | The options, and the order of the runs |
| `workloads` | The size and settings of each workload |
| `variants` | Frazil with one setting changed |
| `remote` | The S3 server and REST catalog that some systems write to |
| `topic` | Loading a workload into a topic |
| `driving` | Starting a worker on a topic, and waiting for it |
| `frazil`, `floor` | One run of each system |
| `peers` | One run of Kafka Connect or Flink |
| `key_index` | What small commits and a rebuild cost at one table size |
| `aging`, `planning`, `aging_report` | `--upkeep`: its runs, PyIceberg's part, its targets |
| `committers`, `latency`, `contention` | `--committers`: its run, its proxy, its figures |
| `handover` | `--handover`: how long partitions go unread |
| `fleet`, `trickle`, `fleet_report` | The workers, the load and the text of those two modes |
| `audit`, `sorting`, `upserts`, `once` | Checking the tables that a run wrote |
| `measure` | What a process cost |
| `report` | Medians, as text or JSON |
"""
