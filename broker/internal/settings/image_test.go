package settings

import (
	"path/filepath"
	"strings"
	"testing"
)

// container is a case of variables and mounted files. In all its text, ~ stands for the container's root.
type container struct {
	name      string
	variables []string
	files     map[string]string
	file      string // the content of a settings file to name
	want      map[string]string
	warning   string
	problem   string
}

func runContainers(t *testing.T, common []string, cases []container) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			root := t.TempDir()
			imageRoot = root
			t.Cleanup(func() { imageRoot = "/" })
			rooted := strings.NewReplacer("~", root).Replace
			for path, content := range c.files {
				mustWrite(t, filepath.Join(root, path), content)
			}
			var environ []string
			for _, entry := range append(common[:len(common):len(common)], c.variables...) {
				environ = append(environ, rooted(entry))
			}
			file := ""
			if c.file != "" {
				file = writeFile(t, "server.properties", c.file)
			}
			s, warnings, err := Load(file, environ, nil)
			warned := strings.Join(warnings, "\n")
			if strings.Contains(warned+message(err), "Hunter2") {
				t.Errorf("a secret is shown: %s %v", warned, err)
			}
			if c.problem != "" {
				assertContains(t, message(err), rooted(c.problem))
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			assertContains(t, warned, c.warning)
			if c.warning == "" && warned != "" {
				t.Errorf("warned: %s", warned)
			}
			for name, value := range c.want {
				assertGiven(t, s, map[string]string{name: rooted(value)})
			}
		})
	}
}

type values = map[string]string

