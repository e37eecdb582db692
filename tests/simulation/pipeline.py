"""All of one pipeline that outlives controllers and workers."""

from simulation.conduct import Conduct
from simulation.ledger import Ledger
from simulation.metadata import MemoryStore, Rows, SqlStore, directly
from simulation.runbook import Runbook
from simulation.sink import Sink
from simulation.source import Source
from simulation.storage import MemoryFolder
from simulation.trace import require
from tailrace.controller.protocol.records import Record, Settings
from tailrace.controller.store.pipelines import find_pipelines


class Pipeline:
    def __init__(self, world, name, controller=None):
        random, database = world.random, world.database
        self.name = name
        self.memory_bytes = random.choice([0, 12, 24])
        self.source = Source(random, world.faults_end_at)
        self._world, self._database = world, database
        self.rows, self._files = Rows(), {}
        self.ledger = Ledger(self.store(directly), self.folder(directly), self._files, world.trace)
        self.sink = Sink(self.ledger, world.trace)
        self.conduct = Conduct(world)
        self.runbook = Runbook(world, self)
        settings = Settings(
            self.source.plan(revision=0),
            parallelism=random.randint(1, 3),
            memory_bytes=self.memory_bytes,
            checkpoint_interval=random.choice([0.5, 2, 5]),
            keep_checkpoints=random.randint(1, 3),
            max_restarts=random.choice([2, 20]),
            schedule=random.choice(world.schedules) if world.schedules else None,
        )
        if database and find_pipelines(database, name):
            self.ledger.store.take_over()
            self.ledger.store.delete()
        self.ledger.store.create(name, Record(settings), is_served=True, controller=controller)

    def store(self, perform, owner=""):
        if self._database:
            return SqlStore(self._database, self.name, perform, owner)
        return MemoryStore(self.rows, self.name, perform, owner)

    def folder(self, perform):
        return MemoryFolder(self._files, self.name, perform)

    def perform(self, label, operation, owner=None):
        """For a controller's jobs. The ledger sees each change the moment that it lands."""

        def watched():
            is_intruder = label == "statement" and owner not in (None, self.ledger.owner)
            before = is_intruder and self._read_all()
            result = operation()
            if is_intruder:
                self._world.trace.reached["statement by a former owner"] += 1
                require(self._read_all() == before, "owner", f"{owner} changed {self.name}.")
            if label == "statement":
                self.runbook.database_changed(self.ledger.database_changed())
            elif label == "delete":
                self._world.trace.reached["file deleted"] += 1
                self.ledger.check_files()
            return result

        return self._world.jobs.perform(label, watched)

    def _read_all(self):
        return self.ledger.store.read(), self.ledger.store.ended_runs()
