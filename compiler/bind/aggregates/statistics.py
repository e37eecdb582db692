"""Variances, covariances and regressions, in terms of a group's moments. As DuckDB defines them."""

_NAN = "CAST('NaN' AS DOUBLE)"
_SAMPLE = "nullif({count} - 1, 0)"
_SLOPE = "{xy} / nullif({xx}, 0)"

OF_ONE_COLUMN = {
    "var_samp": f"{{xx}} / {_SAMPLE}",
    "var_pop": "{xx} / {count}",
    "stddev_samp": f"sqrt({{xx}} / {_SAMPLE})",
    "stddev_pop": "sqrt({xx} / {count})",
    "sem": "sqrt({xx}) / {count}",
}
# The first argument is y.
OF_TWO_COLUMNS = {
    "covar_pop": "{xy} / {count}",
    "covar_samp": f"{{xy}} / {_SAMPLE}",
    "corr": f"CASE WHEN {{xx}} = 0 OR {{yy}} = 0 THEN {_NAN} "
    "ELSE {xy} / sqrt({xx}) / sqrt({yy}) END",
    "regr_avgx": "{mean_x}",
    "regr_avgy": "{mean_y}",
    "regr_sxx": "{xx}",
    "regr_syy": "{yy}",
    "regr_sxy": "{xy}",
    "regr_slope": f"CASE WHEN {{xx}} = 0 THEN {_NAN} ELSE {_SLOPE} END",
    "regr_intercept": f"{{mean_y}} - {{mean_x}} * ({_SLOPE})",
    "regr_r2": "CASE WHEN {xx} = 0 THEN NULL WHEN {yy} = 0 THEN 1 "
    "ELSE ({xy} / {xx}) * ({xy} / {yy}) END",
}