func TestConfluentsVariables(t *testing.T) {
	secrets := values{"etc/kafka/secrets/pass": "Hunter2\n"}
	stores := []string{
		"KAFKA_SSL_KEYSTORE_FILENAME=k.jks", "KAFKA_SSL_KEYSTORE_CREDENTIALS=pass", "KAFKA_SSL_KEY_CREDENTIALS=pass",
		"KAFKA_SSL_TRUSTSTORE_FILENAME=t.jks", "KAFKA_SSL_TRUSTSTORE_CREDENTIALS=pass",
	}
	runContainers(t, []string{"KAFKA_ZOOKEEPER_CONNECT=zk", "KLAMM_DEFAULT_LOG_DIRS=/own"}, []container{
		{
			name:      "listeners follow the advertised ones",
			variables: []string{"KAFKA_LISTENERS=", "KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://kafka:29092,HOST://[::1]:9092", "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=PLAINTEXT:PLAINTEXT,HOST:PLAINTEXT"},
			want:      values{"listeners": "PLAINTEXT://0.0.0.0:29092,HOST://0.0.0.0:9092", "log.dirs": "/own"},
		},
		{
			name: "a file's listeners and log dirs stay", file: "listeners=PLAINTEXT://127.0.0.1:1\nlog.dirs=/data",
			variables: []string{"KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://kafka:2"}, files: values{"bitnami/kafka/data/meta.properties": ""},
			want: values{"listeners": "PLAINTEXT://127.0.0.1:1", "log.dirs": "/data"},
		},
		{name: "the prefixed form gives no listeners", variables: []string{"KAFKA_CFG_ADVERTISED_LISTENERS=PLAINTEXT://kafka:2"}, want: values{"listeners": ""}},
		{
			name: "the volume, whatever was copied from other images", files: values{"var/lib/kafka/data/meta.properties": ""},
			variables: []string{"KAFKA_LOG_DIR=/logs", "KAFKA_CREATE_TOPICS=a:1:1", "KAFKA_ZOOKEEPER_USER=a", "KAFKA_LOG_RETENTION_MS=5"},
			want:      values{"log.dirs": "~/var/lib/kafka/data", "log.retention.ms": "5", "offsets.topic.replication.factor": ""}, warning: "unknown setting",
		},
		{
			name: "log.dir with records", files: values{"var/lib/kafka/data/meta.properties": "", "mine/meta.properties": ""},
			variables: []string{"KAFKA_LOG_DIR=~/mine"}, want: values{"log.dirs": ""},
		},
		{
			name: "records in klamm's own volume", files: values{"own/meta.properties": ""},
			variables: []string{"KLAMM_DEFAULT_LOG_DIRS=~/own"}, want: values{"log.dirs": "~/own"},
		},
		{
			name: "a file that would leave them behind", files: values{"own/meta.properties": ""}, file: "log.dirs=/data",
			variables: []string{"KLAMM_DEFAULT_LOG_DIRS=~/own"}, problem: "log.dirs holds no records, while ~/own does",
		},
		{
			name: "stores and their passwords", files: secrets,
			variables: append([]string{
				"KAFKA_ADVERTISED_LISTENERS=SSL://a:1,PLAINTEXT://a:2", "KAFKA_SSL_CLIENT_AUTH=requested",
				"KAFKA_SSL_KEYSTORE_LOCATION=/replaced", "KAFKA_SSL_TRUSTSTORE_LOCATION=/replaced",
			}, stores...),
			want: values{
				"ssl.keystore.location": "~/etc/kafka/secrets/k.jks", "ssl.truststore.location": "~/etc/kafka/secrets/t.jks",
				"ssl.keystore.password": "Hunter2", "ssl.key.password": "Hunter2", "ssl.truststore.password": "Hunter2",
			},
		},
		{
			name: "stores that the script passes over", files: secrets,
			variables: append([]string{"KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://a:1", "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=PLAINTEXT:SSL", "KAFKA_SSL_KEYSTORE_LOCATION=/kept"}, stores...),
			want:      values{"ssl.keystore.location": "/kept", "ssl.keystore.password": "", "ssl.truststore.location": "~/etc/kafka/secrets/t.jks"},
		},
		{name: "a missing password", variables: append([]string{"KAFKA_ADVERTISED_LISTENERS=SSL://a:1"}, stores...), problem: "KAFKA_SSL_KEY_CREDENTIALS: stat ~/etc/kafka/secrets/pass"},
		{
			name:      "escapes",
			variables: []string{`KAFKA_SSL_KEY_PASSWORD=a \ b\\c\u00e4`, "KAFKA_SSL_KEYSTORE_KEY=a\\n\\\n  b\nc\\", "KAFKA_ZOOKEEPER_CLIENT_CNXN_SOCKET=a.B"},
			want:      values{"ssl.key.password": `a  b\cä`, "ssl.keystore.key": "a\nb\nc", "zookeeper.clientCnxnSocket": "a.B"},
		},
		{name: "a bad escape", variables: []string{`KAFKA_SSL_KEY_PASSWORD=Hunter2\uZ`}, problem: "four hex digits"},
		{
			name:      "client certificates for no listener",
			variables: []string{"KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://a:1,SASL_SSL://a:2", "KAFKA_SASL_ENABLED_MECHANISMS=PLAIN", "KAFKA_LISTENER_NAME_SASL_SSL_SSL_CLIENT_AUTH=required"},
			problem:   "Name it KAFKA_LISTENER_NAME_SASL__SSL_SSL_CLIENT_AUTH",
		},
		{
			name: "the prefixed form keeps the underscore of SASL_SSL",
			variables: []string{
				"KAFKA_CFG_LISTENERS=PLAINTEXT://a:1,SASL_SSL://a:2,SASL://a:3", "KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SASL:SASL_SSL",
				"KAFKA_CFG_SASL_ENABLED_MECHANISMS=PLAIN", "KAFKA_CFG_LISTENER_NAME_SASL_SSL_SSL_CLIENT_AUTH=required", "KAFKA_CFG_LISTENER_NAME_SASL_SSL_CLIENT_AUTH=requested",
			},
			want: values{"listener.name.sasl_ssl.ssl.client.auth": "required", "listener.name.sasl.ssl.client.auth": "requested"},
		},
		{name: "an unknown image", variables: []string{"KLAMM_IMAGE=mine"}, problem: "apache, bitnami, confluent, wurstmeister"},
	})
}

