"""Writes one record with each librdkafka settings file, and prints "in" or "refused" for each."""
import sys

from confluent_kafka import KafkaError, Producer

for path in sys.argv[2:]:
    settings = dict(line.strip().split("=", 1) for line in open(path) if "=" in line)
    outcomes = []

    def failed(error, outcomes=outcomes):
        if error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL) or "alert" in error.str():
            outcomes.append("refused")

    producer = Producer(settings, error_cb=failed)
    producer.produce(sys.argv[1], b"python", on_delivery=lambda error, _, outcomes=outcomes: outcomes.append(str(error or "in")))
    while not outcomes:
        producer.poll(0.05)
    print(outcomes[0])
    producer.purge()
    del producer
