"""JSON that is not one plain row on each line or in each message."""

import json
from decimal import Decimal

import pyarrow as pa
import pytest

import tailrace
from support.connectors.file_reading import Run, file_source, read_all
from support.connectors.formats import Decoding
from tailrace.connectors import OptionError, TailraceError

V = {"v": pa.int64()}
ROW = {"id": pa.int64(), "name": pa.string()}
WRAPPED = {"schema": {"type": "struct", "fields": []}, "payload": {"id": 1, "name": "a"}}
EVENT = {"before": None, "after": {"id": 1, "name": "a"}, "source": {}, "op": "c", "ts_ms": 5}


@pytest.fixture
def write(tmp_path):
    def write(text, name="a.json"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize("columns", [V, None], ids=["declared", "inferred"])
@pytest.mark.parametrize(
    "text",
    [
        '[{"v":1},{"v":2}]\n[]\n[{"v":3}]\n',
        '[{"v":1},{"v":2}][{"v":3}]',
        '[\n {"v":1},\n {"v":2}\n]\n[\n {"v":3}\n]\n',
        '{"v":1}{"v":2} {"v":3}',
        '{"v":1}\n{"v":2}{"v":3}\n',
        '{"v":1}\n[{"v":2},{"v":3}]',
        '{"v":1,\n "s":"}{"}\n{"v":2,\n "s":"]["}\n{"v":3}',
    ],
)
def test_objects_in_a_row_or_in_arrays(write, text, columns):
    run = read_all(file_source(write(text), columns, split_size="9"))
    assert (run.values, run.bad) == ([1, 2, 3], [])


def test_concatenated_objects_need_not_fit_in_one_record(write):
    path = write("".join(f'{{"v":{n},"o":{{"s":"}}{{"}}}}' for n in range(20_000)))
    assert read_all(file_source(path, V, max_record_size="1KB")).values == list(range(20_000))


def test_a_bad_item_or_line_of_arrays_spoils_no_other(write, tmp_path):
    write('[{"v":1},{"v":"x"},7,{"v":2}]\n[{"v":0},{"v\n[{"v":3}]\n')
    write('[{"v":4},\n{"v":"y"}]', "b.json")
    source = file_source(tmp_path, V)
    run = read_all(source)
    assert run.values == [1, 2, 3, 4]
    assert [raw for _, raw, _ in run.bad] == ['{"v":"x"}', "7", '[{"v":0},{"v\n', '{"v":"y"}']
    assert run.bad_lines == [1, 1, 2, 2]
    parts = [source.open(split, ["v"], []).fetch(9) for split in source.splits(None)]
    together = parts[0].decode([each.part for each in parts])
    assert together.batch["v"].to_pylist() == run.values
    texts = together.describe(together.problems.records)[1].to_pylist()
    assert texts == [raw for _, raw, _ in run.bad]


def test_a_second_array_may_come_while_the_first_is_being_read(write):
    source = file_source(write('[{"v":1},{"v":2},{"v":3}]\n'), V, watch="true")
    run = Run().discover(source)
    run.poll(source, 0, 1)
    path = write('[{"v":1},{"v":2},{"v":3}]\n[{"v":4},{"v":5}]\n')
    assert (run.drain(file_source(path, V, watch="true"), 1).values, run.bad) == (
        [1, 2, 3, 4, 5],
        [],
    )


@pytest.mark.parametrize("start", ['{"v":', '{"v":1,"s":"', '{"v":1,\n', '{\n  "v": 1', '[{"v":1'])
def test_a_watch_waits_for_the_end_of_a_files_only_object(write, tmp_path, start):
    write(start)
    with pytest.raises(TailraceError, match="no rows in"):
        file_source(tmp_path, watch="true")
    write('{"v":7}\n', "b.json")
    source = file_source(tmp_path, watch="true")
    run = read_all(source)
    assert (run.values, run.bad) == ([7], [])
    ends = {":": "1}", '"': '"}', "\n": '"s":null}', "1": "}]" if start[0] == "[" else "\n}"}
    write(f"{start}{ends[start[-1]]}\n")
    assert (run.resume(source).values, run.bad) == ([7, 1], [])


def test_a_message_gives_all_its_rows_or_none():
    messages = [b'[{"v":1},{"v":2}]', b"[]", b'[{"v":3},{"v":"x"}]', b'{"v":4}{"v":5}', b'{"v":6}']
    found = Decoding(V).read(messages, metadata=["offset"])
    assert (found.rows, list(found.bad)) == ([(1, 0), (2, 0), (4, 3), (5, 3), (6, 4)], [2])
    assert len(Decoding(V).read(messages, []).rows) == 7


def test_long_numbers_keep_their_digits_in_an_array():
    number = "12345678901234567890.123456789"
    message = f'[{{"d":{number},"s":"[{number}"}}]'.encode()
    found = Decoding({"d": pa.decimal128(38, 9), "s": pa.string()}).read([message])
    assert found.rows == [(Decimal(number), f"[{number}")]


@pytest.mark.parametrize("columns", [V, None], ids=["declared", "inferred"])
@pytest.mark.parametrize("indent", [None, 2])
def test_json_root_in_files(write, columns, indent):
    pages = [[{"v": 1}, {"v": 2}], [], None, [{"v": 3}]]
    text = "\n".join(json.dumps({"n": 0, "data": {"items": p}}, indent=indent) for p in pages)
    run = read_all(file_source(write(text), columns, {"json.root": "data.items"}))
    assert (run.rows, run.bad) == ([(1,), (2,), (3,)], [])


def test_a_record_without_the_root_is_bad():
    found = Decoding(V, {"json.root": "$.items"}).read([b'{"v":1}', b'{"items":[{"v":2}]}'])
    assert (found.values, found.bad) == (
        [2],
        {0: 'it has no "items", which the option json.root names'},
    )


def test_json_key_tells_keys_apart_by_case(write):
    columns = {"trade_id": pa.int64(), "trade_ms": pa.int64()}
    options = {"json.key.trade_id": "t", "json.key.TRADE_MS": "T"}
    path = write('{"t":501,"T":1709546400120}\n{"T":7}\n')
    assert read_all(file_source(path, columns, options)).rows == [(501, 1709546400120), (None, 7)]
    only_one = file_source(path, {"trade_id": pa.int64()}, {"json.key.trade_id": "t"})
    assert read_all(only_one).values == [501, None]
    with pytest.raises(TailraceError, match=r"json\.key"):
        file_source(path)
    with pytest.raises(OptionError, match="Did you mean 'trade_id'"):
        file_source(path, columns, {"json.key.trade_di": "t"})
    with pytest.raises(OptionError, match="needs format = 'json'"):
        Decoding(columns, options, format="csv")


def test_a_null_is_not_filled_from_a_key_in_another_case():
    assert Decoding({"t": pa.int64()}).read([b'{"t":null,"T":5}']).values == [None]


@pytest.mark.parametrize("columns", [ROW, ROW | {"op": pa.string(), "payload": pa.string()}])
@pytest.mark.parametrize(
    ("record", "way_on"),
    [
        (WRAPPED, "'json.root' = 'payload'"),
        (EVENT, "format = 'debezium_json'"),
        (WRAPPED | {"payload": EVENT}, "format = 'debezium_json'"),
    ],
)
def test_an_envelope_is_never_a_row_of_nulls(write, record, way_on, columns):
    lines = ['{"id":2}', json.dumps(record)]
    found = Decoding(columns).read([line.encode() for line in lines])
    run = read_all(file_source(write("\n".join(lines)), columns))
    assert found.values == run.values == [2]
    assert way_on in found.bad[1] and way_on in run.bad[0][2]


def test_envelopes_can_be_read_as_they_are_or_by_their_payload():
    wrapped, event = json.dumps(WRAPPED).encode(), json.dumps(EVENT).encode()
    assert Decoding(ROW, {"json.root": "payload"}).read([wrapped]).rows == [(1, "a")]
    audit = Decoding({"op": pa.string(), "after": pa.struct(ROW)})
    assert audit.read([event]).rows == [("c", {"id": 1, "name": "a"})]


def test_files_with_none_of_the_columns_are_refused_at_the_first_start(write):
    path = write('{"key":1,"title":"a"}\n')
    with pytest.raises(TailraceError, match="their keys are: key, title"):
        read_all(file_source(path, ROW))
    assert read_all(file_source(path, ROW, allow_missing_columns="true")).rows == [(None, None)]


@pytest.mark.parametrize("wanted", [None, []])
def test_a_record_that_wraps_the_columns_is_bad_wherever_it_comes(wanted):
    wrapper = b'{"data":[{"id":1,"name":"a"}]}'
    for messages in ([wrapper], [b'{"id":1}', wrapper]):
        assert "set 'json.root'" in Decoding(ROW).read(messages, wanted).bad[len(messages) - 1]


def test_change_events_with_none_of_the_columns_are_refused():
    found = Decoding(V, format="debezium_json").read([json.dumps(EVENT).encode()])
    assert found.rows == [] and "its keys are: id, name" in found.bad[0]


def test_among_mixed_events_one_with_none_of_the_columns_is_nulls_wherever_it_comes(write):
    others = [b'{"other":1}', b'{"beat":{"id":1}}', b'{"a":{"id":1,"name":"a"},"NAME":null}']
    for other in others:
        assert Decoding(ROW).read([other]).rows == [(None, None)]
    path = write('{"id":1}\n')
    run = read_all(file_source(path, ROW))
    path.write_text('{"id":1}\n{"other":1}\n')
    assert run.resume(file_source(path, ROW)).values == [1, None]
    path.write_text('{"other":1}\n' * 9000 + '{"id":1}\n')
    assert read_all(file_source(path, ROW, split_size="32KiB")).values == [None] * 9000 + [1]


@pytest.mark.parametrize("word", ["WITH", "OPTIONS"])
def test_a_column_names_its_key_in_place(write, word):
    path = write('{"t":1,"T":2}\n')
    found = tailrace.query(
        f"CREATE TABLE t (id INT {word} ('json.key' = 't'), ms INT {word} (json.key = 'T')) "
        f"WITH (connector = 'filesystem', path = '{path}'); SELECT * FROM t"
    )
    assert found.to_pylist() == [{"id": 1, "ms": 2}]
