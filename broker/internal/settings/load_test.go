package settings

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// required is the least that loads without a warning.
var required = []string{"KAFKA_ZOOKEEPER_CONNECT=127.0.0.1:2181", "KAFKA_LOG_DIR=/data"}

func writeFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustLoad(t *testing.T, overrides ...string) *Settings {
	t.Helper()
	s, _, err := Load("", required, overrides)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func assertContains(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("missing %q in:\n%s", part, got)
		}
	}
}

func message(err error) string {
	if err == nil {
		return "no error"
	}
	return err.Error()
}

// given returns every setting that has been set, in canonical form.
func given(s *Settings) map[string]string {
	values := map[string]string{}
	for name, a := range s.inForce {
		values[name] = a.value.text
	}
	return values
}

func TestLaterSourcesWin(t *testing.T) {
	file := writeFile(t, "server.properties", "num.partitions=1\nbroker.id=1\ngroup.max.size=1\nlog.segment.bytes=100\nmessage.max.bytes=1\nmin.insync.replicas=1\n")
	environ := append([]string{
		"KAFKA_CFG_GROUP_MAX_SIZE=3", "KAFKA_GROUP_MAX_SIZE=2", "KAFKA_BROKER_ID=2", "KAFKA_CFG_LOG_SEGMENT_BYTES=300",
	}, required...)
	s, _, err := Load(file, environ, []string{"log.segment.bytes=bad", "log.segment.bytes=400", "message.max.bytes=4"})
	if err != nil {
		t.Fatal(err)
	}
	next, _ := s.WithDynamic(map[string]string{"message.max.bytes": "5", "min.insync.replicas": "5"}, map[string]string{"min.insync.replicas": "6"})
	for key, want := range map[string]int{
		"reserved.broker.max.id": 1000, "num.partitions": 1, "broker.id": 2, "group.max.size": 3,
		"log.segment.bytes": 400, "message.max.bytes": 5, "min.insync.replicas": 6,
	} {
		if got := int(next.resolved(key).number); got != want {
			t.Errorf("%s is %d, want %d", key, got, want)
		}
	}
	if cleared, _ := next.WithDynamic(nil, nil); int(cleared.resolved("message.max.bytes").number) != 4 || int(s.resolved("message.max.bytes").number) != 4 {
		t.Error("a dynamic value outlived its layer or changed the original")
	}
}

func TestBothSamplesSayTheSame(t *testing.T) {
	s, warnings, err := Load("testdata/server.properties", nil, nil)
	if err != nil || len(warnings) > 0 {
		t.Fatal(err, warnings)
	}
	wantListeners := []Listener{{"INSIDE", "PLAINTEXT", "127.0.0.1", 9093}, {"OUTSIDE", "PLAINTEXT", "0.0.0.0", 9092}}
	if !slices.Equal(s.Listeners(), wantListeners) || s.AdvertisedListeners()[1].Host != "localhost" || s.InterBrokerListener() != "INSIDE" {
		t.Errorf("listeners %v, advertised %v, inter-broker %s", s.Listeners(), s.AdvertisedListeners(), s.InterBrokerListener())
	}
	if !slices.Equal(s.LogDirs(), []string{"/data/one", "/data/two"}) || s.Bool(AutoCreateTopicsEnable) || s.resolved("log.cleaner.min.cleanable.ratio").real != 0.25 {
		t.Errorf("read as %v", given(s))
	}
	fromYAML, warnings, err := Load("testdata/server.yaml", nil, nil)
	if err != nil || len(warnings) > 0 {
		t.Fatal(err, warnings)
	}
	if !maps.Equal(given(s), given(fromYAML)) {
		t.Errorf("properties: %v\nYAML: %v", given(s), given(fromYAML))
	}
}

// These are the lines in force in the config/server.properties of Kafka 3.9.
func TestKafkasSampleSettingsLoad(t *testing.T) {
	file := writeFile(t, "server.properties", strings.Join([]string{
		"broker.id=0", "num.network.threads=3", "num.io.threads=8", "socket.send.buffer.bytes=102400",
		"socket.receive.buffer.bytes=102400", "socket.request.max.bytes=104857600", "log.dirs=/tmp/kafka-logs",
		"num.partitions=1", "num.recovery.threads.per.data.dir=1", "offsets.topic.replication.factor=1",
		"transaction.state.log.replication.factor=1", "transaction.state.log.min.isr=1", "log.retention.hours=168",
		"log.retention.check.interval.ms=300000", "zookeeper.connect=localhost:2181",
		"zookeeper.connection.timeout.ms=18000", "group.initial.rebalance.delay.ms=0",
	}, "\n"))
	s, warnings, err := Load(file, nil, nil)
	if err != nil || len(warnings) > 0 {
		t.Fatal(err, warnings)
	}
	original := machineName
	machineName = func() string { return "this.machine" }
	t.Cleanup(func() { machineName = original })
	if got, want := s.AdvertisedListeners(), []Listener{{"PLAINTEXT", "PLAINTEXT", "this.machine", 9092}}; !slices.Equal(got, want) {
		t.Errorf("advertised %v, want %v", got, want)
	}
}

func TestEveryBadSettingIsReportedWithItsOrigin(t *testing.T) {
	file := writeFile(t, "server.properties", "# a comment\nlog.dirs=/a,\\\n  /b\nnum.partitions=0\nlog.retention.hours=7 # days\n")
	_, _, err := Load(file, []string{"KAFKA_DELETE_TOPIC_ENABLE=yes"}, []string{"compression.type=zip", "broker.id"})
	assertContains(t, message(err), "6 problems",
		file+`:4: num.partitions is "0"; it must be a whole number from 1 to 2147483647`,
		file+`:5: log.retention.hours is "7 # days"`, "a comment needs a line of its own",
		`environment variable KAFKA_DELETE_TOPIC_ENABLE: delete.topic.enable is "yes"; it must be true or false`,
		`--override: compression.type is "zip"; it must be one of producer, uncompressed, gzip, snappy, lz4, zstd`,
		"--override: broker.id has no value", "zookeeper.connect is not set")
}

func TestRejected(t *testing.T) {
	for overrides, want := range map[string]string{
		"listeners=SASL_SSL://:1 security.inter.broker.protocol=SASL_SSL sasl.enabled.mechanisms=PLAIN,NTLM": "Choose among",
		"listeners=SASL_SSL://:1 security.inter.broker.protocol=SASL_SSL sasl.enabled.mechanisms=PLAIN":      `sasl.mechanism.inter.broker.protocol is "GSSAPI"`,
		"listener.name.plaintext.plain.sasl.server.callback.handler.class=a.B":                               "sasl.server.callback.handler.class is",
		"ssl.keystore.type=PKCS11":              "JKS, PKCS12 or PEM",
		"control.plane.listener.name=PLAINTEXT": "other than the inter-broker one",
		"max.connections.per.ip=0":              "lets nobody in",
		"max.connections.per.ip.overrides=a":    "list of host:count",
		"listeners=PLAINTEXT://:1,out://:2 listener.security.protocol.map=PLAINTEXT:PLAINTEXT,out:sasl_ssl sasl.enabled.mechanisms=NTLM": "for listener OUT, which klamm refuses to ignore. Choose among",
		"listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT sasl.enabled.mechanisms=NTLM":                                           `sasl.enabled.mechanisms is "NTLM"`,
		"authorizer.class.name=com.example.Authorizer":                                                                                   "cannot load Java classes",
		"super.users=admin":                                 "User:",
		"create.topic.policy.class.name=a.B":                "create.topic.policy.class.name is",
		"alter.config.policy.class.name=a.B":                "alter.config.policy.class.name is",
		"zookeeper.ssl.crl.enable=TRUE":                     "revoked certificates",
		"zookeeper.ssl.ocsp.enable=true":                    "Remove the setting or make it false",
		"zookeeper.set.acl=yes":                             "zookeeper.set.acl is",
		"remote.log.storage.system.enable=true":             "no tiered storage",
		"process.roles=broker":                              "KRaft",
		"zookeeper.metadata.migration.enable=true":          "migration to KRaft",
		"inter.broker.protocol.version=2.3":                 "from 2.4 to 3.9",
		"listener.name.plaintext.connections.max.idle.ms=5": "listener.name.plaintext.connections.max.idle.ms is",
		"listeners=PLAINTEXT://0.0.0.0:9092":                "listeners would tell clients to dial 0.0.0.0",
		"advertised.listeners=PLAINTEXT://[::]:9092":        "advertised.listeners would tell clients to dial ::",
		"listeners=localhost:9092":                          "NAME://host:port",
		"listeners=PLAINTEXT://:70000":                      "NAME://host:port",
		"listeners=":                                        "listeners is empty",
		"listeners=PLAINTEXT://:1,PLAINTEXT://:2":           "has PLAINTEXT twice",
		"listeners=PLAINTEXT://:1,B://:2":                   "add B:PLAINTEXT, or another protocol, to listener.security.protocol.map",
		"listeners=PLAINTEXT://:1,B://:1 listener.security.protocol.map=PLAINTEXT:PLAINTEXT,B:PLAINTEXT": "gives port 1 to both",
		"advertised.listeners=PLAINTEXT://a:1,B://a:2":                                                   "has B, which is not among listeners",
		"listeners=B://:1 listener.security.protocol.map=B:PLAINTEXT":                                    "set inter.broker.listener.name to one of B",
		"inter.broker.listener.name=PLAINTEXT security.inter.broker.protocol=PLAINTEXT":                  "keep one of the two",
		"zookeeper.connect=a:2181/kafka/../b":                                                            "an optional /path",
		"zookeeper.connect=zk://a:2181":                                                                  "zookeeper.connect is",
		"zookeeper.connect=a:99999":                                                                      "zookeeper.connect is",
		"zookeeper.connect=":                                                                             "zookeeper.connect is empty",
		"log.dirs=/a,/a/":                                                                                "different folders",
		"log.dirs=${env:DATA}/kafka":                                                                     "cannot be filled in",
		"broker.id=1001":                                                                                 "reserved.broker.max.id (1000)",
		"broker.id=1 node.id=2":                                                                          "node.id is 2",
		"broker.id.generation.enable=false":                                                              "broker.id must be 0 or more",
		"log.retention.hours=0":                                                                          "or -1 for no limit",
		"log.segment.bytes=4294967296":                                                                   "from 14 to 2147483647",
		"log.cleaner.min.cleanable.ratio=NaN":                                                            "a number from 0 to 1",
		"replica.lag.time.max.ms=100":                                                                    "must not be above replica.lag.time.max.ms, which is 100 (--override)",
		"num.io.threads=many":                                                                            "num.io.threads is",
	} {
		_, _, err := Load("", required, strings.Fields(overrides))
		if got := message(err); !strings.Contains(got, want) || strings.Contains(got, "problems in") {
			t.Errorf("%s: want one problem with %q, got: %s", overrides, want, got)
		}
	}
}

