import math

import pytest

from support.workspace import wait_until
from tailrace.controller.metrics.trends import Gauges, Trend
from tailrace.controller.protocol.records import RowTotals


def test_a_trend_keeps_a_day_in_bounded_memory_with_its_peaks():
    trend, end = Trend(), 90_000
    for now in range(0, end + 1, 2):
        trend.sample(now, RowTotals(rows_read=50 * now), Gauges(busy=1.0 if now == 50_002 else 0.1))
    points = trend.since(0)
    times = [point.time for point in points]
    assert len(points) < 1200 and times == sorted(set(times))
    assert times[0] == pytest.approx(end - 86_400, abs=120)
    assert len(trend.since(end - 100)) == 51
    assert {point.rows_read_per_second for point in points} == {50}
    assert [point.time for point in points if point.busy == 1] == [50_040]
    assert all(math.isnan(point.watermark_lag_seconds) for point in points)


def test_a_recovery_gives_no_negative_rate_and_a_clock_set_back_no_disorder():
    trend = Trend()
    for now, rows in [(0, 1000), (2, 1200), (4, 0), (6, 400), (5, 400), (7, 600)]:
        trend.sample(now, RowTotals(rows_read=rows), Gauges())
    assert [point[:2] for point in trend.since(0)] == [(2, 100), (4, 50), (7, 100)]


@pytest.mark.soak
def test_any_controller_gives_the_graph_and_the_trend(controllers):
    both = controllers.start("a", "b")
    both[0].submit("""
        CREATE TABLE ticks WITH (connector = 'impulse', event_rate = '100');
        CREATE TABLE out WITH (connector = 'blackhole');
        INSERT INTO out SELECT counter % 3 AS k, count(*) AS n FROM ticks GROUP BY k
    """)
    for http in (each.http for each in both):

        def read(path, http=http):
            return http.get(path).raise_for_status().json()

        wait_until(lambda: any(read("/pipelines/job/trend")["rows_read_per_second"]), pause=0.2)
        (throughput,) = read("/throughput")["items"]
        assert throughput["name"] == "job" and any(throughput["rows_read_per_second"])
        graph, steps = read("/pipelines/job/graph"), read("/pipelines/job")["steps"]
        assert graph["steps"] == [{"name": s["name"], "nodes": s["nodes"]} for s in steps]
        assert [edge["routing"] for edge in graph["edges"]].count("hash") == 1


@pytest.mark.soak
@pytest.mark.xdist_group("console")
def test_the_graph_has_the_ledger_that_an_edit_adds(server):
    server.workspace.write_rows("changes/1.json", [{"op": "c", "after": {"k": 1, "v": 2}}])
    sql = f"""
        CREATE TABLE changes (k BIGINT, v BIGINT) WITH (connector = 'filesystem',
          path = '{server.workspace / "changes"}', format = 'debezium_json', watch = 'true');
        CREATE TABLE out WITH (connector = 'blackhole');
        INSERT INTO out SELECT k, sum(v) AS total FROM changes GROUP BY k;
    """
    server.submit(sql)
    server.await_status(lambda status: status["rows_read"] == 1)
    copy = "CREATE TABLE too WITH (connector = 'blackhole'); INSERT INTO too SELECT * FROM changes"
    server.client.update("job", sql + copy, allow_state_loss=True)
    steps = server.await_status(lambda s: any("ledger" in each["name"] for each in s["steps"]))
    graph = server.http.get("/pipelines/job/graph").json()
    assert [each["name"] for each in graph["steps"]] == [each["name"] for each in steps["steps"]]
    assert "ledger" in [node["operator"] for node in graph["nodes"]]
