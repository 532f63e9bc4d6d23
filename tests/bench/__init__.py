"""The benchmark's driver. Start it with `tests/bench/run`.

| Module | Job |
|---|---|
| `__main__` | The options, and the order of the runs |
| `workloads` | The size and settings of each workload |
| `variants` | Frazil with one setting changed |
| `topic` | Loading a workload into a topic |
| `frazil`, `floor` | One run of each system |
| `audit`, `sorting` | Checking the tables that a run wrote |
| `measure` | What a process cost |
| `report` | Medians, as text or JSON |
"""
