"""A real Kafka broker on loopback, from the jars that `make kafka` fetches.

To try things by hand, `python -m support.broker` in tests/ keeps one up for an hour.
"""

import contextlib
import datetime
import ipaddress
import itertools
import secrets
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.private_slurm import free_ports
from support.processes import wait_until

JARS = Path(__file__).parents[2] / "build/kafka"
SETTINGS = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{ports[1]}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{ports[0]},CONTROLLER://127.0.0.1:{ports[1]},SASL_SSL://127.0.0.1:{ports[2]}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_ssl.plain.sasl.jaas.config=\
  org.apache.kafka.common.security.plain.PlainLoginModule required user_physicist="{password}";
ssl.keystore.type=PEM
ssl.keystore.location={folder}/broker.pem
log.dirs={folder}/topics
log.cleaner.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
broker.heartbeat.interval.ms=200
broker.session.timeout.ms=2000
"""


class Broker:
    """A broker with a plain and a SASL_SSL listener, which a test may kill and start again."""

    def __init__(self, folder, java_options):
        assert JARS.is_dir(), "run `make kafka`, which needs Java 17 and Maven"
        self.folder, self.password, self._names = folder, secrets.token_hex(12), itertools.count()
        self._java = ["java", "-Xmx512m", "-XX:+UseSerialGC", *java_options, "-cp", f"{JARS}/*"]
        ports = free_ports(3)
        self.port = ports[0]
        self.address, self.secure_address = (f"127.0.0.1:{port}" for port in ports[::2])
        self.certificate = write_certificate(folder)
        self._settings = folder / "server.properties"
        self._settings.write_text(
            SETTINGS.format(folder=folder, ports=ports, password=self.password)
        )
        storage = ["kafka.tools.StorageTool", "format", "-t", "A" * 21 + "g", "-c", self._settings]
        subprocess.run([*self._java, *storage], check=True, capture_output=True, timeout=120)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            command = [*self._java, "kafka.Kafka", self._settings]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

        def is_listening():
            assert self.process.poll() is None, (self.folder / "log").read_text()[-3000:]
            with socket.socket() as probe:
                return not probe.connect_ex(("127.0.0.1", self.port))

        wait_until(is_listening)

    def kill(self):
        self.process.kill()
        self.process.wait(30)

    def client_settings(self, **more):
        return {"bootstrap.servers": self.address, "log_level": 0} | more

    def new_topic(self, n_partitions=3, max_message_bytes=2**24):
        name, admin = f"topic{next(self._names)}", AdminClient(self.client_settings())
        wanted = NewTopic(name, n_partitions, config={"max.message.bytes": str(max_message_bytes)})
        admin.create_topics([wanted])[name].result(60)
        wait_until(lambda: admin.list_topics(timeout=60).topics.get(name))
        return Topic(self, name, n_partitions)


class Topic:
    """One topic, written and read with confluent-kafka alone."""

    def __init__(self, broker, name, n_partitions):
        self.name, self.url = name, f"kafka://{broker.address}/{name}"
        self._broker, self._partitions = broker, range(n_partitions)
        self._turns = itertools.cycle(self._partitions)

    def publish(self, *messages):
        """Publish to the partitions in turn, and wait until the broker has every message."""
        errors = []
        producer = Producer(
            self._broker.client_settings(**{"message.max.bytes": 2**24, "retry.backoff.ms": 10})
        )
        for message in messages:
            producer.produce(
                self.name,
                message,
                partition=next(self._turns),
                on_delivery=lambda error, _: errors.append(error),
            )
        producer.flush(60)
        assert errors == [None] * len(messages)

    def read(self):
        with self._consumer("reader") as consumer:
            consumer.assign([TopicPartition(self.name, number, 0) for number in self._partitions])
            values, unfinished = [], set(self._partitions)
            while unfinished:
                message = consumer.poll(60)
                if message.error() is None:
                    values.append(message.value())
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(message.partition())
            return values

    def committed(self):
        """Return the offset of Intershot's consumer group in each partition, or 0 for none."""
        with self._consumer(f"intershot.{self.name}") as consumer:
            found = consumer.committed(
                [TopicPartition(self.name, number) for number in self._partitions], 60
            )
            return [max(0, entry.offset) for entry in found]

    def _consumer(self, group):
        settings = {"group.id": group, "enable.partition.eof": True, "enable.auto.commit": False}
        settings["fetch.wait.max.ms"] = 10
        return contextlib.closing(Consumer(self._broker.client_settings(**settings)))


def write_certificate(folder):
    """Write the broker's key store, and return the path of its certificate for 127.0.0.1."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test broker"), datetime.timedelta(days=1)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    certificate = builder.add_extension(host, False).sign(key, hashes.SHA256()).public_bytes(pem)
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "broker.pem").write_bytes(private + certificate)
    (folder / "ca.pem").write_bytes(certificate)
    return folder / "ca.pem"


@contextlib.contextmanager
def running_broker(parent=None, java_options=("-XX:TieredStopAtLevel=1",)):
    """Yield a started broker. The default Java options make it start sooner, but run slower."""
    with tempfile.TemporaryDirectory(prefix="kafka-", dir=parent) as folder:
        broker = Broker(Path(folder), java_options)
        try:
            broker.start()
            yield broker
        finally:
            broker.kill()


if __name__ == "__main__":
    with running_broker() as running, contextlib.suppress(KeyboardInterrupt):
        print(running.new_topic().url, flush=True)
        time.sleep(3600)
