"""An Apache Kafka broker on loopback, and an independent client of it."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import trustme
from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec
from cryptography.hazmat.primitives import serialization as forms

from support.servers import Server, program
from support.workspace import free_port, wait_until

USER, PASSWORD = "alice", "wonder-land-9"
POM = Path(__file__).with_name("kafka.pom.xml")
QUICK_START = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xshare:auto")

_LISTENERS = {"PLAIN": "PLAINTEXT", "SASL": "SASL_PLAINTEXT", "TLS": "SSL", "BOTH": "SASL_SSL"}
_LOGIN = "org.apache.kafka.common.security.{}LoginModule required{};"
_SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "broker.session.timeout.ms": 6000,  # A broker that was killed cannot come back any sooner.
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAIN",
    "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
    "ssl.keystore.type": "PEM",
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 250,
    "group.initial.rebalance.delay.ms": 0,
    "group.coordinator.append.linger.ms": 0,
    "log.index.size.max.bytes": 1 << 16,
    "log.cleaner.backoff.ms": 250,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "connection.failed.authentication.delay.ms": 0,
    "num.network.threads": 1,
    "num.io.threads": 2,
    "background.threads": 2,
}


def jars(pom=POM):
    """A folder that gets its name once it is complete, so that fetches may race."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tailrace-tests"
    folder = cache / f"{pom.name.split('.')[0]}-{hashlib.sha256(pom.read_bytes()).hexdigest()[:8]}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            fetch = [
                "--file",
                pom,
                "dependency:copy-dependencies",
                f"-DoutputDirectory={scratch}/j",
            ]
            subprocess.run([program("mvn", "maven"), "--quiet", "--batch-mode", *fetch], check=True)
            with contextlib.suppress(OSError):
                Path(scratch, "j").rename(folder)
    return folder


