"""Templates for Flink's and Arroyo's numeric functions and conditionals."""

from tailrace.compiler.dialects.calls import Forms

FORMS: Forms = {
    "nvl2(any, any, any)": "CASE WHEN {0} IS NOT NULL THEN {1} ELSE {2} END",
    "nanvl(number, number)": "CASE WHEN isnan({0}) THEN {1} ELSE {0} END",
    "iszero(number)": "{0} = 0",
    "signum(number)": "CASE WHEN isnan({0}) THEN CAST({0} AS DOUBLE) ELSE sign({0}) END",
    "truncate(number)": "trunc({0})",
    "truncate(number, integer)": "trunc({0}, {1})",
    "e()": "exp(1)",
    "rand()": "random()",
    "rand_integer(integer)": "CAST(floor(random() * {0}) AS INT)",
}
