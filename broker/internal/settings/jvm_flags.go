package settings

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/broker/internal/oauth"
)

// jvmVariables hold flags for the JVM, in the order in which it gets them from Kafka's launch scripts.
var jvmVariables = []string{
	"JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "KAFKA_HEAP_OPTS", "KAFKA_JVM_PERFORMANCE_OPTS", "KAFKA_GC_LOG_OPTS",
	"KAFKA_JMX_OPTS", "KAFKA_LOG4J_OPTS", "KAFKA_OPTS", "EXTRA_ARGS", "_JAVA_OPTIONS",
}

var systemProperty = regexp.MustCompile(`(?:^|\s)["']?-D([\w.-]+)(?:=("[^"]*"|'[^']*'|\S*))?`)

// jvmFlags returns the system properties that a JVM would have here, by name.
func (env environment) jvmFlags() map[string]assignment {
	flags := map[string]assignment{}
	for _, variable := range jvmVariables {
		for _, match := range systemProperty.FindAllStringSubmatch(env[variable], -1) {
			flags[match[1]] = assignment{name: match[1], raw: strings.Trim(match[2], `"'`), origin: originOf(variable)}
		}
	}
	return flags
}

// JVMOf returns what a JVM would have in that environment.
func JVMOf(environ []string) mechanism.JVM { return newEnvironment(environ).jvm() }

// JVM returns what a Java broker would have in this one's environment.
func (s *Settings) JVM() mechanism.JVM { return s.env.jvm() }

func (env environment) jvm() mechanism.JVM {
	properties := map[string]string{}
	for name, flag := range env.jvmFlags() {
		properties[name] = flag.raw
	}
	return mechanism.JVM{Properties: properties, Variables: env}
}

// enables reports whether a listener, or a client, may use a mechanism.
func (s *sources) enables(name string) bool {
	return slices.ContainsFunc(s.all(), func(a assignment) bool {
		return (a.name == "sasl.mechanism" || strings.HasSuffix(a.name, SASLEnabledMechanisms.name)) && slices.Contains(nonEmpty(s.text(a.name)), name)
	})
}

const jaasFlag = "java.security.auth.login.config"

func jaasFileOf(flags map[string]assignment) string {
	return strings.TrimPrefix(strings.TrimPrefix(flags[jaasFlag].raw, "="), "file:")
}

// flagSettings maps the flags that say just what a setting says. Those of ZooKeeper's client count where
// the setting is not given (KIP-515).
var flagSettings = map[string]string{
	"zookeeper.sasl.clientconfig":       "klamm.zookeeper.jaas.section",
	"zookeeper.clientCnxnSocket":        "zookeeper.clientCnxnSocket",
	"zookeeper.ssl.keyStore.location":   "zookeeper.ssl.keystore.location",
	"zookeeper.ssl.keyStore.password":   "zookeeper.ssl.keystore.password",
	"zookeeper.ssl.keyStore.type":       "zookeeper.ssl.keystore.type",
	"zookeeper.ssl.trustStore.location": "zookeeper.ssl.truststore.location",
	"zookeeper.ssl.trustStore.password": "zookeeper.ssl.truststore.password",
	"zookeeper.ssl.trustStore.type":     "zookeeper.ssl.truststore.type",
	"zookeeper.ssl.protocol":            "zookeeper.ssl.protocol",
	"zookeeper.ssl.enabledProtocols":    "zookeeper.ssl.enabled.protocols",
	"zookeeper.ssl.ciphersuites":        "zookeeper.ssl.cipher.suites",
	"zookeeper.ssl.crl":                 "zookeeper.ssl.crl.enable",
	"zookeeper.ssl.ocsp":                "zookeeper.ssl.ocsp.enable",
	"java.security.krb5.conf":           "klamm.kerberos.config",
	"java.security.krb5.realm":          "klamm.kerberos.realm",
	"java.security.krb5.kdc":            "klamm.kerberos.kdc",
	"zookeeper.sasl.client.username":    "klamm.zookeeper.kerberos.service.name",
	"zookeeper.server.principal":        "klamm.zookeeper.kerberos.principal",
	"jdk.tls.server.cipherSuites":       "ssl.cipher.suites",
}

var (
	// tlsFlag matches the flags and security properties that can restrict TLS.
	tlsFlag = regexp.MustCompile(`^(jdk\.(tls|certpath)\.|ocsp\.enable$|com\.sun\.(net\.ssl\.checkRevocation|security\.enableCRLDP)$|zookeeper\.ssl\.context\.supplier\.class$)`)
	// These change nothing: Kafka names its protocols itself, and klamm has neither DHE nor renegotiation.
	idleFlag = regexp.MustCompile(`^(jdk\.tls\.((client|server)\.protocols|ephemeralDHKeySize|rejectClientInitiatedRenegotiation)|java\.security\.egd|javax\.net\.ssl\.trustStore.*)$`)
	// notableFlag matches those whose writer would want to know that they are ignored.
	notableFlag = regexp.MustCompile(`^(zookeeper|jute|javax\.net\.ssl|java\.security|sun\.security\.(krb5|jgss)|org\.apache\.kafka)\.`)
)