func TestImagesAreRecognised(t *testing.T) {
	one := values{"offsets.topic.replication.factor": "1"}
	runContainers(t, []string{"KAFKA_ZOOKEEPER_CONNECT=zk", "KLAMM_DEFAULT_LOG_DIRS=/own"}, []container{
		{name: "Bitnami's volume", files: values{"bitnami/kafka/data/meta.properties": ""}, warning: "bitnami image", want: values{"log.dirs": "~/bitnami/kafka/data"}},
		{name: "Bitnami's variables", variables: []string{"ALLOW_PLAINTEXT_LISTENER=yes", "KAFKA_CFG_BROKER_ID=1"}, warning: "bitnami image", want: one},
		{name: "a copied line", variables: []string{"ALLOW_PLAINTEXT_LISTENER=yes"}, want: values{"offsets.topic.replication.factor": ""}},
		{name: "the prefix alone", variables: []string{"KAFKA_CFG_BROKER_ID=1", "KAFKA_BROKER_ID=2"}, want: values{"broker.id": "1", "offsets.topic.replication.factor": ""}},
		{
			name: "wurstmeister's volume", files: values{"kafka/kafka-logs-k1/meta.properties": ""}, variables: []string{"HOSTNAME=k1"},
			warning: "wurstmeister image", want: values{"log.dirs": "~/kafka/kafka-logs-k1"},
		},
		{name: "wurstmeister's variables", variables: []string{"KAFKA_ADVERTISED_HOST_NAME=a"}, warning: "wurstmeister image", want: one},
		{
			name: "a host name beside advertised listeners", variables: []string{"KAFKA_ADVERTISED_HOST_NAME=a", "KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://a:1"},
			warning: "advertised.host.name is ignored", want: values{"listeners": "PLAINTEXT://0.0.0.0:1"},
		},
	})
}

