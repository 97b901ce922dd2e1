# The settings of server.properties, as YAML. Keys may be dotted, nested or both.

broker:
  id: 1 # different on each broker
  # rack: zone-a

# All servers of the ensemble, such as zk1:2181,zk2:2181,zk3:2181/kafka
zookeeper.connect: localhost:2181

log:
  dirs: [/var/lib/klamm/data] # one folder for each disk
  retention.hours: 168

# This listener lets anyone in: docs/security.md says how to close it.
listeners:
  - PLAINTEXT://:9092
# Where clients and other brokers find this one. Without it, the machine's host name.
# advertised.listeners: PLAINTEXT://broker-1.example.com:9092

# A write with acks=all is on two brokers, and one of three may be down.
default.replication.factor: 3
min.insync.replicas: 2
auto.create.topics.enable: false

# Metrics, health checks and the console. Set a password before you open it to the network.
klamm.http:
  address: 127.0.0.1:9192
  # password:
