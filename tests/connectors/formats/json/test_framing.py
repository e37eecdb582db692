import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.connectors.formats.json import framing
from tailrace.connectors.formats.json.framing import contents_of
from tailrace.connectors.web.sse import EventStream

TRICKY_TEXT = st.text('{}[],"\\\n:é ', max_size=6)
VALUES = st.recursive(
    TRICKY_TEXT | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TRICKY_TEXT, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=60)
@given(st.lists(st.dictionaries(TRICKY_TEXT, VALUES, max_size=2), max_size=3))
def test_every_layout_gives_the_same_objects(objects):
    for indent in (None, 2):
        texts = [json.dumps(each, indent=indent, ensure_ascii=False) for each in objects]
        layouts = [json.dumps(objects, indent=indent), "".join(texts), "\n\n".join(texts) + "\n"]
        for body in (*layouts, *("\ufeff" + each.replace("\n", "\r\n") for each in layouts)):
            messages = contents_of(body.encode(), "json").messages.to_pylist()
            assert list(map(json.loads, messages)) == objects


@pytest.mark.parametrize(
    ("body", "messages"),
    [
        (b'{"v":1}\n{"v":\n{"v":2}\n\xff', [b'{"v":1}', b'{"v":', b'{"v":2}', b"\xff"]),
        (b'{"v":"a\n{"v":2}\n{"v":"b', [b'{"v":"a', b'{"v":2}', b'{"v":"b']),
        (b'{"v":1}\nwords\n{"v":2}', [b'{"v":1}', b"words", b'{"v":2}']),
        (b'[{"v":1}, nope, {"v":2}]', [b'{"v":1}', b"nope", b'{"v":2}']),
        (b'[\n{"v":1},\n{"v":2}\n', [b'[\n{"v":1},\n{"v":2}']),
        (b'{\n"list": [\n{"v":1}\n', [b'{\n"list": [\n{"v":1}']),
        (b'[{"v":1},,{"v":2}]', [b'[{"v":1},,{"v":2}]']),
        (b"[ ]", []),
        (b"7", [b"7"]),
    ],
)
def test_what_is_broken_spoils_nothing_else_and_is_not_lost(body, messages):
    assert contents_of(body, "json").messages.to_pylist() == messages


@pytest.mark.slow
@settings(max_examples=300)
@given(st.lists(st.text('{}[]",\\\n 1', max_size=3) | st.text('",\\ 1'), min_size=2, max_size=4))
def test_the_short_cut_for_flat_lines_changes_no_result(insides):
    body = "\n".join(f"{{{inside}}}" for inside in insides).encode()
    with mock.patch.object(framing, "flat_lines", return_value=None):
        expected = contents_of(body, "json")
    assert contents_of(body, "json") == expected


STREAM = (
    b"\xef\xbb\xbfdata: one\r\n\r\n: a comment\n\nid: 7\revent: put\rdata:a\rdata\rdata:  b\r\r"
    b"retry: 250\nretry: soon\nid: 8\n\nid: x\0\ndata: \xff\n\ndata: " + b"x" * 100 + b"\n\n"
    b"id\ndata: last\n\nid: 9\ndata: cut short\n"
)


@pytest.mark.parametrize("step", [1, 2, 3, 7, 1000])
def test_an_event_stream_reads_the_same_however_it_is_cut(step):
    stream, messages, marks = EventStream(b"6", limit=20), [], []
    for start in range(0, len(STREAM), step):
        found = stream.feed(STREAM[start : start + step])
        messages += found[0]
        marks += found[1]
    too_long = messages.pop(3)
    assert 20 < len(too_long) <= 20 + 16 + step
    assert messages == [b"one", b"a\n\n b", b"\xff", b"last"]
    assert [each for each, _ in marks] == [b"6", b"7", b"8", b"8", b""]
    assert [kind for _, kind in marks] == [b"message", b"put", *[b"message"] * 3]
    assert (stream.last_id, stream.retry_ms) == (b"", 250)