func TestAcceptedWithoutAWord(t *testing.T) {
	for _, overrides := range []string{
		"authorizer.class.name= process.roles= zookeeper.set.acl=FALSE create.topic.policy.class.name=",
		"inter.broker.protocol.version=2.4", "inter.broker.protocol.version=3.9.1", "inter.broker.protocol.version=3.9-IV0",
		"ssl.keystore.location=/k.jks listener.name.plaintext.scram-sha-256.sasl.jaas.config=x super.users=User:a",
		"listeners=plaintext://[::1]:1,B://127.0.0.1:1, listener.security.protocol.map=PLAINTEXT:PLAINTEXT,b:plaintext",
		"zookeeper.connect=zk_1,[::1]:2181/a/b", "zookeeper.connect=a:2181/",
		"broker.id=5000 broker.id.generation.enable=false", "klamm.log.level=DEBUG", "log.message.format.version=2.8",
	} {
		if _, warnings, err := Load("", required, strings.Fields(overrides)); err != nil || len(warnings) > 0 {
			t.Errorf("%s: %v %v", overrides, err, warnings)
		}
	}
}

func TestWarnings(t *testing.T) {
	for override, want := range map[string]string{
		"log.retension.hours=1":                                       `unknown setting "log.retension.hours" is ignored; did you mean log.retention.hours?`,
		"listener.name.plaintxt.ssl.client.auth=required":             "no listener has that name",
		"listener.name.plaintext.gssapi.sasl.kerberos.service.name=x": "write listener.name.plaintext.sasl.kerberos.service.name",
		"sasl.jaas.config=x":                                          "must begin with listener.name",
		"zookeeper.connect=a:2181/kafka,b:2181/kafka":                 `names only a:2181, and the chroot "/kafka,b:2181/kafka"`,
		"NUM_PARTITIONS=1":                                            "did you mean num.partitions?",
		"confluent.balancer.mode=on":                                  `unknown setting "confluent.balancer.mode" is ignored`,
		"port=9092":                                                   "use listeners",
		"retention.ms=1":                                              "the default for all topics is log.retention.ms",
		"metric.reporters=a.B":                                        "metric.reporters has no effect",
		`broker.rack="a"`:                                             "the quotes are part of the value",
		"super.users=User:broker, User:admin":                         "only a semicolon",
	} {
		_, warnings, err := Load("", required, []string{override})
		if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], want) {
			t.Errorf("%s: want one warning with %q, got %q, %v", override, want, warnings, err)
		}
	}
}

