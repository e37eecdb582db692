"""What a backfill's seed stands for: random queries that are edited into one another.

The planner, the switch and the operators are the product's. The protocol is left to the simulator.
"""

import random
import uuid
from collections import Counter
from functools import partial

from sql.comparison import Difference, compare, rows_of
from sql.random_joins import query_for
from sql.random_tables import KEYED, TIMED, UNKEYED, UNTIMED, RandomTables
from sql.trial import batch_answer
from support.engine import Engine
from support.harnesses.sql_cases import compile_script
from tailrace.controller.edits.effects import Rebuild, assess
from tailrace.controller.edits.migration import migrate_state
from tailrace.controller.edits.plan_graph import PlanGraph
from tailrace.controller.edits.switching import switched
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.plan.queries import plan_of_state, sink_id
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import Manifest, Snapshot, TableCounts

_PARALLELISMS = (1, 2, 3)


class Job(Engine):
    """An engine that knows its positions, and restarts as the controller does."""

    def __init__(self, plan, folder, inputs, pick, first_attempt=1):
        self.wanted, self.manifest = plan, Manifest(plan=plan)
        self.positions = {}
        """At the last checkpoint."""
        self.held = {}
        """The rows of each sink."""
        self._inputs, self._pick = inputs, pick
        super().__init__(plan, folder, pick.choice(_PARALLELISMS), first_attempt)

    def restart(self, parallelism=None):
        self.plan = self._lasting = self.wanted
        if plan_of_state(self.manifest) != self.wanted:
            migration = migrate_state(self.manifest, self.wanted)
            self.plan, self._lasting = migration.deployed, migration.lasting
            self._states = migration.states
        self._sources = {n.source.table.name: n for n in self.plan.nodes if n.HasField("source")}
        marks = self._saved_watermarks
        self._saved_watermarks = {name: marks[name] for name in marks.keys() & self._sources}
        self._fed = {name: self.positions.get(name, 0) for name in self.tables}
        super().restart(parallelism or self._pick.choice(_PARALLELISMS))

    def read_up_to(self, ends):
        """In random steps, with checkpoints, crashes and rescales. It ends at a checkpoint."""
        pick, crashes = self._pick, 0
        while left := {name: ends[name] - n for name, n in self._fed.items() if n < ends[name]}:
            name = pick.choice(list(left))
            count = min(left[name], pick.choice([2, 6, 12]))
            self.feed(name, self._inputs[name].events.slice(self._fed[name], count))
            self._fed[name] += count
            if (draw := pick.random()) < 0.2:
                self.checkpoint()
            if 0.1 < draw < 0.3 and crashes < 1:
                crashes += 1
                self.restart()
        self.checkpoint()

    def checkpoint(self):
        super().checkpoint()
        self.positions = dict(self._fed)
        counts = [TableCounts(table=name, read=n) for name, n in self._fed.items()]
        counts += [TableCounts(table=name, read=1) for name in self._sources.keys() - self._fed]
        self.manifest = Manifest(
            plan=self._lasting, snapshot=Snapshot(states=self._states, counts=counts)
        )
        if self.rejects:
            raise Difference(f"A row was rejected: {self.rejects[0]}")
        sinks = [node for node in self.plan.nodes if node.HasField("sink")]
        for node in sorted(sinks, key=lambda each: not each.sink.is_retired):
            rows = self.held.setdefault(node.sink.table.name, Counter())
            batches = self.committed.pop(sink_id(node.sink), [])
            for row in (row for each in batches for row in _by_name(each)):
                values, weight = (row[:-1], row[-1]) if node.updating else (row, 1)
                rows[values] += weight
                if rows[values] < 0:
                    raise Difference(f"{values} was retracted, but the sink does not hold it.")

    def switch_to(self, plan, backfill, backfill_id):
        if backfill:
            self.manifest = switched(self.manifest, backfill.manifest, backfill_id)
            self.positions |= backfill.positions
            self._saved_watermarks = self._saved_watermarks | backfill._saved_watermarks
        self.wanted = plan
        self.restart()


