"""The benchmark's driver. Start it with `tests/bench/run`.

| Module | Job |
|---|---|
| `__main__` | The options, and the order of the runs |
| `topic` | The workloads, and loading one into a topic |
| `frazil`, `floor` | One run of each system |
| `audit` | Checking the table that a run wrote |
| `measure` | What a process cost |
| `report` | Medians, as text or JSON |
"""
