# The same broker as server.properties.
broker:
  id: 2
  rack: zone-b
listeners:
  - INSIDE://127.0.0.1:9093
  - OUTSIDE://0.0.0.0:9092
advertised.listeners: INSIDE://127.0.0.1:9093,OUTSIDE://localhost:9092
listener.security.protocol.map:
  INSIDE: PLAINTEXT
  OUTSIDE: PLAINTEXT
inter.broker.listener.name: INSIDE

log:
  dirs: [/data/one, /data/two]
  retention.hours: 72
  segment:
    bytes: 536870912
  cleaner.min.cleanable.ratio: 0.25
auto.create.topics.enable: false
num.io.threads: 16

zookeeper.connect: 127.0.0.1:2181,127.0.0.1:2182/kafka
