package settings

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// bitnami stands for bitnami/kafka. Where its releases differ, klamm follows the last with ZooKeeper.
var bitnami = image{
	read: (*sources).readBitnami,
	logDirs: func(*sources) string {
		if exists(inImage(filepath.Dir(bitnamiVolume))) {
			return inImage(bitnamiVolume + "/data")
		}
		return ""
	},
}

const (
	bitnamiVolume, bitnamiHome = "/bitnami/kafka", "/opt/bitnami/kafka"
	// bitnamiSecurity matches what follows KAFKA_ in the variables for TLS and logins.
	bitnamiSecurity = `CLIENT_(USERS|PASSWORDS)|INTER_BROKER_(USER|PASSWORD)|CERTIFICATE_PASSWORD|(CFG_)?TLS_.*|ZOOKEEPER_(PROTOCOL|USER|PASSWORD|TLS_.*)`
)

var (
	bitnamiSign = regexp.MustCompile(`^(BITNAMI_(APP_NAME|DEBUG)|KAFKA_(` + bitnamiSecurity + `)(_FILE)?)$`)
	bitnamiOwn  = regexp.MustCompile(`^KAFKA_(` + bitnamiSecurity + `|BROKER_(USER|PASSWORD)|CLIENT_(LISTENER(_NAME)?|SASL_MECHANISM)|CONTROLLER_(USER|PASSWORD)|` +
		`(BASE|VOLUME|DATA|CONF|MOUNTED_CONF|CERTS|INITSCRIPTS|LOG)_DIR|CONF_FILE|DAEMON_.*|EXTRA_FLAGS|ENABLE_KRAFT|.*KRAFT_.*|.*_COMMAND|` +
		`CFG_MAX_(REQUEST_SIZE|PARTITION_FETCH_BYTES))$`)

	// bitnamiUnprefixed lists the settings that the image also takes without CFG_. That form then wins.
	bitnamiUnprefixed = strings.Fields(`advertised.listeners auto.create.topics.enable broker.id controller.quorum.voters default.replication.factor
		delete.topic.enable inter.broker.listener.name listener.security.protocol.map listeners log.dirs log.flush.interval.messages log.flush.interval.ms
		log.message.format.version log.retention.bytes log.retention.hours log.segment.bytes message.max.bytes node.id num.io.threads num.network.threads
		num.partitions num.recovery.threads.per.data.dir offsets.topic.replication.factor process.roles socket.receive.buffer.bytes socket.request.max.bytes
		socket.send.buffer.bytes ssl.endpoint.identification.algorithm transaction.state.log.min.isr transaction.state.log.replication.factor
		zookeeper.connect zookeeper.connection.timeout.ms`)
	// bitnamiRenamed maps the image's early names, as nameFor spells them, to Kafka's.
	bitnamiRenamed = map[string]string{
		"logs.dirs": "log.dirs", "segment.bytes": "log.segment.bytes", "max.message.bytes": "message.max.bytes",
		"zookeeper.connect.timeout.ms": "zookeeper.connection.timeout.ms",
	}

	securitySetting = regexp.MustCompile(`(^|\.)(ssl|sasl|acl|security|authorizer|principal|super)\.|policy\.class`)
)

func (s *sources) readBitnami() error {
	s.readBitnamiFiles()
	s.refuseVariable("KAFKA_EXTRA_FLAGS", "Give its --override to klamm itself")
	if slices.Contains([]string{"yes", "true", "1"}, strings.ToLower(s.env["KAFKA_ENABLE_KRAFT"])) {
		s.refuseVariable("KAFKA_ENABLE_KRAFT", "This is a KRaft node's variable, and klamm keeps its metadata in ZooKeeper")
	}
	s.bitnamiJAASFile()
	plain, prefixed := s.readVariables(bitnamiOwn)

	if mounted := filepath.Join(s.bitnamiMountedConfig(), "server.properties"); !s.hasFile && exists(mounted) {
		if err := s.readFile(mounted); err != nil {
			return err
		}
		s.leaveOut(slices.Concat(plain, prefixed, s.bitnamiClientAuth()), "beside "+mounted, "Move it into that file")
		s.bitnamiZooKeeper()
		return nil
	}

	s.variables = prefixed
	var ignored []assignment
	for _, a := range plain {
		if a.name = cmp.Or(bitnamiRenamed[a.name], a.name); slices.Contains(bitnamiUnprefixed, a.name) {
			s.variables = append(s.variables, a)
		} else {
			ignored = append(ignored, a)
		}
	}
	for _, command := range []string{"KAFKA_BROKER_ID_COMMAND", "BROKER_ID_COMMAND"} {
		if s.env[command] != "" && !s.hasAny("broker.id") {
			s.derive(command, "broker.id", s.runCommand(command))
		}
	}
	if !s.hasFile {
		s.sampleDefaults()
	}
	s.bitnamiTLS()
	s.bitnamiSASL()
	s.bitnamiZooKeeper()
	s.leaveOut(ignored, "unless it begins with KAFKA_CFG_", "Rename it")
	return nil
}

// readBitnamiFiles sets each variable X for which X_FILE names a file.
func (s *sources) readBitnamiFiles() {
	for _, variable := range sortedNames(s.env) {
		base, ok := strings.CutSuffix(variable, "_FILE")
		rest, prefixed := strings.CutPrefix(base, "KAFKA_CFG_")
		if !ok || variable == "KAFKA_TLS_TRUSTSTORE_FILE" || variable == "KAFKA_ZOOKEEPER_TLS_TRUSTSTORE_FILE" {
			continue // those two name the store itself
		}
		if bitnamiOwn.MatchString(base) || base == "KAFKA_OPTS" || prefixed && lookup(nameFor(rest)) != nil {
			if path := s.env[variable]; path != "" {
				s.env[base] = s.readSecret(variable, path)
			}
			delete(s.env, variable)
		}
	}
}

// leaveOut deals with variables that the image ignores, but for klamm's own. To heed one would change a
// running cluster, say by shortening its retention. If it concerns security, the operator must decide.
func (s *sources) leaveOut(variables []assignment, when, cure string) {
	for _, a := range variables {
		switch raw := strings.TrimSpace(a.raw); {
		case strings.HasPrefix(a.name, "klamm."):
			s.variables = append(s.variables, a)
		case raw == "" || raw == s.text(a.name):
		case lookup(a.name) == nil:
			s.report.warn(a.origin, "ignored: this is neither a setting nor a variable of the bitnami image")
		case securitySetting.MatchString(a.name):
			s.report.fail(a.origin, "the bitnami image ignores this %s, and klamm refuses to ignore it. %s, or remove it", when, cure)
		default:
			s.report.warn(a.origin, "ignored, as the bitnami image ignores it %s", when)
		}
	}
}

func (s *sources) bitnamiMountedConfig() string {
	return cmp.Or(s.env["KAFKA_MOUNTED_CONF_DIR"], inImage(bitnamiVolume+"/config"))
}

// bitnamiConfig finds a file of the image's config folder, over which the script copies the mounted one.
func (s *sources) bitnamiConfig(name string) (path string, found bool) {
	if path = filepath.Join(s.bitnamiMountedConfig(), name); exists(path) {
		return path, true
	}
	path = inImage(bitnamiHome + "/config/" + name)
	return path, exists(path)
}
