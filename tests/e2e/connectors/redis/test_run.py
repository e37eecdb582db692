"""The real command."""

import json

from support.processes.crashes import after, run_until_crash
from support.servers.redis import Redis
from tailrace.connectors.redis.sink import RedisSink


def test_keys_equal_the_answer_through_a_kill_a_rescale_and_a_restart(workspace, tmp_path):
    """Both tables are declared in Arroyo's way. A team with three visits leaves the answer."""
    with Redis(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as server:
        server.client.mset({name: json.dumps({"team": name.upper()}) for name in "abc"})
        workspace.write(
            "job.sql",
            f"""CREATE TABLE visits (name TEXT)
            WITH (connector = 'filesystem', path = 'in', format = 'json', watch = 'true');
            CREATE TEMPORARY TABLE users (name TEXT METADATA FROM 'key' PRIMARY KEY, team TEXT)
            WITH (connector = 'redis', address = '{server.url}', format = 'json',
              'lookup.cache.max_bytes' = 1000000, 'lookup.cache.ttl' = interval '5 seconds');
            CREATE TABLE teams WITH (
              connector = 'redis', type = 'sink', address = '{server.url}', target = 'string',
              'target.key_prefix' = 'team.', 'target.key_column' = 'team');
            INSERT INTO teams SELECT coalesce(team, '?') AS team, count(*) AS visits
            FROM visits v LEFT JOIN users u ON v.name = u.name GROUP BY 1 HAVING count(*) <> 3""",
        )

        def visit(number, names):
            workspace.write_rows(f"in/{number}.json", [{"name": name} for name in names])

        def counts():
            return {key: json.loads(row)["visits"] for key, row in server.strings("team.").items()}

        visit(1, "aabx")
        step = after(RedisSink.publish)
        run_until_crash(workspace, step, 1, "--parallelism", "2")
        visit(2, "ab")
        process = workspace.start("--parallelism", "3")
        process.wait_until(lambda: counts() == {"B": 2, "?": 1})
        server.kill()
        visit(3, "abc")
        process.wait_until(
            lambda: f"Cannot reach Redis at 127.0.0.1:{server.port}" in process.stderr
        )
        server.start()
        process.wait_until(lambda: counts() == {"A": 4, "C": 1, "?": 1})
        assert "Recovering" not in process.stop().stderr