func TestBitnamisVariables(t *testing.T) {
	const plain, certs = "org.apache.kafka.common.security.plain.PlainLoginModule required", "bitnami/kafka/config/certs/"
	listeners := func(internal, client string, more ...string) []string {
		return append([]string{
			"KAFKA_CFG_LISTENERS=INTERNAL://a:1,CLIENT://a:2", "KAFKA_INTER_BROKER_LISTENER_NAME=INTERNAL", "KAFKA_CFG_SASL_MECHANISM_INTER_BROKER_PROTOCOL=PLAIN",
			"KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP=INTERNAL:" + internal + ",CLIENT:" + client,
		}, more...)
	}
	runContainers(t, []string{"KLAMM_IMAGE=bitnami", "KAFKA_CFG_ZOOKEEPER_CONNECT=zk", "KLAMM_DEFAULT_LOG_DIRS=/own"}, []container{
		{
			name: "names without the prefix",
			variables: []string{
				"KAFKA_BROKER_ID=2", "KAFKA_CFG_BROKER_ID=1", "KAFKA_MAX_MESSAGE_BYTES=7", "KAFKA_LOG_RETENTION_MS=5", "KAFKA_LOG_DIR=/logs",
				"KAFKA_KLAMM_LOG_LEVEL=warn", "KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://a:1",
			},
			want:    values{"broker.id": "2", "message.max.bytes": "7", "log.retention.ms": "", "log.dir": "", "klamm.log.level": "warn", "listeners": ""},
			warning: "KAFKA_LOG_RETENTION_MS: ignored",
		},
		{
			name: "the image's defaults", variables: []string{"KAFKA_CLIENT_PASSWORD=Hunter2"}, warning: "KAFKA_CLIENT_PASSWORD: ignored: this is neither",
			want: values{"group.initial.rebalance.delay.ms": "0", "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"},
		},
		{name: "an authorizer without the prefix", variables: []string{"KAFKA_AUTHORIZER_CLASS_NAME=" + aclAuthorizer}, problem: "refuses to ignore it. Rename it"},
		{
			name: "JKS", files: values{"opt/bitnami/kafka/config/certs/kafka.keystore.jks": "", certs + "kafka.truststore.jks": "", "pass": "Hunter2\n"},
			variables: listeners("SSL", "SSL", "KAFKA_CERTIFICATE_PASSWORD_FILE=~/pass", "KAFKA_TLS_CLIENT_CLIENT_AUTH=none"),
			want: values{
				"ssl.keystore.location": "~/opt/bitnami/kafka/config/certs/kafka.keystore.jks", "ssl.truststore.location": "~/" + certs + "kafka.truststore.jks",
				"ssl.truststore.password": "Hunter2", "ssl.client.auth": "required", "listener.name.client.ssl.client.auth": "none",
			},
		},
		{
			name: "PEM", files: values{certs + "kafka.keystore.pem": "chain", certs + "kafka.keystore.key": "key", "ca": "authority"},
			variables: listeners("SSL", "SSL", "KAFKA_TLS_TYPE=PEM", "KAFKA_TLS_TRUSTSTORE_FILE=~/ca", "KAFKA_TLS_CLIENT_AUTH=requested"),
			want:      values{"ssl.keystore.key": "key", "ssl.keystore.certificate.chain": "chain", "ssl.truststore.certificates": "authority", "ssl.client.auth": "requested"},
		},
		{name: "client certificates for no listener", variables: listeners("SSL", "SSL", "KAFKA_TLS_OUTSIDE_CLIENT_AUTH=required"), problem: "for one of INTERNAL, CLIENT"},
		{
			name: "users",
			variables: listeners("SASL_PLAINTEXT", "SASL_PLAINTEXT", "KAFKA_CLIENT_USERS=a,b", `KAFKA_CLIENT_PASSWORDS=Hunter2;x"y`, "KAFKA_INTER_BROKER_PASSWORD=own",
				"KAFKA_OPTS=-Djava.security.auth.login.config=/opt/bitnami/kafka/config/kafka_jaas.conf"),
			want: values{
				"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512", "klamm.jaas.file": "",
				"listener.name.client.plain.sasl.jaas.config":           plain + ` "user_a"="Hunter2" "user_b"="x\"y";`,
				"listener.name.internal.plain.sasl.jaas.config":         plain + ` "username"="user" "password"="own" "user_a"="Hunter2" "user_b"="x\"y" "user_user"="own";`,
				"listener.name.internal.scram-sha-512.sasl.jaas.config": `org.apache.kafka.common.security.scram.ScramLoginModule required "username"="user" "password"="own";`,
			},
			warning: "stores no SCRAM credentials",
		},
		{name: "the published password", variables: listeners("PLAINTEXT", "SASL_PLAINTEXT"), problem: "KAFKA_CLIENT_PASSWORDS must hold"},
		{name: "the brokers' published password", variables: listeners("SASL_PLAINTEXT", "PLAINTEXT", "KAFKA_CLIENT_PASSWORDS=Hunter2"), problem: "KAFKA_INTER_BROKER_PASSWORD must hold"},
		{
			name: "a mounted JAAS file", files: values{"bitnami/kafka/config/kafka_jaas.conf": ""}, variables: listeners("PLAINTEXT", "SASL_PLAINTEXT", "KAFKA_CLIENT_PASSWORDS=Hunter2"),
			want: values{"klamm.jaas.file": "~/bitnami/kafka/config/kafka_jaas.conf", "listener.name.client.plain.sasl.jaas.config": ""},
		},
		{
			name: "ZooKeeper", files: values{certs + "zookeeper.keystore.pem": "chain", certs + "zookeeper.keystore.key": "key", certs + "zookeeper.truststore.pem": ""},
			variables: []string{"KAFKA_ZOOKEEPER_PROTOCOL=SASL_SSL", "KAFKA_ZOOKEEPER_TLS_TYPE=PEM", "KAFKA_ZOOKEEPER_USER=a", "KAFKA_ZOOKEEPER_PASSWORD=Hunter2"},
			want: values{
				"zookeeper.ssl.client.enable": "true", "klamm.zookeeper.ssl.keystore.pem": "chain\nkey", "zookeeper.ssl.truststore.location": "~/" + certs + "zookeeper.truststore.pem",
				"klamm.zookeeper.jaas.config": plain + ` "username"="a" "password"="Hunter2";`,
			},
		},
		{name: "ZooKeeper's protocol misspelt", variables: []string{"KAFKA_ZOOKEEPER_PROTOCOL=TLS"}, problem: "PLAINTEXT, SASL, SSL, SASL_SSL"},
		{
			name: "mounted settings", files: values{"bitnami/kafka/config/server.properties": "zookeeper.connect=other\nlog.dirs=/data"},
			want: values{"zookeeper.connect": "other", "offsets.topic.replication.factor": ""}, warning: "KAFKA_CFG_ZOOKEEPER_CONNECT: ignored",
		},
		{
			name: "client certificates beside mounted settings", files: values{"bitnami/kafka/config/server.properties": "zookeeper.connect=zk\nlisteners=PLAINTEXT://a:1,SSL://a:2"},
			variables: []string{"KAFKA_TLS_CLIENT_AUTH=required"}, problem: "Move it into that file",
		},
		{name: "an id from a command", variables: []string{"POD=kafka-4", "KAFKA_BROKER_ID_COMMAND=echo ${POD##*-}"}, want: values{"broker.id": "4"}},
		{name: "KRaft", variables: []string{"KAFKA_ENABLE_KRAFT=yes"}, problem: "KRaft"},
		{name: "extra flags", variables: []string{"KAFKA_EXTRA_FLAGS=--override=a=b"}, problem: "to klamm itself"},
	})
}

