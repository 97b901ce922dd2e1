package settings

// Examine is Load for a caller that wants to look further in spite of problems.
// Settings with a problem are left at their defaults, so no broker may run on the result.
func Examine(file string, environ, overrides []string) (s *Settings, problems, warnings []string, err error) {
	s, r, err := load(file, environ, overrides)
	return s, r.problems, r.warnings, err
}

// BrokerRefusals lists what a dynamic broker config asks for that klamm refuses to ignore.
func BrokerRefusals(config map[string]string) []string { return refusals(config, lookup) }

// TopicRefusals is BrokerRefusals for a topic's config.
func TopicRefusals(config map[string]string) []string {
	return refusals(config, func(name string) *setting {
		if d := topicSettings[name]; d != nil {
			return d.setting
		}
		return nil
	})
}

func refusals(config map[string]string, find func(string) *setting) (problems []string) {
	for _, name := range sortedNames(config) {
		// Kafka too skips a value that cannot be set dynamically.
		if d := find(name); d != nil && d.support == refused && d.has(dynamic) {
			if _, err := d.read(config[name]); err != nil {
				problems = append(problems, err.Error())
			}
		}
	}
	return problems
}
