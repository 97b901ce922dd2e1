<!-- A release whose consumer keeps its group in ZooKeeper by itself. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>klamm</groupId>
  <artifactId>kafka-0.10</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.12</artifactId>
      <version>0.10.2.2</version>
    </dependency>
  </dependencies>
</project>
