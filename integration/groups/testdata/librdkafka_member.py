"""A librdkafka consumer. See member_test.go for what it must do."""

import signal
import sys
import threading

from confluent_kafka import Consumer


def main(bootstrap: str, group: str, topic: str, name: str, assignor: str) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    consumer = Consumer({
        "bootstrap.servers": bootstrap,
        "group.id": group,
        "client.id": name,
        "partition.assignment.strategy": assignor,
        "auto.offset.reset": "latest",
        "enable.auto.offset.store": False,
        "auto.commit.interval.ms": 100,
        "session.timeout.ms": 4000,
        "heartbeat.interval.ms": 200,
    })
    consumer.subscribe([topic])
    while not stopping.is_set():
        message = consumer.poll(0.1)
        if message is None:
            continue
        if message.error():
            print(message.error(), file=sys.stderr)
            continue
        print(message.partition(), message.offset(), flush=True)
        consumer.store_offsets(message)
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
