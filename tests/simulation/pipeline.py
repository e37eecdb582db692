"""All of one pipeline that outlives controllers and workers."""

from simulation.conduct import Conduct
from simulation.ledger import Ledger
from simulation.metadata import MemoryStore, Rows, SqlStore, directly
from simulation.sink import Sink
from simulation.source import Source
from simulation.storage import MemoryFolder
from tailrace.controller.protocol.records import Record, Settings
from tailrace.controller.store.pipelines import find_pipelines


class Pipeline:
    def __init__(self, world, name, database):
        random = world.random
        self.name = name
        self.memory_bytes = random.choice([0, 12, 24])
        self.source = Source(random, world.faults_end_at)
        self._world, self._database = world, database
        self._rows, self._files = Rows(), {}
        self.ledger = Ledger(self.store(directly), self.folder(directly), self._files, world.trace)
        self.sink = Sink(self.ledger, world.trace)
        self.conduct = Conduct(world)
        settings = Settings(
            self.source.plan(revision=0),
            parallelism=random.randint(1, 3),
            memory_bytes=self.memory_bytes,
            checkpoint_interval=random.choice([0.5, 2, 5]),
            keep_checkpoints=random.randint(1, 3),
            max_restarts=random.choice([2, 20]),
        )
        if database and find_pipelines(database, name):
            self.ledger.store.take_over()
            self.ledger.store.delete()
        self.ledger.store.create(name, Record(settings), is_served=True)

    def store(self, perform, owner=""):
        if self._database:
            return SqlStore(self._database, self.name, perform, owner)
        return MemoryStore(self._rows, self.name, perform, owner)

    def folder(self, perform):
        return MemoryFolder(self._files, self.name, perform)

    def perform(self, label, operation):
        """For a controller's jobs. The ledger sees each change the moment that it lands."""

        def watched():
            result = operation()
            if label == "statement":
                self.ledger.database_changed()
            elif label == "delete":
                self._world.trace.reached["file deleted"] += 1
                self.ledger.check_files()
            return result

        return self._world.jobs.perform(label, watched)
