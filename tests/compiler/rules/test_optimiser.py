"""The shapes of optimised plans. tests/sql/cases/optimiser.sql checks their results."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.harnesses.sql_cases import compile_script
from tailrace.compiler import explain
from tailrace.controller.edits.effects import assess
from tailrace.controller.protocol.stored_plans import to_plan_anew
from tailrace.dataflow.plan.queries import chains_of

SIZES = {"facts": 5000, "users": 100, "zones": 5}
TABLES = "".join(
    f"CREATE TABLE {name} ({name[0]}k BIGINT, {name[0]}v BIGINT, {name[0]}s TEXT) "
    f"WITH (connector = 'filesystem', path = '{name}.parquet');"
    for name in SIZES
)
SNOWFLAKE = "SELECT fs, zs FROM facts, users, zones WHERE fv = uk AND uv = zk"
TOTALS = "(SELECT fv, count(*) AS n FROM facts GROUP BY fv)"


def write_tables(folder, sizes):
    for name, count in sizes.items():
        columns = [range(count), [n % max(count // 50, 5) for n in range(count)], ["x"] * count]
        names = [name[0] + each for each in "kvs"]
        pq.write_table(pa.table([*map(list, columns)], names), folder / f"{name}.parquet")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_tables(made := tmp_path_factory.mktemp("tables"), SIZES)
    return made


def shape(plan):
    """The last sink's tables, filters, joins and aggregates, as one expression."""
    nodes = {node.id: node for node in plan.nodes}

    def of(node):
        inputs = [of(nodes[edge.node]) for edge in node.inputs]
        if node.HasField("join"):
            kind = node.join.Kind.Name(node.join.kind).lower() if node.join.nulls_match else "cross"
            return f"{kind}({', '.join(inputs)})"
        rows = node.source.table.name or " + ".join(inputs)
        if node.HasField("state"):
            return f"{node.WhichOneof('operator').split('_')[0]}({rows})"
        return rows + "?" * bool(node.project.predicate and not rows.endswith("?"))

    return of(plan.nodes[-1])


def into(name, query):
    return f"CREATE TABLE {name} WITH (connector = 'blackhole'); INSERT INTO {name} {query};"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        # factor_or
        (
            "FROM facts, users WHERE (fv = uk AND fs = 'a' AND uv = 1) OR (uk = fv AND uv = 2)",
            "inner(facts, users?)",
        ),
        (
            "FROM facts LEFT JOIN users ON (fv = uk AND fk = 1 AND uv = 1) "
            "OR (fv = uk AND fk = 2 AND uv = 2)",
            "left(facts, users?)",
        ),
        ("FROM facts, users WHERE fv = uk OR fk = uk", "cross(facts, users)"),
        # reorder_joins
        (f"{SNOWFLAKE} AND zs = 'x'", "inner(facts, inner(users, zones?))"),
        (
            "FROM facts, zones, users WHERE fv + 1 = uk AND uv = zk",
            "inner(facts, inner(zones, users))",
        ),
        ("FROM users, zones, facts WHERE fv = uk AND uv = zk", "inner(inner(users, zones), facts)"),
        (
            "FROM facts LEFT JOIN users ON fv = uk JOIN zones ON uv = zk",
            "inner(left(facts, users), zones)",
        ),
        # push_filters
        (f"FROM {TOTALS} WHERE fv = 1", "group(facts?)"),
        (f"FROM {TOTALS} WHERE n = 1", "group(facts)?"),
        (f"FROM {TOTALS} WHERE 6 / fv = 1", "group(facts?)?"),
        (f"FROM {TOTALS} WHERE fv < random()", "remember(group(facts))?"),
        (
            f"FROM (FROM {TOTALS} UNION ALL SELECT uv, max(uk) FROM users GROUP BY 1) WHERE fv = 1",
            "group(facts?) + group(users?)",
        ),
        ("FROM (FROM facts, users) WHERE fv = uk AND us = 'x'", "inner(facts, users?)"),
        ("FROM (FROM facts LEFT JOIN users ON fv = uk) WHERE uv = 1", "left(facts, users?)?"),
        ("FROM (FROM facts LEFT JOIN users ON fv = uk) WHERE uv IS NULL", "left(facts, users)?"),
        (
            f"WITH c AS {TOTALS} FROM (FROM c WHERE fv = 1) UNION ALL FROM c",
            "group(facts)? + group(facts)",
        ),
        ("FROM users WHERE uk = (SELECT max(fv) FROM facts)", "inner(users, group(facts))"),
        # infer_filters
        ("FROM facts JOIN users ON fv = uk WHERE uk < 3", "inner(facts?, users?)"),
        ("FROM facts LEFT JOIN users ON fv = uk AND uk < 3", "left(facts, users?)"),
        # push_semi_joins
        (
            "FROM facts JOIN users ON fv = uk WHERE uv IN (SELECT zk FROM zones)",
            "inner(facts, semi(users, group(zones)))",
        ),
        (
            "FROM facts JOIN users ON fv = uk WHERE us = 'x' AND fk IN (SELECT zk FROM zones)",
            "semi(inner(facts, users?), group(zones))",
        ),
        # push_aggregates
        (
            "SELECT us, sum(fk) FROM facts JOIN users ON fv = uk GROUP BY us",
            "group(inner(group(facts), users))",
        ),
        (
            "SELECT us, fk, count(*) FROM facts JOIN users ON fv = uk GROUP BY us, fk",
            "group(inner(facts, users))",
        ),
        (
            "SELECT us, sum(fs::INT) FROM facts JOIN users ON fv = uk GROUP BY us",
            "group(inner(facts, users))",
        ),
        # share_join_sides
        ("FROM users a JOIN users b ON a.uv = b.uv AND a.uk < b.uk", "inner(users)"),
        ("FROM users a JOIN users b USING (uv) WHERE a.uk > 1 AND b.uk > 1", "inner(users?)"),
        ("FROM users a JOIN users b USING (uv) WHERE a.uk > 1", "inner(users?, users)"),
        ("FROM users a JOIN users b ON a.uv = b.uk", "inner(users, users)"),
        # unnest_subqueries
        (
            "SELECT (SELECT avg(fk) FROM facts WHERE fv = uk) FROM users",
            "left(users, group(facts))",
        ),
        ("FROM users WHERE EXISTS (FROM facts WHERE fv = uk)", "semi(users, group(facts))"),
        (
            "FROM users WHERE NOT EXISTS (FROM facts WHERE fv = uk AND fk > uv)",
            "anti(users, facts)",
        ),
    ],
)
def test_shape(folder, query, expected):
    assert shape(compile_script(TABLES + query, folder)) == expected


