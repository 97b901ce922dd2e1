"""A librdkafka consumer. See member_test.go for what it must do. Further arguments are settings."""

import functools
import os
import signal
import sys
import threading

from confluent_kafka import Consumer, TopicPartition


def note(name: str, event: str, _: Consumer, partitions: list[TopicPartition]) -> None:
    with open(os.environ.get("MEMBER_HISTORY", os.devnull), "ab", buffering=0) as history:
        for p in partitions:
            history.write(f"{name} {event} {p.topic}-{p.partition}\n".encode())


def main(bootstrap: str, group: str, topic: str, name: str, *pairs: str) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    settings = {
        "bootstrap.servers": bootstrap,
        "group.id": group,
        "client.id": name,
        "auto.offset.reset": "latest",
        "enable.auto.offset.store": False,
        "auto.commit.interval.ms": 100,
        **dict(pair.split("=", 1) for pair in pairs),
    }
    if settings.get("group.protocol") != "consumer":
        settings = {"session.timeout.ms": 4000, "heartbeat.interval.ms": 200, **settings}
    consumer = Consumer(settings)
    consumer.subscribe(
        [topic],
        on_assign=functools.partial(note, name, "assigned"),
        on_revoke=functools.partial(note, name, "revoked"),
        on_lost=functools.partial(note, name, "lost"),
    )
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
