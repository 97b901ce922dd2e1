package show

import (
	"regexp"
	"slices"
	"strings"
)

// Hidden stands in for a secret.
const Hidden = "[hidden]"

// secretWords are those by which a name says that its value is a secret. Each needs one of secretHints.
const secretWords = `(?i:password|passwd|secret|jaas\.config|credential|keystore\.key|private|hmac|digest|authorization\b|api[._-]?key|(?:access|refresh)[._-]?token|(?:stored|server)_key)`

// secretHints spare most lines of a large log the slow expressions.
var secretHints = []string{"passw", "secret", "jaas", "credential", "key", "private", "hmac", "digest", "authorization", "token", "user_", "://", "eyj"}

var (
	secretName = regexp.MustCompile(secretWords)
	// A JAAS entry for PLAIN gives passwords as user_<name>="...".
	secretAssignment = regexp.MustCompile(`((?:` + secretWords + `[\w.-]*|\buser_[^\s=]+)\\*["']?\s*[=:]|--[\w-]*` + secretWords + `[\w-]* ).*`)
	urlLogin         = regexp.MustCompile(`(://)[^/\s]*@`)
	urlQuery         = regexp.MustCompile(`(://[^\s?"]*\?)[^\s"]+`)
	webToken         = regexp.MustCompile(`\beyJ[\w-]+\.[\w-]+\.[\w-]*`)
)

// IsSecret reports whether a setting's name says that its value must not be shown.
func IsSecret(name string) bool { return secretName.MatchString(name) }

// WithoutSecrets cuts each line of a text where it assigns a secret, with the lines that continue it. It
// also hides JSON web tokens, and the logins and queries in URLs.
func WithoutSecrets(text string) string {
	var safe strings.Builder
	continues := false
	for line := range strings.Lines(text) {
		goesOn := strings.HasSuffix(strings.TrimSpace(line), `\`)
		if continues {
			continues = goesOn
			continue
		}
		lower := strings.ToLower(line)
		if slices.ContainsFunc(secretHints, func(hint string) bool { return strings.Contains(lower, hint) }) {
			cut := secretAssignment.ReplaceAllString(line, "${1}"+Hidden)
			continues = goesOn && cut != line
			line = urlLogin.ReplaceAllString(webToken.ReplaceAllString(cut, Hidden), "${1}"+Hidden+"@")
			line = urlQuery.ReplaceAllString(line, "${1}"+Hidden)
		}
		safe.WriteString(line)
	}
	return safe.String()
}