func TestEnvironment(t *testing.T) {
	s, warnings, err := Load("", append([]string{
		"KAFKA_HOME=/opt/kafka", "KAFKA_OPTS=-Dx", "KAFKA_HEAP_OPTS=-Xmx1G", "KAFKA_JMX_PORT=9999", "KAFKA_LOG4J_LOGGERS=a=b",
		"KAFKA_PORT=tcp://127.0.0.1:9092", "KAFKA_PORT_9092_TCP_PROTO=tcp", "KAFKA_SERVICE_HOST=127.0.0.1", "BROKER_ID=9",
		"KAFKA_NODE_ID=4", "KAFKA_KLAMM_LOG_LEVEL=warn", "KAFKA_ZOOKEEPER_CLIENTCNXNSOCKET=a.B",
		"KAFKA_LISTENERS=PLAINTEXT://:1,A_B://:2", "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=PLAINTEXT:PLAINTEXT,A_B:SSL",
		"KAFKA_LISTENER_NAME_A__B_SCRAM___SHA___256_SASL_JAAS_CONFIG=x",
	}, required...), nil)
	if err != nil || len(warnings) > 0 {
		t.Fatal(err, warnings)
	}
	if s.Int(BrokerID) != 4 || s.String(LogLevel) != "warn" || !s.isSet("listener.name.a_b.scram-sha-256.sasl.jaas.config") {
		t.Errorf("read as %v", given(s))
	}
	for name := range brokerSettings {
		one := sources{env: environment{variableFor(name): "1"}}
		if got, _ := one.readVariables(confluentOwn); len(got) != 1 || got[0].name != name {
			t.Errorf("%s cannot be set through %s", name, variableFor(name))
		}
	}
}

func TestDurations(t *testing.T) {
	s := mustLoad(t, "zookeeper.session.timeout.ms=1500")
	for name, want := range map[string]time.Duration{
		"zookeeper.connection.timeout.ms":         1500 * time.Millisecond,
		"leader.imbalance.check.interval.seconds": 5 * time.Minute,
		"offsets.retention.minutes":               7 * 24 * time.Hour,
		"log.flush.scheduler.interval.ms":         10 * 365 * 24 * time.Hour,
	} {
		if got := s.Duration(Span{key{name}}); got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
}

func TestSecretsStayHidden(t *testing.T) {
	const secret = "Hunter2Hunter2"
	for name, content := range map[string]string{
		"set.properties":       "ssl.key.password=" + secret + "\nlistener.name.a.plain.sasl.jaas.config=" + secret,
		"misspelt.properties":  "ssl.key.pasword=" + secret + "\nmy.plugin.token=" + secret,
		"spilt.properties":     "ssl.keystore.key=-----BEGIN\n" + secret + "\npassword=\"" + secret + "\";",
		"swallowed.properties": "num.partitions=1\\\nssl.key.password=" + secret,
		"escape.properties":    "ssl.key.password=" + secret + `\uZZ`,
		"twice.properties":     "ssl.key.password=" + secret + "\nssl.key.password=2" + secret,
		"alias.yaml":           "ssl.key.password: *" + secret,
		"nested.yaml":          "ssl.key.password: {" + secret + "}",
		"properties.yaml":      "ssl.key.password=" + secret,
	} {
		s, said, err := Load(writeFile(t, name, content), required, nil)
		said = append(said, message(err))
		if err == nil {
			dynamic := map[string]string{"ssl.keystore.password": secret, "my.token": secret}
			said = append(said, message(s.ValidateDynamic(DynamicChange{PerBroker: true, After: dynamic}, allUsable)))
			s, warnings := s.WithDynamic(dynamic, dynamic)
			said = append(said, warnings...)
			for _, entry := range append(s.DescribeBroker(), s.DescribeClusterDefaults()...) {
				said = append(said, entryLine(entry))
			}
		}
		for _, line := range said {
			if strings.Contains(line, secret) {
				t.Errorf("%s: %s", name, line)
			}
		}
	}
	if _, _, err := Load("", required, []string{secret}); err == nil || strings.Contains(err.Error(), secret) {
		t.Errorf("an override without a key gave: %v", err)
	}
}
