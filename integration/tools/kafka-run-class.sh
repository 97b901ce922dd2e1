#!/bin/sh
# Runs a Java class with this Kafka release's jars, under the environment
# variables that Kafka's own launcher reads. The defaults favour a quick start.
home=$(cd "$(dirname "$0")/.." && pwd)
: "${KAFKA_HEAP_OPTS:=-Xmx512m}"
: "${KAFKA_JVM_PERFORMANCE_OPTS:=-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote}"
: "${KAFKA_LOG4J_OPTS:=-Dlog4j.configuration=file:$home/config/log4j.properties -Dorg.slf4j.simpleLogger.defaultLogLevel=${KAFKA_LOG_LEVEL:-warn} -Dkafka.log.level=${KAFKA_LOG_LEVEL:-warn}}"
# shellcheck disable=SC2086 # each variable holds several flags
exec "${JAVA_HOME:+$JAVA_HOME/bin/}java" $KAFKA_HEAP_OPTS $KAFKA_JVM_PERFORMANCE_OPTS $KAFKA_LOG4J_OPTS $KAFKA_OPTS \
	-cp "$home/libs/*${CLASSPATH:+:$CLASSPATH}" "$@"
