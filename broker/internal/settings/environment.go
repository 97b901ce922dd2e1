package settings

import (
	"regexp"
	"strings"
)

// notASetting matches what follows KAFKA_ in the variables of launch scripts and
// images, and in those that Kubernetes makes for a service named kafka.
var notASetting = regexp.MustCompile(`^(HOME|VERSION|DEBUG|CLUSTER_ID|LOG_LEVEL|(.*_)?OPTS|JMX_.*|(TOOLS_)?LOG4J_.*|(.*_)?SERVICE_(HOST|PORT.*)|(.*_)?PORT_\d+_.*)$`)

// readEnvironment turns KAFKA_LOG_DIRS and KAFKA_CFG_LOG_DIRS into log.dirs, the
// second form last so that it wins.
func readEnvironment(environ []string) []assignment {
	var plain, prefixed []assignment
	for _, entry := range environ {
		variable, raw, _ := strings.Cut(entry, "=")
		rest, ok := strings.CutPrefix(variable, "KAFKA_")
		if !ok {
			continue
		}
		rest, explicit := strings.CutPrefix(rest, "CFG_")
		a := assignment{name: nameFor(rest), raw: raw, origin: "environment variable " + variable}
		switch {
		case explicit:
			prefixed = append(prefixed, a)
		case lookup(a.name) != nil || !notASetting.MatchString(rest) && !strings.HasPrefix(raw, "tcp://"):
			plain = append(plain, a)
		}
	}
	return append(plain, prefixed...)
}

func nameFor(variable string) string {
	name := strings.NewReplacer("___", "-", "__", "_", "_", ".").Replace(strings.ToLower(variable))
	if name == "zookeeper.clientcnxnsocket" {
		return "zookeeper.clientCnxnSocket" // the only name with capitals
	}
	return name
}

func variableFor(name string) string {
	return "KAFKA_" + strings.ToUpper(strings.NewReplacer("-", "___", "_", "__", ".", "_").Replace(name))
}
