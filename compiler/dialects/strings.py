"""Templates for Flink's and Arroyo's functions of text and bytes."""

import re

from tailrace.compiler.dialects.calls import DialectCall, Forms, text

_URL = (
    r"^([A-Za-z][\w+.-]*)://((?:([^/?#@]*)@)?(\[[^\]]*\]|[^/?#:]*)[^/?#]*)(([^?#]*)(?:\?([^#]*))?)"
)
_URL += "(?:#(.*))?$"
_URL_PARTS = ("protocol", "authority", "userinfo", "host", "file", "path", "query", "ref")
_URL_GROUPS = {part: number for number, part in enumerate(_URL_PARTS, start=1)}
_PARTS = "string_split({0}, {1})"


def _group(value: str, pattern: str, number: int) -> str:
    """NULL where DuckDB's regexp_extract would give '' for no match."""
    return f"regexp_extract_all({value}, {pattern}, {number})[1]"


def _with_flags(call: DialectCall, argument: int) -> str:
    """The pattern, which is the second argument, with any flags inside it."""
    flags = call.literal(argument, "flags") if call.types[argument:] else ""
    if set(flags) - set("imsU"):
        raise call.error(f"The flags '{flags}' are not supported.", "Use i, m, s or U.", argument)
    return f"('(?{flags})' || {{1}})" if flags else "{1}"


def _matched_groups(call: DialectCall) -> str:
    unescaped = re.sub(r"\\.|\[\^?\]?(?:\\.|\[:\w+:\]|[^\]])*\]", "_", call.literal(1, "pattern"))
    count = len(re.findall(r"\((?!\?)|\(\?P?<\w", unescaped))
    pattern = _with_flags(call, 2)
    groups = ", ".join(_group("{0}", pattern, number) for number in range(1, count + 1) or [0])
    return (
        f"CASE WHEN regexp_matches({{0}}, {pattern}) "
        f"THEN list_filter([{groups}], lambda {{x}}: {{x}} IS NOT NULL) END"
    )


def _url_part(call: DialectCall) -> str:
    part = _group("{0}", text(_URL), call.choice(1, "part", _URL_GROUPS))
    if not call.types[2:]:
        return part
    call.choice(1, "part", {"query": None})
    return _group(part, "'(?:^|&)' || regexp_escape({2}) || '=([^&]*)'", 1)


def _to_map(between_pairs: str, within_pair: str) -> str:
    """A key that is given twice keeps its last value."""
    pairs = f"string_split_regex({{0}}, {between_pairs})"
    key = f"string_split_regex({{x}}, {within_pair})[1]"
    value = _group("{x}", f"'(?s)(?:' || {within_pair} || ')(.*)'", 1)
    entries = f"list_transform({pairs}, lambda {{x}}: struct_pack(k := {key}, v := {value}))"
    keys = f"list_transform({pairs}, lambda {{x}}: {key})"
    is_last = f"NOT list_contains({keys}[{{i}} + 1:], {{x}}.k)"
    return f"map_from_entries(list_filter({entries}, lambda {{x}}, {{i}}: {is_last}))"


def _encoded(value: str) -> dict[str, str]:
    return {"hex": f"lower(hex({value}))", "base64": f"rtrim(to_base64({value}), '=')"}


_DECODED = {
    "hex": "unhex({0})",
    "base64": "from_base64({0} || repeat('=', (4 - length({0}) % 4) % 4))",
}
_HASHES = {name: f"unhex({name}({{0}}))" for name in ("md5", "sha256")}

FORMS: Forms = {
    "btrim(text)": "trim({0}, ' ')",
    "btrim(text, text)": "trim({0}, {1})",
    "initcap(text)": (
        r"array_to_string(list_transform(regexp_extract_all({0}, '[\pL\pN]+|[^\pL\pN]+'), "
        "lambda {x}: upper({x}[1]) || lower({x}[2:])), '')"
    ),
    "startswith(text, text)": "starts_with({0}, {1})",
    "endswith(text, text)": "ends_with({0}, {1})",
    "locate(text, text)": "strpos({1}, {0})",
    "locate(text, text, integer)": (
        "CASE strpos({1}[greatest({2}, 1):], {0}) WHEN 0 THEN 0 "
        "ELSE strpos({1}[greatest({2}, 1):], {0}) + greatest({2}, 1) - 1 + 0 * {2} END"
    ),
    "split_index(text, text, integer)": (
        f"CASE WHEN {{2}} >= 0 AND {{0}} <> '' AND {{1}} IS NOT NULL THEN {_PARTS}[{{2}} + 1] END"
    ),
    "substr_index|substring_index(text, text, integer)": (
        "CASE WHEN {0} || {1} IS NULL OR {2} IS NULL THEN NULL WHEN {2} = 0 OR {1} = '' THEN '' "
        f"WHEN {{2}} > 0 THEN list_aggregate({_PARTS}[:{{2}}], 'string_agg', {{1}}) "
        f"ELSE list_aggregate({_PARTS}[{{2}}:], 'string_agg', {{1}}) END"
    ),
    "find_in_set(text, text)": (
        "CASE WHEN {0} || {1} IS NOT NULL "
        "THEN coalesce(list_position(string_split({1}, ','), {0}), 0) END"
    ),
    "elt(integer, any...)": lambda call: (
        "CASE {0} " + " ".join(f"WHEN {n} THEN {{{n}}}" for n in range(1, len(call.types))) + " END"
    ),
    "regexp|regexp_like(text, text)": "regexp_matches({0}, {1})",
    "regexp_like(text, text, text)": lambda call: f"regexp_matches({{0}}, {_with_flags(call, 2)})",
    "regexp_match(text, text)": _matched_groups,
    "regexp_match(text, text, text)": _matched_groups,
    "regexp_count(text, text)": "len(regexp_extract_all({0}, {1}))",
    "regexp_substr(text, text)": _group("{0}", "{1}", 0),
    "is_alpha(text)": r"coalesce(regexp_full_match({0}, '\pL+'), false)",
    "is_digit(scalar)": r"coalesce(regexp_full_match(CAST({0} AS TEXT), '\d+'), false)",
    "is_decimal(scalar)": (
        r"coalesce(regexp_full_match(CAST({0} AS TEXT), '[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?'), "
        "false)"
    ),
    "parse_url(text, text)": _url_part,
    "parse_url(text, text, text)": _url_part,
    "str_to_map(text)": _to_map("','", "'='"),
    "str_to_map(text, text, text)": _to_map("{1}", "{2}"),
    "to_base64(text)": "to_base64(encode({0}))",
    "octet_length(text)": "strlen({0})",
    "encode(text, text)": lambda call: call.choice(
        1, "encoding", {**_encoded("encode({0})"), "utf-8": "encode({0})"}
    ),
    "encode(bytes, text)": lambda call: call.choice(1, "encoding", _encoded("{0}")),
    "decode(text, text)": lambda call: call.choice(1, "encoding", _DECODED),
    "decode(bytes, text)": lambda call: (
        "decode({0})" if call.node.expressions[1].name.lower() == "utf-8" else ""
    ),
    "digest(scalar, text)": lambda call: call.choice(1, "algorithm", _HASHES),
    "sha2(text, integer)": lambda call: call.choice(1, "length", {"256": "sha256({0})"}),
}
