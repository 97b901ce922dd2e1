package settings

import "strings"

// ReadClientFile returns the unchecked entries of a client's properties file, if path is not empty, over
// what the JVM's flags in environ say. Placeholders are filled in where the file declares their provider.
func ReadClientFile(path string, environ []string) (map[string]string, error) {
	var r report
	s := &sources{env: newEnvironment(environ), report: &r}
	if path != "" {
		if err := s.readFile(path); err != nil {
			return nil, err
		}
	}
	s.readJVMFlags(strings.HasSuffix(strings.ToUpper(s.text("security.protocol")), "SSL"))
	given := strongest(s.all())
	declared := newProviders(given, s.env, &r)
	entries := map[string]string{}
	for _, name := range sortedNames(given) {
		raw := given[name].raw
		if len(declared) > 0 && !strings.HasPrefix(name, providersKey) {
			var err error
			if raw, err = declared.fill(raw); err != nil {
				r.fail(given[name].origin, "the value cannot be filled in: %v", err)
			}
		}
		entries[name] = strings.TrimSpace(raw)
	}
	return entries, r.err()
}
