"""All of one pipeline that outlives controllers and workers."""

from simulation.backfill_checker import BackfillChecker
from simulation.data_checker import DataChecker
from simulation.lifecycle_checker import LifecycleChecker
from simulation.metadata import FaultyDatabase, directly
from simulation.schedule_checker import ScheduleChecker
from simulation.sink import Sink
from simulation.source import Source
from simulation.storage import MemoryFolder
from simulation.trace import require
from tailrace.controller.protocol.records import Record, Settings
from tailrace.controller.store.memory import MemoryStore, Rows
from tailrace.controller.store.pipelines import PipelineStore, find_pipelines


class Pipeline:
    """One pipeline's source, sink, rows and files, with their checkers."""

    def __init__(self, world, name, controller=None):
        random, database = world.random, world.database
        self.name = name
        self.memory_bytes = random.choice([0, 12, 24])
        self.source = Source(random, world.faults_end_at)
        self._world, self._database = world, database
        self.rows, self.files = Rows(), {}
        self.data = DataChecker(
            self.store(directly), self.folder(directly), self.files, world.trace
        )
        self.sink = Sink(self.data, world.trace)
        self.lifecycle = LifecycleChecker(world)
        self.schedule_checker = ScheduleChecker(world, self)
        self.backfill_checker = BackfillChecker(world, self)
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
            self.data.store.take_over()
            self.data.store.delete()
        self.data.store.create(name, Record(settings), is_served=True, controller=controller)

    def store(self, perform, owner=""):
        if self._database:
            return PipelineStore(FaultyDatabase(self._database, perform), self.name, owner)
        return MemoryStore(self.rows, self.name, perform, owner)

    def folder(self, perform):
        return MemoryFolder(self.files, self.name, perform)

    def perform(self, label, operation, owner=None):
        """For a controller's jobs. The data checker sees each change the moment that it lands."""

        def watched():
            is_intruder = label == "statement" and owner not in (None, self.data.owner)
            before = is_intruder and self._read_all()
            result = operation()
            if is_intruder:
                self._world.trace.reached["statement by a former owner"] += 1
                require(self._read_all() == before, "owner", f"{owner} changed {self.name}.")
            if label == "statement":
                stored = self.data.database_changed()
                self.schedule_checker.database_changed(stored)
                self.backfill_checker.database_changed(stored)
            elif label == "delete":
                self._world.trace.reached["file deleted"] += 1
                self.data.check_files()
                self.backfill_checker.check_files()
            return result

        return self._world.jobs.perform(label, watched)

    def _read_all(self):
        return self.data.store.read(), self.data.store.ended_runs()
