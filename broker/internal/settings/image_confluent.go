package settings

import (
	"regexp"
	"slices"
	"strings"
)

// confluent stands for confluentinc/cp-kafka and for apache/kafka, whose scripts agree.
var confluent = image{
	read: (*sources).readConfluent,
	logDirs: func(*sources) string {
		if dir := inImage(confluentVolume); exists(dir) {
			return dir
		}
		return ""
	},
}

const confluentVolume, confluentSecrets = "/var/lib/kafka/data", "/etc/kafka/secrets"

var (
	confluentOwn = regexp.MustCompile(`^KAFKA_SSL_((KEY|TRUST)STORE_FILENAME|(KEY|KEYSTORE|TRUSTSTORE)_CREDENTIALS)$`)
	listenerHost = regexp.MustCompile(`://(\[[^\]]*\]|[^:,]*):`)
)

func (s *sources) readConfluent() error {
	plain, prefixed := s.readVariables(confluentOwn)
	s.variables = slices.Concat(plain, prefixed)

	advertised := s.env["KAFKA_ADVERTISED_LISTENERS"]
	if listeners, _ := parseListeners(advertised); len(listeners) > 0 {
		s.setDefault(originOf("KAFKA_ADVERTISED_LISTENERS"), "listeners", listenerHost.ReplaceAllString(advertised, "://0.0.0.0:"))
	}

	// The scripts go by the listeners' names, not their protocols.
	encrypts := strings.Contains(advertised, "SSL://")
	s.confluentStore("keystore", encrypts, "ssl.keystore.key", "keystore", "key")
	s.confluentStore("truststore", encrypts && strings.HasPrefix(s.env["KAFKA_SSL_CLIENT_AUTH"], "requ"), "ssl.truststore.certificates", "truststore")
	return nil
}

// confluentStore follows the variables that name a store and its passwords' files. Where the scripts read
// them, they replace the settings' own variables. Elsewhere they still stand in for a store that TLS lacks:
// to go without a trust store would be to trust every public authority.
func (s *sources) confluentStore(store string, scriptReads bool, inline string, passwords ...string) {
	location, filename := "ssl."+store+".location", "KAFKA_SSL_"+strings.ToUpper(store)+"_FILENAME"
	lacking := slices.ContainsFunc(s.listeners(), Listener.Encrypts) && !s.hasAny(location, inline)
	if s.env[filename] == "" || !scriptReads && !lacking {
		return
	}
	replace := func(variable, name, raw string) {
		s.variables = append(s.variables, assignment{name: name, raw: raw, origin: originOf(variable)})
	}
	replace(filename, location, inImage(confluentSecrets+"/"+s.env[filename]))
	for _, of := range passwords {
		if variable := "KAFKA_SSL_" + strings.ToUpper(of) + "_CREDENTIALS"; s.env[variable] != "" {
			secret := s.readSecret(variable, inImage(confluentSecrets+"/"+s.env[variable]))
			if unescaped, ok := unescape(secret); ok {
				secret = unescaped
			}
			replace(variable, "ssl."+of+".password", secret)
		}
	}
}
