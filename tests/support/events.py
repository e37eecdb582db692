"""A small event table, and queries over it with DuckDB's batch answers."""

import json
import random
from datetime import datetime, timedelta

import duckdb

from support.workspace import as_multiset

START = datetime(2024, 1, 1)


def at(second):
    return (START + timedelta(seconds=second)).isoformat()


def events(*spelled):
    """`events("a@5")` is a row with key a at second 5."""
    pairs = (each.split("@") for each in spelled)
    return [{"k": key, "ts": at(int(second)), "v": 1} for key, second in pairs]


def source(options="", delay=0, path="in"):
    watermark = "" if delay is None else f", WATERMARK FOR ts AS ts - INTERVAL '{delay}' SECOND"
    more = options and f", {options}"
    return f"""
        CREATE TABLE events (k TEXT, ts TIMESTAMP, v BIGINT{watermark})
        WITH (connector = 'filesystem', path = '{path}', format = 'json'{more});
    """


def sink(name="out"):
    return f"CREATE TABLE {name} WITH (connector = 'filesystem', path = '{name}', format = 'json');"


def windowed(select="count(*) AS n", keys=""):
    """Per 10-second window, whose start is given as `second`."""
    keys = keys and f"{keys},"
    return f"""
        INSERT INTO out
        SELECT {keys} date_diff('second', TIMESTAMP '{START}', window_start) AS second, {select}
        FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND))
        GROUP BY {keys} window_start, window_end;
    """


def count_job(options="", **table):
    return source(options, **table) + sink() + windowed()


def copy_job(options="", **table):
    return source(options, **table) + sink() + "INSERT INTO out SELECT v FROM events;"


def counted(workspace):
    return sorted(tuple(row.values()) for row in workspace.output())


def copied(workspace):
    return sorted(row["v"] for row in workspace.output())


class MixedJob:
    """A copy, a hopping aggregate with DISTINCT, late rows and bad rows, all in one pipeline."""

    def __init__(self, workspace, seed, row_count, rate):
        self._workspace = workspace
        self._rejected = []
        generator = random.Random(seed)
        good = []
        for file in range(3):
            lines = []
            for index in range(row_count // 3):
                key = generator.choice([None, "hot", "hot", f"key{generator.randrange(300)}"])
                second = index // 20 + generator.randrange(5)
                good.append({"k": key, "ts": at(second), "v": generator.randrange(-50, 50)})
                lines.append(json.dumps(good[-1]))
                if index % 400 == 399:
                    lines.append(f'{{"k": "broken {file} {index}')
                    self._rejected.append(("bad_data", lines[-1]))
            # Last in its file, so that it is late however the file is split.
            good.append({"k": "late", "ts": at(-1000), "v": file})
            lines.append(json.dumps(good[-1]))
            self._rejected.append(("late", lines[-1]))
            workspace.write(f"in/{file}.json", "\n".join(lines) + "\n")
        workspace.write_rows("good.json", good)
        workspace.write(
            "job.sql",
            source(f"bad_data = 'reject', rate_limit = '{rate}'", delay=5)
            + sink("copies")
            + sink("out")
            + f"""
            INSERT INTO copies SELECT k, ts, v FROM events WHERE v % 3 <> 0;
            INSERT INTO out SELECT k, window_start, {self._AGGREGATES}
            FROM TABLE(HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '10 sec', INTERVAL '30 sec'))
            GROUP BY k, window_start, window_end;
            """,
        )

    _AGGREGATES = """
        count(*) AS n, sum(v) AS total, min(v) AS least, max(v) FILTER (WHERE v < 0) AS most,
        count(DISTINCT v) AS kinds
    """

    def check_nothing_is_wrong_or_doubled(self):
        for folder, expected in self._expected().items():
            assert not as_multiset(self._workspace.output(folder)) - expected

    def check_complete(self):
        for folder, expected in self._expected().items():
            assert as_multiset(self._workspace.output(folder)) == expected
            assert all(
                file.name.startswith("part-") for file in (self._workspace / folder).iterdir()
            )
        rejects = [(reject["reason"], reject["row"]) for reject in self._workspace.rejects()]
        assert sorted(rejects) == sorted(self._rejected)

    def _expected(self):
        table = f"""read_json(
            '{self._workspace / "good.json"}', columns = {{k: 'TEXT', ts: 'TIMESTAMP', v: 'BIGINT'}}
        )"""
        queries = {
            "copies": f"SELECT k, strftime(ts, '%xT%X') AS ts, v FROM {table} WHERE v % 3 <> 0",
            "out": f"""
                SELECT k, strftime(time_bucket(INTERVAL 10 SECOND, ts) - to_seconds(back), '%xT%X')
                       AS window_start, {self._AGGREGATES}
                FROM {table}, range(0, 30, 10) AS steps(back) WHERE k IS DISTINCT FROM 'late'
                GROUP BY ALL
            """,
        }
        answers = {folder: duckdb.sql(query) for folder, query in queries.items()}
        return {
            folder: as_multiset(
                dict(zip(answer.columns, row, strict=True)) for row in answer.fetchall()
            )
            for folder, answer in answers.items()
        }
