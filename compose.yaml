# Three ZooKeepers and three brokers: docker compose up --build --wait
#
# From this machine:    127.0.0.1:9092, 9093 and 9094; the console at http://127.0.0.1:9192
# From other services:  broker-1:9092, broker-2:9092 and broker-3:9092
name: klamm

x-zookeeper: &zookeeper
  image: zookeeper:3.9
  restart: unless-stopped
  healthcheck:
    test: [CMD, zkServer.sh, status]
    interval: 10s
    timeout: 10s
    start_period: 1m

x-zookeeper-settings: &zookeeper-settings
  ZOO_SERVERS: server.1=zookeeper-1:2888:3888;2181 server.2=zookeeper-2:2888:3888;2181 server.3=zookeeper-3:2888:3888;2181
  ZOO_AUTOPURGE_PURGEINTERVAL: "1"
  ZOO_ADMINSERVER_ENABLED: "false"

x-broker: &broker
  build:
    context: .
    dockerfile: cmd/klamm/packaging/Dockerfile
  restart: unless-stopped
  stop_grace_period: 5m
  depends_on:
    zookeeper-1: {condition: service_healthy}
    zookeeper-2: {condition: service_healthy}
    zookeeper-3: {condition: service_healthy}
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9192/readyz"]
    interval: 5s
    timeout: 3s
    start_period: 5m

x-broker-settings: &broker-settings
  KAFKA_ZOOKEEPER_CONNECT: zookeeper-1:2181,zookeeper-2:2181,zookeeper-3:2181
  KAFKA_LOG_DIRS: /var/lib/klamm/data
  KAFKA_LISTENERS: NETWORK://:9092,HOST://:19092
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: NETWORK:PLAINTEXT,HOST:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: NETWORK
  KAFKA_DEFAULT_REPLICATION_FACTOR: "3"
  KAFKA_MIN_INSYNC_REPLICAS: "2"
  KAFKA_KLAMM_HTTP_ADDRESS: ":9192"

services:
  zookeeper-1:
    <<: *zookeeper
    environment:
      <<: *zookeeper-settings
      ZOO_MY_ID: "1"
    ports: ["127.0.0.1:2181:2181"]
    volumes: ["zookeeper-1-data:/data", "zookeeper-1-log:/datalog"]

  zookeeper-2:
    <<: *zookeeper
    environment:
      <<: *zookeeper-settings
      ZOO_MY_ID: "2"
    ports: ["127.0.0.1:2182:2181"]
    volumes: ["zookeeper-2-data:/data", "zookeeper-2-log:/datalog"]

  zookeeper-3:
    <<: *zookeeper
    environment:
      <<: *zookeeper-settings
      ZOO_MY_ID: "3"
    ports: ["127.0.0.1:2183:2181"]
    volumes: ["zookeeper-3-data:/data", "zookeeper-3-log:/datalog"]

  broker-1:
    <<: *broker
    environment:
      <<: *broker-settings
      KAFKA_BROKER_ID: "1"
      KAFKA_ADVERTISED_LISTENERS: NETWORK://broker-1:9092,HOST://127.0.0.1:9092
    ports: ["127.0.0.1:9092:19092", "127.0.0.1:9192:9192"]
    volumes: ["broker-1:/var/lib/klamm"]

  broker-2:
    <<: *broker
    environment:
      <<: *broker-settings
      KAFKA_BROKER_ID: "2"
      KAFKA_ADVERTISED_LISTENERS: NETWORK://broker-2:9092,HOST://127.0.0.1:9093
    ports: ["127.0.0.1:9093:19092", "127.0.0.1:9193:9192"]
    volumes: ["broker-2:/var/lib/klamm"]

  broker-3:
    <<: *broker
    environment:
      <<: *broker-settings
      KAFKA_BROKER_ID: "3"
      KAFKA_ADVERTISED_LISTENERS: NETWORK://broker-3:9092,HOST://127.0.0.1:9094
    ports: ["127.0.0.1:9094:19092", "127.0.0.1:9194:9192"]
    volumes: ["broker-3:/var/lib/klamm"]

volumes:
  zookeeper-1-data:
  zookeeper-1-log:
  zookeeper-2-data:
  zookeeper-2-log:
  zookeeper-3-data:
  zookeeper-3-log:
  broker-1:
  broker-2:
  broker-3:
