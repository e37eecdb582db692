"""Runs a query on Apache Flink, from its makers' PyPI package. Needs Maven and a JDK."""

import os
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from measure import Measurement, measure
from workload import CACHE_ROOT, PARALLELISM, Query

VERSION = "2.3.0"
HOME = Path(os.environ.get("FLINK_CACHE", CACHE_ROOT / "flink-peer")) / VERSION
LAUNCHER = Path(__file__).with_name("RunSql.java")
JVM = os.environ.get("FLINK_JVM", "-Xms4g -Xmx8g -XX:+UseParallelGC").split()
OPENS = [f"--add-opens=java.base/java.{p}=ALL-UNNAMED" for p in ("lang", "util", "time", "nio")]
ARTIFACTS = {
    "parquet": (
        f"org.apache.flink:flink-sql-parquet:{VERSION}",
        "org.apache.hadoop:hadoop-client-api:3.4.1",
        "org.apache.hadoop:hadoop-client-runtime:3.4.1",
        "commons-logging:commons-logging:1.3.5",
    ),
    "kafka": ("org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2",),
}
OPTIONS = {
    "execution.runtime-mode": "STREAMING",
    "parallelism.default": str(PARALLELISM),
    "pipeline.object-reuse": "true",
    "restart-strategy.type": "none",
    "state.backend.type": "hashmap",
    "execution.checkpointing.interval": "10s",
    "table.local-time-zone": "UTC",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2s",
    "table.exec.mini-batch.size": "50000",
    "table.optimizer.distinct-agg.split.enabled": "true",
    "jobmanager.rpc.address": "127.0.0.1",
    "jobmanager.bind-host": "127.0.0.1",
    "taskmanager.host": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
    "rest.address": "127.0.0.1",
    "rest.bind-address": "127.0.0.1",
}


@cache
def classpath() -> str:
    """Fetch the jars and compile the launcher, unless the cache has them."""
    jars, compiled_from = HOME / "pyflink" / "lib", HOME / LAUNCHER.name
    path = f"{HOME}{os.pathsep}{jars}/*"
    if not jars.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*pip, str(HOME), f"apache-flink-libraries=={VERSION}"], check=True)
    if not compiled_from.exists() or compiled_from.read_text() != LAUNCHER.read_text():
        subprocess.run(["javac", "-proc:none", "-cp", path, "-d", HOME, LAUNCHER], check=True)
        compiled_from.write_text(LAUNCHER.read_text())
    return path


@cache
def extra_jars(name: str) -> str:
    folder = HOME / name
    for artifact in ARTIFACTS[name]:
        if not (folder / f"{'-'.join(artifact.split(':')[1:])}.jar").exists():
            places = [f"-Dartifact={artifact}", f"-DoutputDirectory={folder}"]
            subprocess.run(
                ["mvn", "--quiet", "--batch-mode", "dependency:copy", *places], check=True
            )
    return f"{folder}/*"


def run(query: Query, events: Path, sink: str, scratch: Path) -> Measurement:
    tables = query.workload.definitions(events, query.tables)
    return run_over(tables, query, sink, scratch, ["parquet"] * query.workload.writes_parquet)


def run_over(tables: str, query: Query, sink: str, scratch: Path, extras: list[str]) -> Measurement:
    """`tables` are CREATE TABLE statements, and `extras` the ARTIFACTS that the script needs."""
    sql = f"{tables}CREATE TABLE results WITH ({sink}) AS\n{query.sql};\n"
    return measure(command_for(sql, scratch, extras))


def command_for(sql: str, scratch: Path, extras: list[str], jvm: Sequence[str] = JVM) -> list[str]:
    script = scratch / "job.sql"
    script.write_text(sql)
    options = OPTIONS | {"execution.checkpointing.dir": (scratch / "checkpoints").as_uri()}
    jars = [classpath(), *map(extra_jars, extras)]
    java = ["java", *jvm, *OPENS, "-cp", os.pathsep.join(jars), f"-Djava.io.tmpdir={scratch}"]
    pairs = [f"{key}={value}" for key, value in options.items()]
    return [*java, LAUNCHER.stem, str(script), *pairs]
