package settings

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/klamm/klamm/broker/internal/mechanism"
)

func (s *sources) bitnamiTLS() {
	if !slices.ContainsFunc(s.listeners(), Listener.Encrypts) {
		return
	}
	if !s.hasFile {
		s.setDefault(imageDefault, "ssl.client.auth", "required")
	}
	s.derived = append(s.derived, s.bitnamiClientAuth()...)
	s.bitnamiStores()
}

var clientAuthVariable = regexp.MustCompile(`^KAFKA_(?:CFG_)?TLS_(.+)_AUTH$`)

// bitnamiClientAuth reads KAFKA_TLS_CLIENT_AUTH and KAFKA_TLS_<listener>_CLIENT_AUTH.
func (s *sources) bitnamiClientAuth() (given []assignment) {
	encrypted := namesOf(slices.DeleteFunc(s.listeners(), func(l Listener) bool { return !l.Encrypts() }))
	for _, variable := range sortedNames(s.env) {
		match := clientAuthVariable.FindStringSubmatch(variable)
		if match == nil || s.env[variable] == "" || len(encrypted) == 0 {
			continue
		}
		a := assignment{name: "ssl.client.auth", raw: s.env[variable], origin: originOf(variable)}
		switch listener, ofListener := strings.CutSuffix(match[1], "_CLIENT"); {
		case match[1] == "CLIENT":
			given = append(given, a)
		case ofListener && slices.Contains(encrypted, listener):
			a.name = ListenerKey(listener, a.name)
			given = append(given, a)
		case a.raw != "none":
			s.refuseVariable(variable, "It must be KAFKA_TLS_<listener>_CLIENT_AUTH, for one of "+strings.Join(encrypted, ", "))
		}
	}
	return given
}

func (s *sources) bitnamiStores() {
	const typeVariable, passwordVariable = "KAFKA_TLS_TYPE", "KAFKA_CERTIFICATE_PASSWORD"
	format := strings.ToUpper(cmp.Or(s.env[typeVariable], s.env["KAFKA_CFG_TLS_TYPE"], "JKS"))
	s.setDefault(originOf(typeVariable), "ssl.keystore.type", format)
	s.setDefault(originOf(typeVariable), "ssl.truststore.type", format)
	keys, hasKeys := s.bitnamiConfig("certs/kafka.keystore." + strings.ToLower(format))
	trust, _ := s.bitnamiConfig("certs/kafka.truststore." + strings.ToLower(format))
	trust = cmp.Or(s.env["KAFKA_TLS_TRUSTSTORE_FILE"], trust)
	passwords := []string{"ssl.key.password"}
	if format != "PEM" {
		passwords = append(passwords, "ssl.keystore.password", "ssl.truststore.password")
	}
	for _, name := range passwords {
		if s.env[passwordVariable] != "" {
			s.setDefault(originOf(passwordVariable), name, s.env[passwordVariable])
		}
	}

	switch {
	case s.hasAny("ssl.keystore.location", "ssl.keystore.key") || !hasKeys:
	case format == "PEM":
		key, _ := s.bitnamiConfig("certs/kafka.keystore.key")
		s.setDefault(imageDefault, "ssl.keystore.key", s.readSecret(typeVariable, key))
		s.setDefault(imageDefault, "ssl.keystore.certificate.chain", s.readSecret(typeVariable, keys))
	default:
		s.setDefault(imageDefault, "ssl.keystore.location", keys)
	}
	// A key store without its trust store is an error, as in the image: the system's authorities are no stand-in.
	switch wanted := hasKeys || exists(trust) || s.env["KAFKA_TLS_TRUSTSTORE_FILE"] != ""; {
	case s.hasAny("ssl.truststore.location", "ssl.truststore.certificates") || !wanted:
	case format == "PEM":
		s.setDefault(imageDefault, "ssl.truststore.certificates", s.readSecret(typeVariable, trust))
	default:
		s.setDefault(imageDefault, "ssl.truststore.location", trust)
	}
}

// bitnamiJAASFile takes a mounted kafka_jaas.conf. Without one, a flag that names it is dropped: early
// releases wrote the file from the variables that klamm reads itself.
func (s *sources) bitnamiJAASFile() {
	if path, mounted := s.bitnamiConfig("kafka_jaas.conf"); mounted {
		s.setDefault(imageDefault, "klamm.jaas.file", path)
	} else if named := jaasFileOf(s.env.jvmFlags()); strings.HasPrefix(named, bitnamiHome+"/") && !exists(named) {
		s.setDefault(imageDefault, "klamm.jaas.file", "")
	}
}

// hasJAASFile reports whether a setting or a flag names a JAAS file.
func (s *sources) hasJAASFile() bool {
	if a, given := s.get("klamm.jaas.file"); given {
		return a.raw != ""
	}
	return jaasFileOf(s.env.jvmFlags()) != ""
}

