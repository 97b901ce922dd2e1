package settings

import (
	"regexp"
	"strings"
)

var (
	// What lacks this shape may be a stray piece of a secret, and is never repeated.
	settingShape = regexp.MustCompile(`^[a-z][a-z0-9_-]*(\.[a-zA-Z0-9_-]+)+$`)
	// Plug-ins of the Java broker read these. The plug-ins themselves are refused.
	plugInSetting = regexp.MustCompile(`^(config\.providers|rsm\.config\.|rlmm\.config\.)`)
)

// unknown warns of a key that is not in the table, and reports whether its name
// is safe to show. Its value never is.
func (r *report) unknown(a assignment) bool {
	if plugInSetting.MatchString(a.name) {
		return true
	}
	if successor := retired[a.name]; successor != "" {
		r.warn(a.origin, "%s is ignored, as it is since Kafka 3.0; use %s", a.name, successor)
		return true
	}
	if t := topicSettings[a.name]; t != nil && t.inherits != "" {
		r.warn(a.origin, "%s is a topic's setting and is ignored here; the default for all topics is %s", a.name, t.inherits)
		return true
	}
	switch near := nearest(a.name, sortedNames(brokerSettings)); {
	case near != "":
		r.warn(a.origin, "unknown setting %q is ignored; did you mean %s?", a.name, near)
	case settingShape.MatchString(a.name):
		r.warn(a.origin, "unknown setting %q is ignored", a.name)
	default:
		r.warn(a.origin, "ignored: this is not the name of a setting")
		return false
	}
	return true
}

// nearest returns the known name that takes the fewest edits to reach, or "" if
// even that one is mostly different.
func nearest(name string, known []string) string {
	const longest = 100
	if len(name) > longest {
		return ""
	}
	name = strings.NewReplacer("_", ".", "-", ".").Replace(strings.ToLower(name))
	best, bestDistance := "", len(name)/3+1
	for _, candidate := range known {
		if d := editDistance(name, candidate); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best
}

func editDistance(a, b string) int {
	costs := make([]int, len(b)+1)
	for j := range costs {
		costs[j] = j
	}
	for i := range len(a) {
		diagonal := costs[0]
		costs[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal = costs[j+1]
			costs[j+1] = min(replace, costs[j]+1, costs[j+1]+1)
		}
	}
	return costs[len(b)]
}
