"""The write-ahead logs that release 0.1.0 wrote, byte for byte, are still read and trimmed."""

import base64

import pyarrow as pa

from tailrace.connectors import Folder, Scope
from tailrace.connectors.mqtt import session_log
from tailrace.connectors.support.write_ahead_log import Position, WriteAheadLog, count_unread

WRITER, TIME_US = "0000000001-0000000001-0b-356411", 1798919173972216
HTTP_POSITION = f"{WRITER}.000000000000002.2.{TIME_US}"
# It was sent 'a', and then 'bb' and 'ccc'. A checkpoint covers the first two.
HTTP_FILES = {
    f"claims/{WRITER}": b"",
    f"segments/{WRITER}.000000000000001.2.4096.{TIME_US}": (
        b"V\xa9\x82\xf4\x02\x00\x00\x00\x03\x00\x00\x00bbccc"
    ),
    f"trimmed/{HTTP_POSITION}": b"",
}
SESSION = "7519144e33b5dff"
MQTT_POSITION = b'{"lineage": "0b", "read": {"0000000001_18f70b752a94839a_045f": 1}}'
# It was sent 'a' and 'bb', and has read the first.
MQTT_FILES = {
    f"{SESSION}-0000000001_18f70b752a94839a_045f-0-2-37.arrow.gz": base64.b64decode(
        "H4sIAAZUOWsE/4VQyQ2AMAwzp6qqDx4IMQJPRmAVmIFx2LXYLUEVH1y1iR0nkRpjjK4CRmQETOjRwSHwEE2LmWFT"
        "nuDJA1o6PPnFO/DWqZYfV+TfNM2kqB7B+rSjhHHzL0+xeeJampkbt7kqy2vzxYU/Lg+/4/Wdp5QM6bZ/P44kShNs"
        "7g0og/X8UAEAAA=="
    ),
    f"{SESSION}-1.session": b"",
}


def folder_with(files, path):
    folder = Folder(str(path))
    for name, content in files.items():
        folder.write(name, [content])
    return folder


def test_the_log_of_an_http_source(tmp_path):
    folder = folder_with(HTTP_FILES, tmp_path)
    log = WriteAheadLog(folder, Scope("0a", "0b", 2))
    assert log.start() == Position.of(HTTP_POSITION) and count_unread(folder, None) == 1
    log.claim(log.start())
    log.append(pa.array([b"new"]))
    events = log.take(9)
    assert events.messages.to_pylist() == [b"ccc", b"new"] and events.times_us[0] == TIME_US
    log.trim(log.position)
    assert log.position.total == 4 and not log.segments()


def test_the_log_of_an_mqtt_session(tmp_path):
    folder = folder_with(MQTT_FILES, tmp_path)
    assert session_log.sessions_in(folder) == {SESSION: 1}
    log = session_log.SessionLog(folder, SESSION)
    log.seek(session_log.Position.of(MQTT_POSITION))
    log.enqueue_stored()
    assert log.take(9).select(["topic", "payload"]).to_pylist() == [
        {"topic": "t", "payload": b"bb"}
    ]
    log.trim(log.position)
    assert not log.segments()
