"""A count for each key, stored as runs of increments in files that keys and checkpoints share."""

import json
from collections import defaultdict

from simulation.source import state_name
from tailrace.dataflow.errors import DamagedCheckpointError
from tailrace.protos.checkpoint_pb2 import StateSnapshot

_MAX_RUNS = 2


class KeyedState:
    """Simulated keyed state."""

    def __init__(self, folder, restored, weight):
        self.counts, self.weight = {}, weight
        self._folder = folder
        self._runs = defaultdict(dict)
        """For each key, its increment in each file."""
        own = (part for part in restored if part.state_name == state_name(weight))
        for run in (run for part in own for run in part.runs):
            if (content := folder.read(run.file)) is None:
                raise DamagedCheckpointError(folder.url_of(run.file), "it is missing")
            key = str(run.first_hash)
            self._runs[key][run.file] = json.loads(content)[key]

    def adopt(self, key):
        self.counts[key] = sum(self._runs[key].values())
        return self.counts[key]

    def upload(self, file, counts):
        runs = {key: self._runs[key] for key in counts}
        increments = {}
        for key, count in counts.items():
            if count != sum(runs[key].values()):
                kept = runs[key] if len(runs[key]) < _MAX_RUNS else {}
                increments[key] = count - sum(kept.values())
                runs[key] = {**kept, file: increments[key]}
        if increments:
            self._folder.write(file, [json.dumps(increments).encode()])
        self._runs.update(runs)
        snapshot = StateSnapshot(state_name=state_name(self.weight))
        for key, files in runs.items():
            for name in files:
                snapshot.runs.add(file=name, first_hash=int(key), last_hash=int(key))
        return snapshot
