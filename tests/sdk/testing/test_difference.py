from tailrace.testing.difference import difference


def test_order_is_ignored_but_duplicates_count():
    assert difference([{"n": 1}, {"n": 2}], [{"n": 2}, {"n": 1}]) == ""
    assert "unexpected  {n: 1}" in difference([{"n": 1}], [{"n": 1}, {"n": 1}])
    assert "missing     {n: 1}" in difference([{"n": 1}, {"n": 1}], [{"n": 1}])


def test_a_row_that_names_few_columns_leaves_another_its_only_match():
    actual = [{"a": 1, "b": 1}, {"a": 1, "b": 2}]
    for b in (1, 2):
        assert difference([{"a": 1}, {"a": 1, "b": b}], actual) == ""


def test_null_is_compared_when_it_is_named():
    assert difference([{"a": 1}], [{"a": 1, "b": 2}]) == ""
    assert "b: expected null, found 2" in difference([{"a": 1, "b": None}], [{"a": 1, "b": 2}])


def test_floats_differ_only_beyond_rounding():
    assert difference([{"x": 0.3}], [{"x": 0.1 + 0.2}]) == ""
    assert difference([{"x": 0.3}], [{"x": 0.300001}])


def test_text_that_could_be_misread_is_quoted():
    found = difference([{"k": 1, "a": "x"}], [{"k": 1, "a": "x "}, {"k": 2, "a": "null"}])
    assert 'a: expected x, found "x "' in found
    assert '{k: 2, a: "null"}' in found


def test_a_long_difference_is_cut_short():
    lines = difference([], [{"n": n} for n in range(1000)]).splitlines()
    assert (len(lines), lines[-1]) == (22, "  and 980 more unexpected")
