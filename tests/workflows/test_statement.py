import pytest

from tailrace.compiler import CompileError, compile_sql, explain
from tailrace.controller.edits.effects import assess

EVENTS = """CREATE TABLE events (type TEXT, n BIGINT)
WITH (connector = 'filesystem', path = 'in', format = 'json');
CREATE VIEW untyped AS SELECT n FROM events;
CREATE VIEW numbered AS SELECT n AS type FROM events;
CREATE VIEW counted AS SELECT type, count(*) AS n FROM events GROUP BY type;
"""


def compiled(text):
    return compile_sql(EVENTS + text, filename="job.sql", base_folder="/", variables={})


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("w ON events STAGES (a AFTER ^b, b AFTER c, c AFTER a)", "a AFTER b AFTER c AFTER a"),
        ("w ON events STAGES (a AFTER ^a)", "cycle: a AFTER a"),
        ("w ON events STAGES (account, b AFTER (account, ^acount))", "Did you mean 'account'"),
        ("w ON events STAGES (a, ^A)", "appears twice"),
        ("w ON events STAGES (^)", "needs a stage"),
        ('w ON events STAGES (^"a/b")', "cannot name a stage"),
        ("w ON events TRIGGERS ('a', ^'a..b') STAGES (a)", "empty segment"),
        ("w ON events TRIGGERS (^'a.') STAGES (a)", "empty segment"),
        ("w ON events TRIGGERS (^'a.>.b') STAGES (a)", "before its last"),
        ("w ON events TRIGGERS (^'user*') STAGES (a)", "whole segment"),
        ("w ON events TRIGGERS ('', ^'a, b') STAGES (a)", "white space"),
        ("w ON events TRIGGERS (^created) STAGES (a)", "single quotes"),
        ("w ON ^untyped STAGES (a)", "no column 'type'"),
        ("w ON ^numbered STAGES (a)", "BIGINT, not TEXT"),
        ("w ON ^counted STAGES (a)", "append-only"),
        ("w ON ^evnts STAGES (a)", "Did you mean 'events'"),
        ("^events ON events STAGES (a)", "already defined"),
        ("w ON events STAGES (a) WITH (^max_paralel = 3)", "Did you mean 'max_parallel'"),
        ("w ON events STAGES (a) WITH (^max_parallel = 0)", "max_parallel"),
        ("w ON events STAGES (a) WITH (^lease_timeout = '1ms')", "lease_timeout"),
        ("w ON events STAGES (a); INSERT INTO ^w SELECT 1", "is a workflow"),
        (
            "w ON events STAGES (a); CREATE TABLE t WITH (connector = ^'_workflow')",
            "cannot be a workflow",
        ),
    ],
)
def test_a_mistake_is_refused_at_its_place(marked, message):
    text = f"CREATE WORKFLOW {marked}"
    with pytest.raises(CompileError, match=message) as caught:
        compiled(text.replace("^", ""))
    assert (caught.value.line, caught.value.column) == (6, text.index("^") + 1)


def test_only_what_a_workflow_makes_may_go_back_to_its_source():
    script = """
        CREATE TABLE again WITH (connector = 'filesystem', path = 'in', format = 'json');
        CREATE WORKFLOW w ON events TRIGGERS ('new') STAGES (a, b AFTER a);
        INSERT INTO again SELECT 'done' AS type FROM {};
    """
    assert "workflow: a, b after a" in explain(compiled(script.format("w")))
    with pytest.raises(CompileError, match="also reads it"):
        compiled(script.format("events"))


@pytest.mark.parametrize(
    ("edited", "losses"),
    [
        ("CREATE WORKFLOW W ON events TRIGGERS ('x') STAGES (c, B AFTER c, a AFTER b)", []),
        ("CREATE WORKFLOW w ON events STAGES (a, c AFTER a)", ["outputs of stage b"]),
        ("CREATE WORKFLOW v ON events STAGES (a, b AFTER a)", ["instances of workflow w"]),
    ],
)
def test_only_a_removal_loses_anything(edited, losses):
    before = compiled("CREATE WORKFLOW w ON events STAGES (a, b AFTER a)")
    found = [loss for loss in assess(before, compiled(edited)).losses if "positions" not in loss]
    assert len(found) == len(losses) and all(map(str.__contains__, found, losses))
