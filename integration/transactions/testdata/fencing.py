"""The story of clients_test.go. Arguments: bootstrap list, and a name for topic, group and id."""

import sys

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

bootstrap, name = sys.argv[1:]
group = Consumer({"bootstrap.servers": bootstrap, "group.id": name})


def start() -> Producer:
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": name})
    producer.init_transactions()
    producer.list_topics(name)
    return producer


def write(producer: Producer, value: str, partition: int, offset: int) -> None:
    producer.begin_transaction()
    for p in range(3):
        producer.produce(name, value, partition=p)
    producer.send_offsets_to_transaction([TopicPartition(name, partition, offset)], group.consumer_group_metadata())
    producer.flush()


zombie = start()
write(zombie, "first", 0, 10)
zombie.commit_transaction()
write(zombie, "aborted", 0, 20)
zombie.abort_transaction()
write(zombie, "zombie", 2, 30)
successor = start()
try:
    zombie.commit_transaction()
except KafkaException as e:
    if e.args[0].code() == KafkaError._FENCED:
        print("fenced")
write(successor, "second", 1, 40)
successor.commit_transaction()
group.close()
