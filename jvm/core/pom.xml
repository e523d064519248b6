<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>gauss-cdc</groupId>
    <artifactId>gauss-cdc-jvm</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>gauss-cdc-core</artifactId>

  <build>
    <resources>
      <resource>
        <directory>../target/native</directory>
        <targetPath>gausscdc/native/${os.name}-${os.arch}</targetPath>
      </resource>
    </resources>
    <plugins>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <executions>
          <execution>
            <goals>
              <goal>test-jar</goal>
            </goals>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
