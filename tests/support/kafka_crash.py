"""Runs the command, and dies in its first Kafka transaction, with the rows and marker sent."""

import os
import signal

from confluent_kafka import Producer


class DyingProducer(Producer):
    def commit_transaction(self, timeout):
        self.flush(timeout)
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    from tailrace.cli.main import main
    from tailrace.connectors.kafka import producing

    producing.Producer = DyingProducer
    main()