class Broker(Server):
    """One KRaft node. `addresses` has its listener for each security protocol."""

    def __init__(self, folder, jvm=QUICK_START, settings=()):
        ports = {name: free_port() for name in (*_LISTENERS, "CONTROLLER")}
        self.addresses = {kind: f"127.0.0.1:{ports[name]}" for name, kind in _LISTENERS.items()}
        self.address, self.authority = self.addresses["PLAINTEXT"], folder / "authority.pem"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.authority)
        (folder / "broker.pem").write_bytes(_keystore(authority.issue_cert("127.0.0.1")))

        listeners = [f"{name}://127.0.0.1:{port}" for name, port in ports.items()]
        protocols = _LISTENERS | {"CONTROLLER": "PLAINTEXT"}
        settings = _SETTINGS | dict(settings)
        settings |= {
            "listeners": ",".join(listeners),
            "advertised.listeners": ",".join(listeners),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "controller.quorum.voters": f"1@127.0.0.1:{ports['CONTROLLER']}",
            "log.dirs": folder / "data",
            "ssl.keystore.location": folder / "broker.pem",
        }
        for name in ("listener.name.sasl", "listener.name.both"):
            users = f' user_{USER}="{PASSWORD}"'
            settings[f"{name}.plain.sasl.jaas.config"] = _LOGIN.format("plain.Plain", users)
            settings[f"{name}.scram-sha-512.sasl.jaas.config"] = _LOGIN.format("scram.Scram", "")
        config = folder / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

        java = [program("java", "default-jre-headless"), *jvm, "-cp", f"{jars()}/*"]
        scram = f"--add-scram=SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
        formatting = [
            "kafka.tools.StorageTool",
            "format",
            "-c",
            config,
            "-t",
            "A" * 21 + "Q",
            scram,
        ]
        subprocess.run([*java, *formatting], check=True, capture_output=True)
        super().__init__([*java, "kafka.Kafka", config], ports["PLAIN"], folder / "broker.log")

    def start(self):
        super().start()
        self._connect()

    def _connect(self):
        self.admin = AdminClient(self.client())
        self.producer = Producer(self.client(**{"linger.ms": 0, "enable.idempotence": True}))
        wait_until(lambda: self.admin.list_topics(timeout=60).brokers, "the broker to register")

    def kill(self):
        self.admin = self.producer = None
        super().kill()

    def client(self, **more):
        quick = {"retry.backoff.ms": 10, "log_level": 0}
        return {"bootstrap.servers": self.address, **quick, **more}

    @contextlib.contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)
            self._connect()  # A client that met the frozen broker may never find it again.

    @contextlib.contextmanager
    def dead(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    def transactional_producer(self):
        producer = Producer(self.client(**{"transactional.id": uuid.uuid4().hex}))
        producer.list_topics(timeout=60)
        producer.init_transactions(60)
        return producer

    def forget_group(self, group):
        """As if its offsets had expired."""
        _result(self.admin.delete_consumer_groups([group]))

    def topic(self, partitions=1, name=None, **config):
        topic = Topic(self, name or f"t-{uuid.uuid4().hex[:12]}")
        config = {key.replace("_", "."): value for key, value in config.items()}
        _result(self.admin.create_topics([NewTopic(topic.name, partitions, 1, config=config)]))
        topic.await_partitions(partitions)
        return topic


class Topic:
    def __init__(self, broker, name):
        self.broker, self.name, self.partitions = broker, name, 0
        self.options = {"bootstrap_servers": broker.address, "topic": name}

    def sql(self, options=()):
        """What goes in a WITH clause."""
        options = {"connector": "kafka", **self.options, **dict(options)}
        return ", ".join(f"'{key}' = '{value}'" for key, value in options.items())

    def await_partitions(self, count):
        self.partitions = count
        self._refresh(self.broker.admin)
        self.ends()
        self._refresh(self.broker.producer)

    def _refresh(self, client):
        def answered():
            # A client's connection may have been closed while another test froze the broker.
            with contextlib.suppress(KafkaException):
                return client.list_topics(self.name, 60)

        wait_until(answered, "the topic's metadata")

    def ends(self, isolation=IsolationLevel.READ_UNCOMMITTED):
        asked = {TopicPartition(self.name, n): OffsetSpec.latest() for n in range(self.partitions)}

        def answered():
            with contextlib.suppress(KafkaException):
                answers = self.broker.admin.list_offsets(asked, isolation_level=isolation)
                return [answers[partition].result().offset for partition in asked]
            # The client caches the leaders, and a broker that thaws may be elected anew.
            self.broker.admin.list_topics(self.name, 60)
            return None

        return wait_until(answered, "the partitions' leaders")

    def grow(self, count):
        _result(self.broker.admin.create_partitions([NewPartitions(self.name, count)]))
        self.await_partitions(count)

    def delete(self):
        admin = self.broker.admin
        _result(admin.delete_topics([self.name]))
        wait_until(lambda: self.name not in admin.list_topics(timeout=60).topics, "the deletion")

    def remove_below(self, offset, partition=0):
        _result(self.broker.admin.delete_records([TopicPartition(self.name, partition, offset)]))

    def send(self, *values, partition=0, producer=None, **fields):
        """Dictionaries go as JSON."""
        producer, errors = producer or self.broker.producer, []
        for value in values:
            payload = json.dumps(value) if isinstance(value, dict) else value
            fields["on_delivery"] = lambda error, _: errors.append(error)
            producer.produce(self.name, payload, partition=partition, **fields)
        producer.flush(60)
        assert errors == [None] * len(values)

    def commit(self, group, offset, partition=0):
        settings = self.broker.client(**{"group.id": group, "enable.auto.commit": False})
        offsets = [TopicPartition(self.name, partition, offset)]

        def is_committed():
            with contextlib.suppress(KafkaException):  # The first commit starts the coordinator.
                return consumer.commit(offsets=offsets, asynchronous=False)

        with contextlib.closing(Consumer(settings)) as consumer:
            wait_until(is_committed, "the commit")

    def has_open_transaction(self):
        return self.ends() != self.ends(IsolationLevel.READ_COMMITTED)

    def messages(self, isolation="read_committed"):
        if isolation == "read_committed":  # A commit takes effect a moment after it has returned.
            wait_until(lambda: not self.has_open_transaction(), "transactions to end")
        settings = {"group.id": "independent", "enable.auto.commit": False, "fetch.wait.max.ms": 1}
        settings |= {"isolation.level": isolation, "enable.partition.eof": True}
        with contextlib.closing(Consumer(self.broker.client(**settings))) as consumer:
            consumer.list_topics(self.name, 60)
            consumer.assign([TopicPartition(self.name, n, 0) for n in range(self.partitions)])
            found, ended = [], set()
            while len(ended) < self.partitions:
                message = consumer.poll(60)
                if not message.error():
                    found.append(message)
                else:
                    assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                    ended.add(message.partition())
        return found

    def rows(self, isolation="read_committed"):
        return [json.loads(message.value()) for message in self.messages(isolation)]

    def latest_rows(self):
        """What compaction would leave."""
        latest = {message.key(): message.value() for message in self.messages()}
        return [json.loads(value) for value in latest.values() if value is not None]


def _result(futures):
    return [future.result(60) for future in futures.values()]


def _keystore(certificate):
    """Kafka reads a key only as PKCS #8."""
    key = forms.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    return pkcs8 + certificate.cert_chain_pems[0].bytes()
