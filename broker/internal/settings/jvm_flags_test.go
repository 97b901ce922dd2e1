package settings

import "testing"

func TestJVMFlags(t *testing.T) {
	const (
		tls             = "listeners=PLAINTEXT://a:1,SSL://a:2\n"
		disallow        = "-Dorg.apache.kafka.disallowed.login.modules="
		fromEnvironment = providerPackage + "EnvVarConfigProvider"
		filled          = "config.providers=env\nconfig.providers.env.class=" + fromEnvironment + "\nbroker.rack=${env:ZONE}"
	)
	options := func(flags string) []string { return []string{"KAFKA_OPTS=" + flags} }
	runContainers(t, append([]string{"ZONE=a"}, required...), []container{
		{
			name: "TLS to ZooKeeper", file: "zookeeper.ssl.client.enable=false\nzookeeper.ssl.keystore.location=/file", files: values{"pass": "Hunter2\n"},
			variables: options("-Dzookeeper.client.secure=true -Dzookeeper.ssl.keyStore.location=/flag -Dzookeeper.ssl.keyStore.password=Hunter2\n" +
				"-Dzookeeper.ssl.trustStore.location=/t -Dzookeeper.ssl.trustStore.passwordPath=~/pass -Dzookeeper.ssl.protocol=TLSv1.3 -Dzookeeper.ssl.hostnameVerification=true"),
			want: values{
				"zookeeper.ssl.client.enable": "true", "zookeeper.ssl.keystore.location": "/file", "zookeeper.ssl.keystore.password": "Hunter2",
				"zookeeper.ssl.truststore.location": "/t", "zookeeper.ssl.truststore.password": "Hunter2", "zookeeper.ssl.enabled.protocols": "TLSv1.3",
				"zookeeper.ssl.endpoint.identification.algorithm": "HTTPS",
			},
		},
		{name: "revocation for ZooKeeper", variables: options("-Dzookeeper.ssl.ocsp=true"), problem: "-Dzookeeper.ssl.ocsp in environment variable KAFKA_OPTS"},
		{name: "a larger buffer", variables: options("-Djute.maxbuffer=0x400000"), want: values{"klamm.zookeeper.max.list.bytes": "4000000"}},
		{name: "a buffer that is no number", variables: options("-Djute.maxbuffer=4M"), problem: "-Djute.maxbuffer in"},
		{
			name: "other variables", variables: []string{"EXTRA_ARGS=-name kafka -Djava.security.auth.login.config=/last", "KAFKA_OPTS=-Djava.security.auth.login.config=/first", "JAVA_TOOL_OPTIONS=-Dzookeeper.sasl.clientconfig=Z"},
			want: values{"klamm.jaas.file": "/last", "klamm.zookeeper.jaas.section": "Z"},
		},
		{
			name: "the JVM's trust store", file: tls + "zookeeper.ssl.truststore.location=/own", variables: options("-Djavax.net.ssl.trustStore=/t -Djavax.net.ssl.trustStorePassword=Hunter2"),
			want: values{"ssl.truststore.location": "/t", "ssl.truststore.password": "Hunter2", "zookeeper.ssl.truststore.location": "/own", "zookeeper.ssl.truststore.password": ""},
		},
		{name: "revocation", file: tls, variables: options("-Dcom.sun.net.ssl.checkRevocation=true"), problem: "checkRevocation restricts Java's TLS, and klamm refuses to ignore it. It does not look up revoked"},
		{
			name: "revocation, with listeners from a provider", file: filled + "\nlisteners=PLAINTEXT://a:1,${env:MORE}",
			variables: append(options("-Dcom.sun.net.ssl.checkRevocation=true"), "MORE=SSL://a:2"), problem: "checkRevocation restricts",
		},
		{name: "restrictions without TLS", variables: options("-Djdk.tls.namedGroups=secp384r1 -Xmx1G -Dfile.encoding=UTF-8")},
		{name: "restrictions that klamm meets", file: tls, variables: options("-Djdk.tls.ephemeralDHKeySize=2048 -Djdk.tls.server.cipherSuites=A"), want: values{"ssl.cipher.suites": "A"}},
		{name: "security properties for DNS", file: tls, files: values{"p": "networkaddress.cache.ttl=5"}, variables: options("-Djava.security.properties=~/p")},
		{name: "security properties for TLS", file: tls, files: values{"p": "jdk.tls.disabledAlgorithms=TLSv1.2"}, variables: options("-Djava.security.properties==~/p"), problem: "jdk.tls.disabledAlgorithms in ~/p"},
		{name: "an allowed provider", file: filled, variables: options("-D" + providersFlag + "=a.B," + fromEnvironment), want: values{"broker.rack": "a"}},
		{name: "no providers", file: filled, variables: options("-D" + providersFlag + "=none"), problem: "does not allow config.providers.env.class"},
		{name: "a login module that klamm lacks", variables: options(disallow + "com.sun.security.auth.module.JndiLoginModule")},
		{name: "one that it has", variables: options(disallow + "a.B,org.apache.kafka.common.security.plain.PlainLoginModule"), problem: "forbids a login module"},
		{name: "others", variables: options("-Dzookeeper.request.timeout=Hunter2"), warning: "-Dzookeeper.request.timeout has no effect"},
	})
}

func TestJVMFlagsReachTheCommands(t *testing.T) {
	entries, err := ReadClientFile("", []string{"KAFKA_OPTS=-Dzookeeper.client.secure=true -Dzookeeper.ssl.trustStore.location=/t"})
	if err != nil || entries["zookeeper.ssl.client.enable"] != "true" || entries["zookeeper.ssl.truststore.location"] != "/t" {
		t.Errorf("read %v, %v", entries, err)
	}
}