@pytest.mark.slow
def test_a_long_comma_join_gets_a_key_for_every_join(folder):
    tables = ", ".join(f"users u{n * 7 % 30}" for n in range(30))
    links = " AND ".join(f"u{n}.uv + 1 = u{n + 1}.uk" for n in range(29))
    plan = compile_script(f"{TABLES} SELECT u0.us FROM {tables} WHERE {links}", folder)
    assert (shape(plan).count("inner"), shape(plan).count("cross")) == (29, 0)


def test_equal_joins_are_one(folder):
    pairs = "FROM facts JOIN users ON fv = uk"
    plan = compile_script(f"{TABLES} SELECT fk {pairs} UNION ALL SELECT uv {pairs}", folder)
    assert sum(node.HasField("join") for node in plan.nodes) == 1


@pytest.mark.parametrize(
    ("setting", "query", "expected"),
    [
        ("", "SELECT fv, count(*) FROM facts GROUP BY fv HAVING fv = 1", "group(facts)?"),
        ("SET optimiser = 'off';", f"FROM {TOTALS} WHERE fv = 1", "group(facts)?"),
        ("SET state_ttl = '1d';", f"FROM {TOTALS} WHERE fv = 1", "group(facts)?"),
        ("SET state_ttl = '1d';", SNOWFLAKE, "inner(inner(facts, users), zones)"),
        (
            "SET state_ttl = '1d';",
            "FROM facts, zones, users WHERE fv = uk AND uv = zk",
            "inner(facts, inner(zones, users))",
        ),
        (
            "CREATE TABLE posted (k INT) WITH (connector = 'http', port = '9');",
            "FROM (SELECT k, count(*) FROM posted GROUP BY k) WHERE k = 1",
            "group(posted)?",
        ),
    ],
)
def test_what_a_pipeline_keeps_as_written(folder, setting, query, expected):
    assert shape(compile_script(setting + TABLES + into("out", query), folder)) == expected


