<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>gauss-cdc</groupId>
    <artifactId>gauss-cdc-jvm</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>gauss-cdc-seatunnel</artifactId>

  <dependencies>
    <dependency>
      <groupId>gauss-cdc</groupId>
      <artifactId>gauss-cdc-core</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>gauss-cdc</groupId>
      <artifactId>gauss-cdc-core</artifactId>
      <version>${project.version}</version>
      <type>test-jar</type>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.apache.seatunnel</groupId>
      <artifactId>seatunnel-starter</artifactId>
      <version>2.3.8</version>
      <exclusions>
        <!-- The starter's jar holds them all. -->
        <exclusion>
          <groupId>*</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
      <scope>provided</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-shade-plugin</artifactId>
      </plugin>
    </plugins>
  </build>
</project>