// bitnamiSASL writes each listener's JAAS entries from the variables that hold users and passwords.
func (s *sources) bitnamiSASL() {
	s.setDefault(imageDefault, "sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512")
	listeners := slices.DeleteFunc(s.listeners(), func(l Listener) bool { return !l.UsesSASL() })
	if len(listeners) == 0 {
		return
	}
	split := func(list string) []string {
		return strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(",; \t\n", r) })
	}
	users := split(cmp.Or(s.env["KAFKA_BROKER_USER"], s.env["KAFKA_CLIENT_USERS"], "user"))
	passwords := split(cmp.Or(s.env["KAFKA_BROKER_PASSWORD"], s.env["KAFKA_CLIENT_PASSWORDS"]))
	ownUser, ownPassword := cmp.Or(s.env["KAFKA_INTER_BROKER_USER"], "user"), s.env["KAFKA_INTER_BROKER_PASSWORD"]
	if _, mounted := s.bitnamiConfig("kafka_jaas.conf"); mounted || s.hasJAASFile() && len(passwords) == 0 && ownPassword == "" {
		return
	}

	interBroker := strings.ToUpper(cmp.Or(s.text("inter.broker.listener.name"), s.text("security.inter.broker.protocol")))
	lacking, scram := map[string]bool{}, false
	for _, l := range listeners {
		enabled := "sasl.enabled.mechanisms"
		if own := ListenerKey(l.Name, enabled); s.hasAny(own) {
			enabled = own
		}
		for _, name := range nonEmpty(s.text(enabled)) {
			m, known := mechanism.Named(name)
			key := ListenerKey(l.Name+"."+name, "sasl.jaas.config")
			if !known || s.hasAny(key) || m.Module != mechanism.PlainModule && m.Module != mechanism.ScramModule {
				continue
			}
			var options []string
			if l.Name == interBroker {
				lacking["KAFKA_INTER_BROKER_PASSWORD"] = ownPassword == ""
				options = append(options, "username", ownUser, "password", ownPassword)
			}
			if m.Module == mechanism.PlainModule {
				lacking["KAFKA_CLIENT_PASSWORDS"] = len(passwords) != len(users)
				for i := range min(len(users), len(passwords)) {
					options = append(options, "user_"+users[i], passwords[i])
				}
				if l.Name == interBroker {
					options = append(options, "user_"+ownUser, ownPassword)
				}
			} else {
				scram = true
			}
			s.setDefault(originOf("KAFKA_CLIENT_USERS"), key, jaasEntry(m.Module, options...))
		}
	}
	for _, variable := range sortedNames(lacking) {
		if lacking[variable] {
			s.report.fail("", "%s must hold one password for each user; klamm does not fall back on the image's, \"bitnami\", which everybody knows", variable)
		}
	}
	if scram && len(passwords) > 0 {
		s.report.warn(originOf("KAFKA_CLIENT_USERS"), "klamm stores no SCRAM credentials at start; those in ZooKeeper stay, and kafka-configs.sh sets others")
	}
}

// jaasEntry writes a login module with options, which are names and values in turn.
func jaasEntry(module string, options ...string) string {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	entry := module + " required"
	for pair := range slices.Chunk(options, 2) {
		entry += fmt.Sprintf(` "%s"="%s"`, escape(pair[0]), escape(pair[1]))
	}
	return entry + ";"
}

func (s *sources) bitnamiZooKeeper() {
	const variable = "KAFKA_ZOOKEEPER_PROTOCOL"
	protocol := cmp.Or(s.env[variable], "PLAINTEXT")
	if !slices.Contains([]string{"PLAINTEXT", "SASL", "SSL", "SASL_SSL"}, protocol) {
		s.report.fail(originOf(variable), "it is %.40q; it must be one of PLAINTEXT, SASL, SSL, SASL_SSL", protocol)
		return
	}
	if _, mounted := s.bitnamiConfig("kafka_jaas.conf"); strings.HasPrefix(protocol, "SASL") && !mounted {
		user, password := s.env["KAFKA_ZOOKEEPER_USER"], s.env["KAFKA_ZOOKEEPER_PASSWORD"]
		if user == "" || password == "" {
			s.report.fail(originOf(variable), "%s needs KAFKA_ZOOKEEPER_USER and KAFKA_ZOOKEEPER_PASSWORD", protocol)
		}
		s.derive(variable, "klamm.zookeeper.jaas.config", jaasEntry(mechanism.PlainModule, "username", user, "password", password))
	}
	if !strings.HasSuffix(protocol, "SSL") {
		return
	}
	s.derive(variable, "zookeeper.ssl.client.enable", "true")
	s.setDefault(imageDefault, "zookeeper.clientCnxnSocket", "org.apache.zookeeper.ClientCnxnSocketNetty")
	if verify := "KAFKA_ZOOKEEPER_TLS_VERIFY_HOSTNAME"; slices.Contains([]string{"no", "false"}, strings.ToLower(s.env[verify])) {
		s.derive(verify, "zookeeper.ssl.endpoint.identification.algorithm", "")
	}
	format := strings.ToLower(cmp.Or(s.env["KAFKA_ZOOKEEPER_TLS_TYPE"], "JKS"))
	trust, _ := s.bitnamiConfig("certs/zookeeper.truststore." + format)
	s.setDefault(imageDefault, "zookeeper.ssl.truststore.location", cmp.Or(s.env["KAFKA_ZOOKEEPER_TLS_TRUSTSTORE_FILE"], trust))
	if keys, mounted := s.bitnamiConfig("certs/zookeeper.keystore." + format); mounted && format == "pem" {
		key, _ := s.bitnamiConfig("certs/zookeeper.keystore.key")
		s.setDefault(imageDefault, "klamm.zookeeper.ssl.keystore.pem", s.readSecret(variable, keys)+"\n"+s.readSecret(variable, key))
	} else if mounted {
		s.setDefault(imageDefault, "zookeeper.ssl.keystore.location", keys)
	}
	for _, store := range []string{"keystore", "truststore"} {
		if password := "KAFKA_ZOOKEEPER_TLS_" + strings.ToUpper(store) + "_PASSWORD"; s.env[password] != "" {
			s.derive(password, "zookeeper.ssl."+store+".password", s.env[password])
		}
	}
}