func TestWurstmeistersVariables(t *testing.T) {
	runContainers(t, []string{"KLAMM_IMAGE=wurstmeister", "KAFKA_ZOOKEEPER_CONNECT=zk", "KLAMM_DEFAULT_LOG_DIRS=/own", "HOSTNAME=new"}, []container{
		{
			name: "a host name and ports", variables: []string{"KAFKA_ADVERTISED_HOST_NAME=a", "KAFKA_PORT=1", "KAFKA_ADVERTISED_PORT=2"},
			want: values{"listeners": "PLAINTEXT://:1", "advertised.listeners": "PLAINTEXT://a:2", "group.initial.rebalance.delay.ms": "0"},
		},
		{
			name: "commands",
			variables: []string{
				"HOSTNAME_COMMAND=echo $HOSTNAME", "PORT_COMMAND=echo 7", "RACK_COMMAND=echo r", "BROKER_ID_COMMAND=echo 3",
				"KAFKA_LISTENERS=PLAINTEXT://:1", "KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://_{HOSTNAME_COMMAND}:_{PORT_COMMAND}",
			},
			want: values{"advertised.listeners": "PLAINTEXT://new:7", "broker.rack": "r", "broker.id": "3"},
		},
		{name: "a host name from a command", variables: []string{"HOSTNAME_COMMAND=echo b", "PORT_COMMAND=exit 1"}, want: values{"advertised.listeners": "PLAINTEXT://b:9092"}},
		{name: "a command that fails", variables: []string{"RACK_COMMAND=echo lost >&2; exit 3"}, problem: `RACK_COMMAND: the command failed: exit status 3, and said "lost"`},
		{name: "a command that never stops printing", variables: []string{"RACK_COMMAND=while echo 0123456789; do :; done"}, problem: "4096 bytes or more"},
		{name: "another container's records", files: values{"kafka/kafka-logs-old/meta.properties": ""}, problem: "the records are in ~/kafka/kafka-logs-old"},
		{name: "a port that Docker knows", files: values{"var/run/docker.sock": ""}, variables: []string{"KAFKA_ADVERTISED_HOST_NAME=a"}, problem: "set KAFKA_ADVERTISED_PORT"},
		{name: "topics", variables: []string{"KAFKA_CREATE_TOPICS=a:1:1"}, warning: "klamm topic create"},
		{name: "a script", variables: []string{"CUSTOM_INIT_SCRIPT=true"}, problem: "run it before klamm"},
	})
}

func TestRetiredSettings(t *testing.T) {
	runContainers(t, required, []container{
		{name: "the authorizer's old name", file: "authorizer.class.name=" + simpleACLAuthorizer, want: values{"authorizer.class.name": simpleACLAuthorizer}},
		{name: "a bound address", file: "host.name=10.0.0.1\nport=6667", problem: `set listeners to "PLAINTEXT://10.0.0.1:6667"`},
		{name: "an advertised one", file: "advertised.host.name=a", problem: `set advertised.listeners to "PLAINTEXT://a:9092"`},
		{name: "beside listeners", file: "port=1\nlisteners=PLAINTEXT://a:2\nadvertised.host.name=a\nadvertised.port=2", warning: "port is ignored"},
		{name: "from Kafka 3", file: "port=1\ninter.broker.protocol.version=3.9", warning: "port is ignored"},
	})
}
