"""What the machine's other users can see."""

import psutil

from support.processes import released

JOB = """CREATE TABLE o WITH (connector = 'filesystem', path = 'out', format = 'json');
INSERT INTO o SELECT 1 AS n"""


def modes(*paths):
    return [path.stat().st_mode & 0o777 for path in paths]


def test_the_released_versions_folders_are_closed_to_others(workspace):
    workspace.write("job.sql", JOB)
    released.run(workspace, "--checkpoint-url", workspace / "elsewhere")
    (own,) = (workspace / "elsewhere").iterdir()
    private = (workspace / ".tailrace", own, workspace / ".tailrace/metadata.db")
    assert modes(*private) == [0o755, 0o755, 0o644]
    workspace.run("--keep-open")
    assert modes(*private) == [0o700, 0o700, 0o600]


def test_a_state_folder_with_other_uses_stays_open_but_the_state_in_it_does_not(workspace):
    workspace.write("job.sql", JOB)
    workspace.run("--state-dir", ".")
    (own,) = (workspace / "checkpoints").iterdir()
    assert modes(own, workspace / "metadata.db") == [0o700, 0o600]
    assert modes(workspace.folder, workspace / "out") == [0o755, 0o755]


def test_the_databases_password_is_in_no_command_line_and_reaches_no_worker(cluster, postgres):
    url = postgres.new_database().replace("tailrace@", "tailrace:hunter2@")
    cluster.serve("--database", url)
    cluster.submit(
        "CREATE TABLE t WITH (connector = 'impulse', event_rate = '10');"
        "CREATE TABLE o WITH (connector = 'blackhole') AS SELECT * FROM t"
    )
    children = [(each.cmdline(), each.environ()) for each in cluster.server.workers()]
    command = psutil.Process(cluster.server.popen.pid).cmdline()
    assert children and "serve" in command and "hunter2" not in str([command, children])
    assert "TAILRACE_DATABASE" in cluster.server.stderr
    assert not (cluster.workspace / ".tailrace/metadata.db").exists()
