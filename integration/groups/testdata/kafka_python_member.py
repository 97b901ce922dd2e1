"""A kafka-python consumer. See member_test.go for what it must do."""

import signal
import sys
import threading

from kafka import KafkaConsumer


def main(bootstrap: str, group: str, topic: str, name: str) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=bootstrap.split(","),
        group_id=group,
        client_id=name,
        auto_offset_reset="latest",
        auto_commit_interval_ms=100,
        session_timeout_ms=4000,
        heartbeat_interval_ms=200,
    )
    while not stopping.is_set():
        for messages in consumer.poll(timeout_ms=1000).values():
            for message in messages:
                print(message.partition, message.offset, flush=True)
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
