<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars that install-kafka.sh copies into .tools/strimzi-oauth/libs, for a Java broker's class path. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>klamm</groupId>
  <artifactId>strimzi-oauth</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>io.strimzi</groupId>
      <artifactId>kafka-oauth-server</artifactId>
      <version>0.15.0</version>
    </dependency>
    <dependency>
      <groupId>io.strimzi</groupId>
      <artifactId>kafka-oauth-client</artifactId>
      <version>0.15.0</version>
    </dependency>
  </dependencies>
</project>
