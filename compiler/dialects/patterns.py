"""Translates date patterns to strftime's: Flink's, which are Java's, and Arroyo's, from chrono."""

import re

from tailrace.compiler.dialects.calls import DialectCall

_JAVA = {
    **dict.fromkeys(("yyyy", "yyy", "y", "uuuu"), "%Y"),
    **dict.fromkeys(("E", "EE", "EEE"), "%a"),
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "MM": "%m",
    "M": "%-m",
    "dd": "%d",
    "d": "%-d",
    "DDD": "%j",
    "D": "%-j",
    "EEEE": "%A",
    "a": "%p",
    "HH": "%H",
    "H": "%-H",
    "hh": "%I",
    "h": "%-I",
    "mm": "%M",
    "m": "%-M",
    "ss": "%S",
    "s": "%-S",
    "SSS": "%g",
    "S" * 6: "%f",
    "S" * 9: "%n",
}
_JAVA_READ = {
    **_JAVA,
    **dict.fromkeys(("X", "XX", "XXX", "x", "xx", "xxx", "Z"), "%z"),
    **{"S" * digits: "%f" if digits <= 6 else "%n" for digits in range(1, 10)},
}
# Every time is in UTC.
_JAVA_WRITTEN = {**_JAVA, "X": "Z", "XX": "Z", "XXX": "Z", "Z": "+0000", "xxx": "+00:00"}
_JAVA_PART = re.compile(r"'(?:[^']|'')*'|([A-Za-z])\1*|.", re.DOTALL)

_CHRONO = {
    **{f"%{letter}": f"%{letter}" for letter in "YymbBdaAwuUWGVjHIpMS%"},
    **{f"%-{letter}": f"%-{letter}" for letter in "mdjHIMS"},
    **dict.fromkeys(("%T", "%X"), "%H:%M:%S"),
    **dict.fromkeys(("%D", "%x"), "%m/%d/%y"),
    "%F": "%Y-%m-%d",
    "%R": "%H:%M",
    "%r": "%I:%M:%S %p",
    "%h": "%b",
    "%t": "\t",
    "%n": "\n",
    "%3f": "%g",
    "%6f": "%f",
    "%9f": "%n",
    "%.3f": ".%g",
    "%.6f": ".%f",
    "%.9f": ".%n",
}
_CHRONO_READ = {
    **_CHRONO,
    **dict.fromkeys(("%z", "%:z", "%#z"), "%z"),
    "%e": "%-d",
    "%.f": ".%n",
    "%+": "%Y-%m-%dT%H:%M:%S.%n%z",
    "%c": "%a %b %-d %H:%M:%S %Y",
}
_CHRONO_WRITTEN = {**_CHRONO, "%f": "%n", "%z": "+0000", "%:z": "+00:00"}
_CHRONO_PART = re.compile(r"%[-_.:#\d]*.?", re.DOTALL)


def is_chrono(call: DialectCall, argument: int) -> bool:
    """Whether a pattern argument has % fields, as Arroyo's do."""
    return bool(re.search(r"%[-_.:#\d]*[A-Za-z+]", call.literal(argument, "pattern")))


def for_writing(call: DialectCall, argument: int) -> str:
    """The strftime format for a pattern argument."""
    if is_chrono(call, argument):
        return _from_chrono(call, argument, _CHRONO_WRITTEN)
    return _from_java(call, argument, _JAVA_WRITTEN)


def for_reading(call: DialectCall, argument: int) -> list[str]:
    """The strptime formats to try in turn for a pattern argument."""
    if is_chrono(call, argument):
        converted = _from_chrono(call, argument, _CHRONO_READ)
        has_optional_fraction = re.search(r"%\.f|%\+", call.literal(argument, "pattern"))
        return [converted, converted.replace(".%n", "")] if has_optional_fraction else [converted]
    converted = _from_java(call, argument, _JAVA_READ)
    if "%y" in converted:
        raise call.error(
            "A year of two digits cannot be read: engines put it in different centuries.",
            "Put the century into the text, and write yyyy.",
            argument,
        )
    return [converted]


def _from_chrono(call: DialectCall, argument: int, fields: dict[str, str]) -> str:
    pattern = call.literal(argument, "pattern")
    return _CHRONO_PART.sub(lambda part: _field(call, argument, part[0], fields), pattern)


def _from_java(call: DialectCall, argument: int, fields: dict[str, str]) -> str:
    def convert(part: re.Match[str]) -> str:
        if part[1] or part[0] in ("'", "[", "]"):
            return _field(call, argument, part[0], fields)
        plain = (part[0][1:-1].replace("''", "'") or "'") if part[0][0] == "'" else part[0]
        return plain.replace("%", "%%")

    pattern = call.literal(argument, "pattern")
    if not re.search("[A-Za-z]", pattern):
        raise call.error("This pattern has no field.", "Write one like 'yyyy-MM-dd'.", argument)
    return _JAVA_PART.sub(convert, pattern)


def _field(call: DialectCall, argument: int, written: str, fields: dict[str, str]) -> str:
    if written not in fields:
        raise call.error(
            f"The pattern of {call.node.name} has {written}, which is not supported.",
            "Y is the year of a week; the calendar's is yyyy."
            if written.startswith("Y")
            else f"Use strftime or strptime, or these: {' '.join(sorted(fields))}",
            argument,
        )
    return fields[written]
