package zkserver

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// Kafka's jars log through log4j and ZooKeeper's own release through logback.
// Without settings the first says nothing and the second far too much.
const (
	log4jSettings = `log4j.rootLogger=INFO, out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.PatternLayout
log4j.appender.out.layout.ConversionPattern=%d %p %c{1}: %m%n
`
	logbackSettings = `<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%d %p %c{0}: %m%n</pattern></encoder>
  </appender>
  <root level="INFO"><appender-ref ref="out"/></root>
</configuration>
`
)

func (c Config) check() error {
	switch {
	case c.Dir == "":
		return errors.New("ZooKeeper needs a folder")
	case c.Port < 1 || c.Port > 65535:
		return fmt.Errorf("ZooKeeper's port must be from 1 to 65535, not %d", c.Port)
	case c.Tick != 0 && c.Tick < time.Millisecond:
		return fmt.Errorf("ZooKeeper's tick must be 1ms or more, not %s", c.Tick)
	case len(c.Ensemble) > 0 && (c.ID < 1 || c.ID > len(c.Ensemble)):
		return fmt.Errorf("ZooKeeper's id must be from 1 to %d, the size of its ensemble, not %d", len(c.Ensemble), c.ID)
	}
	return nil
}

func (c Config) writeFiles() error {
	if err := os.MkdirAll(filepath.Join(c.Dir, "data"), 0o755); err != nil {
		return err
	}
	files := map[string]string{"zoo.cfg": c.zooCfg(), "log4j.properties": log4jSettings, "logback.xml": logbackSettings}
	if len(c.Ensemble) > 0 {
		files[filepath.Join("data", "myid")] = strconv.Itoa(c.ID) + "\n"
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(c.Dir, name), []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// zooCfg uses paths relative to Dir, so that no folder name needs escaping.
func (c Config) zooCfg() string {
	tick := cmp.Or(c.Tick, 2*time.Second)
	lines := []string{
		"dataDir=./data",
		"clientPortAddress=127.0.0.1",
		fmt.Sprintf("clientPort=%d", c.Port),
		fmt.Sprintf("tickTime=%d", tick.Milliseconds()),
		// The default silently caps sessions at 20 ticks.
		fmt.Sprintf("maxSessionTimeout=%d", max(20*tick, 2*time.Minute).Milliseconds()),
		fmt.Sprintf("initLimit=%d", max(10, int64(10*time.Second/tick))),
		fmt.Sprintf("syncLimit=%d", max(5, int64(2*time.Second/tick))),
		"maxClientCnxns=0",
		"admin.enableServer=false",
		"4lw.commands.whitelist=srvr,ruok,mntr,cons,dump,wchs,envi,dirs",
		"autopurge.purgeInterval=1",
	}
	if c.Quick {
		lines = append(lines, "preAllocSize=4096") // in KiB; the default is 64 MiB a log
	}
	for i, member := range c.Ensemble {
		lines = append(lines, fmt.Sprintf("server.%d=%s", i+1, member))
	}
	return strings.Join(append(lines, c.Settings...), "\n") + "\n"
}

func (c Config) javaArguments(install Install) []string {
	arguments := []string{"-Xmx512m"}
	if c.Quick {
		arguments = []string{"-Xms32m", "-Xmx256m", "-Xss256k", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"}
	}
	return append(append(arguments, c.Flags...),
		"-XX:-UsePerfData", "-XX:+ExitOnOutOfMemoryError",
		"-Dlog4j.configuration=file:log4j.properties", "-Dlogback.configurationFile=logback.xml",
		"-Dzookeeper.jmx.log4j.disable=true",
		"-cp", install.ClassPath,
		// This main class also runs a lone server, and it alone purges old snapshots.
		"org.apache.zookeeper.server.quorum.QuorumPeerMain", "./zoo.cfg")
}
