"""How large a script may be. docs/sql.md states the same numbers."""

from tailrace.dataflow.scripts import outline

SCRIPT_CHARACTERS = 500_000
INCLUDES = outline.MAX_INCLUDES
# Brackets, subqueries, CASE and prefix operators inside one another.
NESTING = 64
# The height of an expression's tree, which a chain such as a + b + c adds to.
EXPRESSION_DEPTH = 400
# What writing out aliases may add to one SELECT, and computed columns to one another.
ALIAS_TERMS = 10_000
COMPUTED_CHARACTERS = 100_000
# What expanding macros may add to a script, and LIKE to all of its tables.
MACRO_TERMS = 50_000
INHERITED_PARTS = 100_000
# Filters, projections and aggregates between a table and a sink.
QUERY_STEPS = 200
# The routes from tables to one relation. A view that is named twice doubles them.
ROUTES = 1_000
PLAN_NODES = 2_000
GROUPING_SETS = 1_024
WINDOWS_PER_ROW = 100_000
WINDOW_DAYS = 36_500

# sqlglot's parser takes about 30 Python frames for each level of nesting.
PYTHON_FRAMES = 5_000
