"""Reading test files."""

import pytest

from tailrace import UsageError
from tailrace.testing import MismatchError
from tailrace.testing.cases import find_files, read_cases

SCRIPT = """CREATE TABLE t (code TEXT, n INT NOT NULL, x DECIMAL(6, 2), ts TIMESTAMP)
WITH (connector = 'filesystem', path = 'in', format = 'json');
CREATE TABLE out WITH (connector = 'blackhole');
INSERT INTO out SELECT * FROM t"""
STEPS = "tests:\n- name: one\n  steps:\n"
EXPECT = "  - expect: {out: []}\n"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "job.sql").write_text(SCRIPT)

    def run(text, encoding="utf-8"):
        (tmp_path / "job.test.yaml").write_text(text, encoding)
        for case in read_cases(tmp_path / "job.test.yaml"):
            case.run()

    return run


def steps(*lines):
    return STEPS + "".join(f"  - {line}\n" for line in lines) + EXPECT


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        (steps("give: {tt: []}"), ":4:12", "no source table 'tt'. Did you mean 't'?"),
        (steps("expect: {t: []}"), ":4:14", "The script writes no sink table 't'"),
        (steps("give: {t: [{cod: a}]}"), ":4:17", "no column 'cod'. Did you mean 'code'?"),
        (steps("give: {t: [{n: 1.5}]}"), ":4:20", 'Column "n"'),
        (steps("expect: {out: [{x: 1.234}]}"), ":4:24", 'Column "x"'),
        (steps("give: {t: [{ts: 01/02/2026}]}"), ":4:21", "as in 2026-01-31 09:30:00"),
        (steps("give: {t: [{ts: 0000-01-01}]}"), ":4:21", "does not fit TIMESTAMP"),
        (steps("give: {t: [{n: [1]}]}"), ":4:20", "is INTEGER, but this is a list"),
        (steps("give: {t: [{n: 1, n: 2}]}"), ":4:23", "appears twice"),
        (steps("give: {t: {n: 1}}"), ":4:15", "must be a list"),
        (steps("expect: {out: }"), ":4:14", "or [] for none"),
        (steps("expect: {}"), ":4:13", "must be a mapping"),
        (steps("delete: {t: [{n: 1}]}"), ":4:14", "append-only"),
        (steps("watermark: {t: 2026-01-01}"), ":4:17", "no watermark to move"),
        (steps("crahs"), ":4:5", "no step 'crahs'. Did you mean 'crash'?"),
        (steps("crash: false"), ":4:5", "takes nothing"),
        (steps("rescale: many"), ":4:14", "a whole number"),
        (steps("give:\n    t: []"), ":5:5", "indent what it takes"),
        (steps("expect_rejects: [{reason: lat}]"), ":4:31", "Did you mean 'late'?"),
        (STEPS + "  - crash\n", ":2:9", "expects nothing"),
        (STEPS + EXPECT + "  stepz: []\n", ":5:3", "no key 'stepz'"),
        ("script: no.sql\n" + STEPS + EXPECT, ":3:9", "Cannot read"),
        ("tests: []", ":1:8", "one or more"),
        ("# To do", "", "no tests"),
        ("tests:\n\t- name: a", ":2:1", "spaces, not tabs"),
        ("script:\xa0a.sql\ntests: []", ":2:6", "Line 1 has a no-break space"),
        ("tests: &a [*a]", ":1:8", "hold themselves"),
        ("[" * 100, "", "nested more than"),
    ],
    ids=lambda value: "" if "\n" in value or len(value) > 50 else value,
)
def test_a_mistake_is_named_with_its_place(run, tmp_path, text, place, message):
    with pytest.raises(UsageError) as raised:
        run(text)
    assert str(raised.value).startswith(f"{tmp_path}/job.test.yaml{place}: ")
    assert message in str(raised.value)


@pytest.mark.soak
def test_aliases_cannot_stand_for_endless_values(run):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)]
    with pytest.raises(UsageError, match="over 500,000 values"):
        run("\n".join(["a0: &a0 x", *levels]))


def test_values_are_read_by_their_column_and_not_by_yaml(run):
    text = STEPS + (
        "  - give: {t: [&a {code: NO, n: 010}, {<<: *a, code: 010}, {code: 1.10, n: 1}]}\n"
        "  - expect: {out: [{code: 'NO', n: 10}, {code: '010', n: 10}, {code: '1.10', x: ~}]}\n"
    )
    run(text.replace("\n", "\r\n"), "utf-16")
    with pytest.raises(MismatchError, match=r'expected "1.1", found "1.10"'):
        run(text.replace("'1.10'", "'1.1'"))


def test_a_failure_passes_only_if_it_is_the_expected_one(run):
    failing = STEPS + "  - give: {t: [{code: a}]}\n"
    run(failing + "  fails_with: NOT NULL")
    with pytest.raises(MismatchError, match=r"(?s)4:5: The pipeline failed.*have said: job"):
        run(failing + "  fails_with: job")
    with pytest.raises(MismatchError, match="did not fail"):
        run(STEPS + EXPECT + "  fails_with: NOT NULL")


def test_files_are_found_once_and_not_in_hidden_folders(tmp_path):
    for name in ("a/x.test.yaml", "a/x.sql", "b.test.yml", ".venv/c.test.yaml", "other.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_files([tmp_path, tmp_path / "a/x.sql"])
    assert found == [tmp_path / "b.test.yml", tmp_path / "a/x.test.yaml"]