def test_an_edit_keeps_the_order_of_joins_although_the_tables_have_grown(tmp_path):
    write_tables(tmp_path, SIZES)
    first = compile_script(TABLES + into("out", SNOWFLAKE), tmp_path)
    write_tables(tmp_path, {"facts": 5, "zones": 5000})
    edited = TABLES + into("out", SNOWFLAKE.replace("fs,", "upper(fs) AS fs,"))
    assert not assess(first, compile_script(edited, tmp_path, first)).losses
    assert shape(compile_script(edited, tmp_path, to_plan_anew(first))) != shape(first)


def test_an_edit_reorders_no_part_of_a_tree_that_kept_its_order(folder):
    """The first three tables have a better order, but the last join's cost dwarfs the gain."""
    query = (
        "SELECT fs FROM (FROM (FROM facts JOIN users ON fv = uk) WHERE fs <> us) "
        "JOIN zones ON uv = zk AND zs = 'x' JOIN (SELECT zv AS w FROM zones) ON fk < w "
        "JOIN (SELECT fk AS x FROM facts) ON x < w JOIN (SELECT fk AS y FROM facts) ON y < w"
    )
    first = compile_script(script := TABLES + into("out", query), folder)
    assert "inner(inner(facts, users), zones?)" in shape(first)
    second = compile_script(script, folder, first)
    assert first == second == compile_script(script, folder, second)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (into("out", "FROM totals"), into("out", "FROM totals WHERE fv = 1")),
        (
            into("other", "FROM totals") + into("out", "FROM totals WHERE fv = 1"),
            into("out", "FROM totals WHERE fv = 2"),
        ),
    ],
    ids=["a new filter", "a view that is no longer shared"],
)
def test_an_edit_moves_nothing_into_state_that_it_can_keep(folder, before, after):
    tables = f"{TABLES} CREATE VIEW totals AS {TOTALS};"
    first = compile_script(tables + before, folder)
    second = compile_script(tables + after, folder, first)
    assert shape(second) == shape(compile_script(tables + after, folder, second)) == "group(facts)?"
    assert not assess(first, second).losses


@pytest.mark.parametrize("settings", [("", "SET state_ttl = '1d';"), ("SET state_ttl = '1d';", "")])
def test_a_ttl_comes_or_goes_with_no_loss(folder, settings):
    before, after = (setting + TABLES + into("out", SNOWFLAKE) for setting in settings)
    first = compile_script(before, folder)
    assert not assess(first, compile_script(after, folder, first)).losses


def test_state_from_before_the_optimiser_stays_as_written_until_a_rebuild(folder):
    script = TABLES + into("out", SNOWFLAKE)
    released = compile_script(f"SET optimiser = 'off'; {script}", folder)
    released.ClearField("choices")
    upgraded = compile_script(script, folder, released)
    assert upgraded.nodes == compile_script(script, folder, upgraded).nodes == released.nodes
    assert "awaits a rebuild" in explain(upgraded)
    assert compile_script(script, folder, to_plan_anew(upgraded)).nodes != released.nodes


@pytest.mark.parametrize(
    ("query", "is_chained"),
    [
        ("SELECT uk, median(fk) FROM facts JOIN users ON fv = uk GROUP BY uk", True),
        ("SELECT uk, median(fk) FROM facts LEFT JOIN users ON fv = uk GROUP BY uk", False),
        ("SELECT uk + 1, median(fk) FROM facts JOIN users ON fv = uk GROUP BY 1", False),
        (f"SELECT fv, max(n) FROM {TOTALS} GROUP BY fv", True),
        (f"SELECT n, max(fv) FROM {TOTALS} GROUP BY n", False),
    ],
)
def test_rows_that_are_placed_by_the_key_are_not_shuffled(folder, query, is_chained):
    plan = compile_script(TABLES + into("out", query), folder)
    last = list(chains_of(plan).values())[-1]
    assert sum(node.HasField("state") for node in last) == 1 + is_chained
    assert ("no shuffle" in explain(plan)) == is_chained


@pytest.mark.parametrize(
    ("query", "lines"),
    [
        (
            "FROM facts JOIN users ON fv = uk AND fs < us || '\"c0\"'",
            ["key: left.fv = right.uk", "condition: left.fs < right.us || '\"c0\"'"],
        ),
        ("FROM facts JOIN users ON fv < uk", ["no key: one subtask compares each row with every"]),
    ],
)
def test_explain_shows_what_a_join_matches(folder, query, lines):
    text = explain(compile_script(TABLES + query, folder))
    assert [line for line in lines if line not in text] == []
