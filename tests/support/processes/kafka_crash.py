"""Runs the command, and dies in its first Kafka transaction that has rows, before its commit."""

import os
import signal

from confluent_kafka import Producer


class DyingProducer(Producer):
    has_rows = False

    def produce(self, *arguments):
        self.has_rows = True
        super().produce(*arguments)

    def commit_transaction(self, timeout):
        if not self.has_rows:
            return super().commit_transaction(timeout)
        self.flush(timeout)
        return os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    from tailrace.cli.main import main
    from tailrace.connectors.kafka.sink import producing

    producing.Producer = DyingProducer
    main()
