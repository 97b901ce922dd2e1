package settings

import (
	"regexp"
	"slices"
	"strings"
)

// environment holds a process's variables by name.
type environment map[string]string

func newEnvironment(environ []string) environment {
	env := environment{}
	for _, entry := range environ {
		variable, raw, _ := strings.Cut(entry, "=")
		env[variable] = raw
	}
	return env
}

// firstMatch returns the first variable by name that matches and is not empty, or "".
func (env environment) firstMatch(pattern *regexp.Regexp) string {
	for _, variable := range sortedNames(env) {
		if env[variable] != "" && pattern.MatchString(variable) {
			return variable
		}
	}
	return ""
}

func originOf(variable string) string { return "environment variable " + variable }

// notASetting matches what follows KAFKA_ in the variables of launch scripts and
// images, and in those that Kubernetes makes for a service named kafka.
var notASetting = regexp.MustCompile(`^(HOME|VERSION|DEBUG|CLUSTER_ID|LOG_LEVEL|DATA_DIRS|CUB_.*|(.*_)?OPTS|JMX_.*|(TOOLS_)?LOG4J_.*|(.*_)?SERVICE_(HOST|PORT.*)|(.*_)?PORT_\d+_.*)$`)

// emptyIsUnset lists the variables that images fill in if they are empty.
var emptyIsUnset = []string{"KAFKA_LISTENERS", "KAFKA_LOG_DIRS", "KAFKA_BROKER_ID"}

// readVariables turns KAFKA_LOG_DIRS into a plain assignment to log.dirs, and KAFKA_CFG_LOG_DIRS into a
// prefixed one. It leaves out an image's own variables.
func (s *sources) readVariables(own *regexp.Regexp) (plain, prefixed []assignment) {
	for _, variable := range sortedNames(s.env) {
		raw := s.env[variable]
		rest, ok := strings.CutPrefix(variable, "KAFKA_")
		if !ok || own.MatchString(variable) || raw == "" && slices.Contains(emptyIsUnset, variable) {
			continue
		}
		rest, explicit := strings.CutPrefix(rest, "CFG_")
		a := assignment{name: nameFor(rest), origin: originOf(variable)}
		if !explicit && lookup(a.name) == nil && (notASetting.MatchString(rest) || strings.HasPrefix(raw, "tcp://")) {
			continue
		}
		// Every image writes the value into a properties file, where a backslash is an escape.
		if a.raw, ok = unescape(raw); !ok {
			s.report.fail(a.origin, `cannot read the value; it needs four hex digits after any \u, and \\ for a backslash`)
			continue
		}
		if !explicit {
			plain = append(plain, a)
			continue
		}
		if name := defaultListenerNames.Replace(a.name); lookup(name) != nil {
			a.name = name
		}
		prefixed = append(prefixed, a)
	}
	return plain, prefixed
}

// defaultListenerNames restores the two names whose underscore Bitnami's image keeps.
var defaultListenerNames = strings.NewReplacer("listener.name.sasl.ssl.", "listener.name.sasl_ssl.", "listener.name.sasl.plaintext.", "listener.name.sasl_plaintext.")

func nameFor(variable string) string {
	name := strings.NewReplacer("___", "-", "__", "_", "_", ".").Replace(strings.ToLower(variable))
	if name == "zookeeper.clientcnxnsocket" || name == "zookeeper.client.cnxn.socket" {
		return "zookeeper.clientCnxnSocket" // the only name with capitals
	}
	return name
}

func variableFor(name string) string {
	return "KAFKA_" + strings.ToUpper(strings.NewReplacer("-", "___", "_", "__", ".", "_").Replace(name))
}

// checkClientAuthVariables refuses a variable that asks for client certificates but misses its listener,
// whose name has an underscore or a hyphen. Heeding it could shut out clients that the image let in.
func (s *sources) checkClientAuthVariables() {
	dotted := strings.NewReplacer("_", ".", "-", ".")
	for _, l := range s.listeners() {
		meant := ListenerKey(l.Name, "ssl.client.auth")
		for _, a := range s.variables {
			if l.Encrypts() && a.name != meant && dotted.Replace(a.name) == dotted.Replace(meant) && !s.hasAny(meant) && strings.TrimSpace(a.raw) != "none" {
				s.report.fail(a.origin, "this does not reach listener %s, here or in Kafka's images, and klamm refuses to ignore it. Name it %s, or remove it", l.Name, variableFor(meant))
			}
		}
	}
}