class Seed:
    """A pipeline with a sink whose query changes, and at times one whose query stays."""

    def __init__(self, seed):
        self._pick = pick = random.Random(seed)
        self._tables, self._new_query = RandomTables(pick), partial(query_for, seed, pick)
        names = (*TIMED, UNTIMED, KEYED, UNKEYED)
        self._inputs = {name: self._tables.input(name, pauses_halfway=False) for name in names}
        self._queries = {"out": self._new_query()}
        if pick.random() < 0.3:
            self._queries["kept"] = self._new_query()
        self.scripts = []
        self.kinds = Counter()
        """How each edit was made."""

    def run(self, folder):
        pick, edits = self._pick, self._pick.choice([1, 1, 2])
        pipeline = Job(self._compile(), folder, self._inputs, pick)
        for number in range(1, edits + 1):
            pipeline.read_up_to(self._ends((number - pick.random() / 2) / (edits + 0.5), pipeline))
            self._edit(pipeline, folder, number)
            if pick.random() < 0.3:  # Before the corrections are committed.
                pipeline.flush()
                pipeline.restart()
        pipeline.read_up_to(self._ends(1, pipeline))
        pipeline.end()
        tables = {name: each.rows_after(len(each)) for name, each in self._inputs.items()}
        for sink, query in self._queries.items():
            compare(+pipeline.held[sink], Counter(_by_name(batch_answer(query.batch_sql, tables))))

    def _edit(self, pipeline, folder, number):
        rebuild, sink = Rebuild.EVERYTHING, next(name for name in self._queries if name != "kept")
        if self._pick.random() < 0.85:
            rebuild, self._queries[sink] = Rebuild.WHAT_IT_NEEDS, self._new_query()
        earlier = None if rebuild is Rebuild.EVERYTHING else pipeline.wanted
        edit = assess(pipeline.manifest, self._compile(earlier), rebuild=rebuild)
        if rebuild is Rebuild.EVERYTHING:
            self.kinds["rebuild"] += 1
        elif _only_retracts(pipeline.wanted, sink):
            self.kinds["same sink"] += 1
        else:  # Rows that were written as final stay, so a user writes elsewhere.
            self._queries[f"{sink}_{number}"] = self._queries.pop(sink)
            edit = assess(pipeline.manifest, self._compile(earlier), rebuild=rebuild)
            self.kinds["new sink"] += 1
        if edit.losses:
            raise Difference(f"The edit was refused: {edit.losses}")
        backfill = None
        if edit.backfill:
            backfill = Job(edit.backfill, folder, self._inputs, self._pick, 1000 * number)
            backfill.read_up_to(self._ends(self._pick.random(), backfill) | pipeline.positions)
        pipeline.switch_to(edit.plan, backfill, f"{number:08x}")

    def _ends(self, share, job):
        ends = {name: int(len(each) * share) for name, each in self._inputs.items()}
        return {name: max(end, job.positions.get(name, 0)) for name, end in ends.items()}

    def _compile(self, earlier=None):
        names = sorted({name for query in self._queries.values() for name in query.tables})
        script = "".join(map(self._tables.declaration, names))
        for sink, query in self._queries.items():
            options = f"connector = 'filesystem', path = '{sink}', format = 'debezium_json'"
            script += f"CREATE TABLE {sink} WITH ({options}, history = 'true');\n"
            script += f"INSERT INTO {sink} {query.sql};\n"
        self.scripts.append(script)
        return compile_script(script, "/data", earlier)


def _by_name(rows):
    """A sink knows its columns by name, so an edit that only reorders them changes no row."""
    return rows_of(rows.select(sorted(rows.schema.names, key=lambda n: (n == WEIGHT.name, n))))


def _only_retracts(plan, name):
    graph = PlanGraph(plan)
    sink = next(node for node in graph.sinks if node.sink.table.name == name)
    return all(route.retracts for route in graph.routes(sink, 0))


def run_seed(number):
    """Returns how many edits of each kind it made."""
    seed, folder = Seed(number), Folder(f"memory://{uuid.uuid4().hex}")
    try:
        seed.run(folder.url)
    except Exception as error:
        error.add_note(f"Seed {number}:\n" + "\n".join(seed.scripts))
        raise
    finally:
        folder.delete_all()
    return seed.kinds