// readJVMFlags turns flags into the weakest settings. With TLS in use, to Kafka or to ZooKeeper, it refuses
// those that would restrict it in ways that klamm lacks.
func (s *sources) readJVMFlags(encrypts bool) {
	s.readKerberosVariables()
	flags := s.env.jvmFlags()
	isTrue := func(flag assignment) bool { return strings.EqualFold(flag.raw, "true") }
	if secure := flags["zookeeper.client.secure"]; isTrue(secure) {
		// ZooKeeper's client reads this flag itself, so no setting switches it off.
		s.overrides = append(s.overrides, assignment{name: "zookeeper.ssl.client.enable", raw: "true", origin: secure.origin})
	}
	encrypts = encrypts || strings.EqualFold(s.text("zookeeper.ssl.client.enable"), "true")

	for _, name := range sortedNames(flags) {
		flag := flags[name]
		set := func(setting, raw string) {
			s.flags = append(s.flags, assignment{name: setting, raw: raw, origin: "-D" + name + " in " + flag.origin})
		}
		switch {
		case name == jaasFlag:
			set("klamm.jaas.file", jaasFileOf(flags))
		case name == "zookeeper.sasl.client", name == "zookeeper.client.secure", name == providersFlag, name == oauth.AllowedURLs, idleFlag.MatchString(name):
		case name == "zookeeper.ssl.hostnameVerification":
			set("zookeeper.ssl.endpoint.identification.algorithm", map[bool]string{true: "HTTPS"}[isTrue(flag)])
		case name == "zookeeper.sasl.client.canonicalize.hostname":
			set("klamm.zookeeper.kerberos.canonicalize", strconv.FormatBool(isTrue(flag)))
		case name == "zookeeper.ssl.keyStore.passwordPath", name == "zookeeper.ssl.trustStore.passwordPath":
			set(flagSettings[strings.TrimSuffix(name, "Path")], s.readSecret(strings.TrimPrefix(flag.origin, originOf("")), flag.raw))
		case name == "org.apache.kafka.disallowed.login.modules":
			if slices.ContainsFunc(mechanism.All, func(m mechanism.Mechanism) bool {
				// PLAIN and SCRAM may be an image's default, or be enabled dynamically.
				inUse := m.Module == mechanism.PlainModule || m.Module == mechanism.ScramModule || s.enables(m.Name)
				return inUse && slices.Contains(nonEmpty(flag.raw), m.Module)
			}) {
				s.report.fail(flag.origin, "-D%s forbids a login module that klamm has, and klamm refuses to ignore it. Leave its mechanism out of sasl.enabled.mechanisms, and the module out of the flag", name)
			}
		case name == "jute.maxbuffer":
			set("klamm.zookeeper.max.list.bytes", maxListBytes(flag.raw))
		case flagSettings[name] != "":
			set(flagSettings[name], flag.raw)
			if _, listed := flags["zookeeper.ssl.enabledProtocols"]; name == "zookeeper.ssl.protocol" && flag.raw == "TLSv1.3" && !listed {
				set("zookeeper.ssl.enabled.protocols", flag.raw)
			}
		case encrypts && name == "java.security.properties":
			s.checkSecurityProperties(flag)
		case encrypts && tlsFlag.MatchString(name) && !strings.EqualFold(flag.raw, "false"):
			s.report.fail(flag.origin, "-D%s restricts Java's TLS, and klamm refuses to ignore it. %s", name, tlsFlagCure(name))
		case notableFlag.MatchString(name):
			s.report.warn(flag.origin, "-D%s has no effect", name)
		}
	}
	if sasl := flags["zookeeper.sasl.client"]; strings.EqualFold(sasl.raw, "false") {
		s.flags = append(s.flags, assignment{name: "klamm.zookeeper.jaas.section", origin: sasl.origin})
	}
	if encrypts {
		s.defaultTrustStore(flags)
	}
}

func tlsFlagCure(name string) string {
	if strings.HasPrefix(name, "com.sun.") || name == "ocsp.enable" {
		return "It does not look up revoked certificates; deny their principals by ACL, and remove this"
	}
	return "Say what you can in ssl.enabled.protocols and ssl.cipher.suites, and remove this"
}

// maxListBytes leaves the margin below jute.maxbuffer that klamm's default leaves below ZooKeeper's 1 MiB.
func maxListBytes(maxBuffer string) string {
	limit, err := strconv.ParseInt(maxBuffer, 0, 32) // Java too reads hex and octal here
	if err != nil {
		return maxBuffer // for the setting's check to name
	}
	return strconv.FormatInt(limit*1_000_000>>20, 10)
}

// defaultTrustStore puts the JVM's trust store wherever Kafka would fall back on it. Otherwise klamm
// would trust the system's authorities there.
func (s *sources) defaultTrustStore(flags map[string]assignment) {
	store, password := flags["javax.net.ssl.trustStore"], flags["javax.net.ssl.trustStorePassword"]
	if store.raw == "" {
		return
	}
	set := func(name, raw string) {
		s.flags = append(s.flags, assignment{name: name, raw: raw, origin: "-D" + store.name + " in " + store.origin})
	}
	for _, prefix := range []string{"ssl.truststore.", "zookeeper.ssl.truststore."} {
		if !s.hasAny(prefix+"location", prefix+"certificates") {
			set(prefix+"location", store.raw)
			set(prefix+"password", password.raw)
		}
	}
	for _, a := range s.all() {
		if listenerBase(a.name) == "ssl.truststore.certificates" {
			set(strings.TrimSuffix(a.name, "certificates")+"location", "")
		}
	}
}

// checkSecurityProperties looks into the file of -Djava.security.properties, which is often there only to tune DNS.
func (s *sources) checkSecurityProperties(flag assignment) {
	path := strings.TrimPrefix(strings.TrimPrefix(flag.raw, "="), "file:")
	properties, err := readPropertiesFile(path)
	if err != nil {
		s.report.fail(flag.origin, "cannot tell whether -D%s restricts TLS: %v", flag.name, err)
	}
	for _, name := range sortedNames(properties) {
		if raw := properties[name]; tlsFlag.MatchString(name) && raw != "" && raw != "false" {
			s.report.fail(flag.origin, "%s in %s restricts Java's TLS, and klamm refuses to ignore it. %s", name, path, tlsFlagCure(name))
		}
	}
}
