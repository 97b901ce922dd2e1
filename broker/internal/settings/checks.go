package settings

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/klamm/klamm/coordinator"
)

var (
	logLevels      = []string{"trace", "debug", "info", "warn", "error"}
	versionShape   = regexp.MustCompile(`^(0\.(8|9|10|11)|1\.[01]|2\.[0-8]|3\.\d|4\.0)(\.\d+)*(-IV\d)?$`)
	throttledShape = regexp.MustCompile(`^(\*|(\d+:\d+)?(,(\d+:\d+)?)*)$`)

	logLevel = rule{
		words:  oneOf(logLevels...).words,
		accept: func(v value) bool { return slices.Contains(logLevels, strings.ToLower(v.text)) },
	}
	zooKeeperAddress = rule{
		words:  "a comma-separated list of host:port and then an optional /path, such as zk1:2181,zk2:2181/kafka",
		accept: func(v value) bool { _, _, err := coordinator.ParseConnect(v.text); return err == nil },
	}
	folderList = rule{
		words:  "a comma-separated list of one or more different folders",
		accept: func(v value) bool { return areDifferentFolders(nonEmpty(v.text)) },
	}
	kafkaVersion = rule{
		words:  "a Kafka version, such as 3.0",
		accept: func(v value) bool { return versionShape.MatchString(v.text) },
	}
	throttledReplicas = rule{
		words:  "* or a comma-separated list of partition:broker",
		accept: func(v value) bool { return throttledShape.MatchString(v.text) },
	}
)

func areDifferentFolders(dirs []string) bool {
	seen := map[string]bool{}
	for _, dir := range dirs {
		seen[filepath.Clean(dir)] = true
	}
	return len(dirs) > 0 && len(seen) == len(dirs)
}

// checker looks for faults that lie between settings. It passes over those
// already rejected, whose defaults would only raise false alarms.
type checker struct {
	*Settings
	report   *report
	rejected map[string]bool
}

func (s *Settings) crossCheck(r *report, rejected map[string]bool) {
	c := checker{s, r, rejected}
	if !c.IsSet(ZooKeeperConnect) && !c.anyRejected("zookeeper.connect") {
		r.fail("", "zookeeper.connect is not set; give ZooKeeper's address in the file, in KAFKA_ZOOKEEPER_CONNECT or as --override zookeeper.connect=localhost:2181")
	}
	if !c.IsSet(logDirsKey) && !c.IsSet(logDirKey) && !c.anyRejected("log.dirs", "log.dir") {
		r.fail("", "log.dirs is not set; give it a folder for the records. Kafka's default is /tmp/kafka-logs, which the system may empty: "+
			"to keep records that are there, move that folder and name its new place, or set log.dirs=/tmp/kafka-logs")
	}
	c.chroot()
	c.identity()
	c.listeners()
	c.ineffectiveSafeguards()
	if c.Int(MaxConnectionsPerIP) == 0 && len(c.HostLimits()) == 0 {
		c.fail("max.connections.per.ip", "is 0, which lets nobody in without max.connections.per.ip.overrides")
	}
	c.ordered(ReplicaFetchWaitMax, ReplicaSocketTimeout)
	c.ordered(ReplicaFetchWaitMax, ReplicaLagTimeMax)
	c.ordered(GroupMinSessionTimeout, GroupMaxSessionTimeout)
	c.consumerProtocol()
	c.ordered(minCompactionLagKey, maxCompactionLagKey)
}

// chroot warns of a path that is repeated after each server. The cluster does live under the odd name
// that this makes, so the usual spelling would lead to another, empty tree.
func (c checker) chroot() {
	hosts, chroot, _ := coordinator.ParseConnect(c.String(ZooKeeperConnect))
	if strings.Contains(chroot, ",") {
		c.report.warn(c.origin("zookeeper.connect"), "zookeeper.connect names only %s, and the chroot %q: all from the first slash on is the path, as for Kafka. "+
			"To add servers, put them before that slash and keep the path as it is", strings.Join(hosts, ","), chroot)
	}
}

// ineffectiveSafeguards warns of settings that are valid, as in Kafka, but do not give the protection
// that they seem to.
func (c checker) ineffectiveSafeguards() {
	if users := c.String(SuperUsers); strings.Contains(strings.ReplaceAll(users, " ", ""), ",User:") {
		c.report.warn("", "super.users is %q, but only a semicolon separates principals", users)
	}
	if strings.EqualFold(c.String(SSLClientAuth), "none") || len(c.report.problems) > 0 {
		return
	}
	for _, l := range c.Listeners() {
		if own := ListenerKey(l.Name, "ssl.client.auth"); l.Encrypts() && l.UsesSASL() && !c.isSet(own) {
			c.report.warn("", "ssl.client.auth does not reach the SASL_SSL listener %s, which asks for no certificate; set %s", l.Name, own)
		}
	}
}

func (c checker) anyRejected(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return c.rejected[key] })
}

func (c checker) origin(key string) string {
	if a, ok := c.inForce[key]; ok {
		return a.origin
	}
	return "default"
}

func (c checker) shown(key string) string { return brokerSettings[key].quote(c.resolved(key).text) }

// fail reports a problem in a sentence whose subject is key.
func (c checker) fail(key, format string, args ...any) {
	c.report.fail(c.origin(key), "%s %s", key, fmt.Sprintf(format, args...))
}

func (c checker) ordered(low, high Span) {
	if !c.anyRejected(low.name, high.name) && c.Int64(low) > c.Int64(high) {
		c.fail(low.name, "is %d; it must not be above %s, which is %d (%s)", c.Int64(low), high.name, c.Int64(high), c.origin(high.name))
	}
}

func (c checker) identity() {
	if c.anyRejected("broker.id", "node.id", "broker.id.generation.enable", "reserved.broker.max.id") {
		return
	}
	id, generated := c.Int(BrokerID), c.Bool(BrokerIDGenerationEnable)
	switch {
	case id != c.Int(nodeIDKey):
		c.fail("broker.id", "is %d, but node.id is %d (%s); they name the same thing, so keep one", id, c.Int(nodeIDKey), c.origin("node.id"))
	case generated && id > c.Int(ReservedBrokerMaxID):
		c.fail("broker.id", "is %d; it must not be above reserved.broker.max.id (%d) unless broker.id.generation.enable is false", id, c.Int(ReservedBrokerMaxID))
	case !generated && id < 0:
		c.fail("broker.id", "must be 0 or more, because broker.id.generation.enable is false (%s)", c.origin("broker.id.generation.enable"))
	}
}
