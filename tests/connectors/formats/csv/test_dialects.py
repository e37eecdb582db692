"""CSV's quote, escape and comment characters."""

import csv
import io

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.connectors.file_reading import file_source, read_all
from support.connectors.formats import Decoding
from tailrace.connectors import OptionError

PAIR = {"n": pa.int64(), "s": pa.string()}
FILMS = {"id": pa.int64(), "title": pa.string(), "year": pa.int64()}
STRAY = """id\ttitle\tyear
1\t"Weekend Special\t1999
2\tPlain\t2001
3\tSingle 12"\t2003
4\tLast\t2004
"""


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "a.csv").write_text(text)
        return tmp_path / "a.csv"

    return write


@pytest.mark.parametrize("columns", [FILMS, dict.fromkeys(FILMS, pa.string()), None])
@pytest.mark.parametrize("delimiter", "\t,")
def test_stray_quotes_never_merge_rows(write, columns, delimiter):
    path = write(STRAY.replace("\t", delimiter))
    run = read_all(file_source(path, columns))
    assert (len(run.rows), run.bad_lines) == (1, [2])
    assert "set 'csv.quote' = ''" in run.bad[0][2]
    for options in ({"csv.quote": ""}, {"csv.disable-quote-character": "true"}):
        titles = [row[1] for row in read_all(file_source(path, columns, options)).rows]
        assert titles == ['"Weekend Special', "Plain", 'Single 12"', "Last"]
    assert len(read_all(file_source(path, columns, {"csv.quote": '"'})).rows) == 2


def test_lines_of_a_field_are_not_rows_unless_their_values_fit_too(write):
    assert read_all(file_source(write('n,s\n1,"Dear X\nwell, no"\n'), PAIR)).rows == [
        (1, "Dear X\nwell, no")
    ]
    assert read_all(file_source(write('s,n\n"Dear X,\nno",1\n'), PAIR)).rows == [(1, "Dear X,\nno")]


@pytest.mark.parametrize("columns", [PAIR, None], ids=["declared", "inferred"])
@pytest.mark.parametrize(
    ("options", "line", "value"),
    [
        ({"csv.quote": "'"}, "1,'a,''b\"'", "a,'b\""),
        ({"csv.quote-character": "|"}, "1,|a,b|", "a,b"),
        ({"csv.escape": "\\"}, r'1,"a\"b,\\"', 'a"b,\\'),
        ({"csv.escape-character": "\\"}, r"1,a\,b C:\temp", r"a,b C:\temp"),
        ({"csv.escape": '"'}, '1,"a""b"', 'a"b'),
        ({"csv.escape": "\\", "csv.quote": ""}, r'1,"a\,b', '"a,b'),
    ],
)
def test_other_quotes_and_escapes(write, options, line, value, columns):
    run = read_all(file_source(write(f"n,s\n{line}\n2,z\n"), columns, options))
    assert (run.rows, run.bad) == ([(1, value), (2, "z")], [])
    assert Decoding(PAIR, options, format="csv").read([line.encode()]).rows == [(1, value)]


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.text("a,'\\\n#", min_size=1, max_size=8), max_size=6), st.integers(3, 30))
def test_escapes_and_comments_survive_any_split_boundary(tmp_path_factory, texts, split_size):
    content = io.StringIO()
    dialect = {"quotechar": "'", "escapechar": "\\", "doublequote": False}
    writer = csv.writer(content, quoting=csv.QUOTE_NONNUMERIC, **dialect)
    for row in [("s", "n"), *((text, n) for n, text in enumerate(texts))]:
        content.write("#x,'open\n")
        writer.writerow(row)
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    path.write_bytes(content.getvalue().encode())
    options = {"csv.quote": "'", "csv.escape": "\\", "csv.comment": "#"}
    run = read_all(file_source(path, PAIR, options, split_size=str(split_size)))
    assert (run.rows, run.bad) == (list(enumerate(texts)), [])


@pytest.mark.parametrize("columns", [PAIR, None], ids=["declared", "inferred"])
@pytest.mark.parametrize("options", [{"csv.comment": "#"}, {"csv.allow-comments": "true"}])
def test_comments(write, options, columns):
    path = write('# a; "b; c\nn,s\n#0,gone\n1,"x\n#kept"\n# end')
    assert read_all(file_source(path, columns, options)).rows == [(1, "x\n#kept")]


@pytest.mark.parametrize("columns", [PAIR, None], ids=["declared", "inferred"])
def test_a_log_may_start_with_directives(write, columns):
    path = write("#Version: 1.0\n#Fields: sc-bytes edge\n392\tAAA1\n150\tBBB2\n")
    run = read_all(file_source(path, columns, {"csv.header": "false"}))
    assert (run.rows, run.bad) == ([(392, "AAA1"), (150, "BBB2")], [])


@pytest.mark.parametrize(
    ("line", "option"),
    [("# later", "csv.comment"), (r'1,"a\"b"', "csv.escape"), ("1,'a,b'", "csv.quote")],
)
def test_a_record_in_another_dialect_names_the_option(write, line, option):
    assert option in read_all(file_source(write(f"n,s\n{line}\n"), PAIR)).bad[0][2]


@pytest.mark.parametrize("options", [{"csv.quote": "ab"}, {"csv.quote": ";", "csv.delimiter": ";"}])
def test_characters_that_cannot_work_are_refused(options):
    with pytest.raises(OptionError, match=r"csv\.quote"):
        file_source("a.csv", PAIR, options)
