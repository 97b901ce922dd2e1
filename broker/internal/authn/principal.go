package authn

import (
	"crypto/x509"
	"encoding/asn1"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/klamm/klamm/broker/internal/javaregexp"
)

// keywords are the attributes that Java names in RFC 2253 form. Any other is shown as numbers.
var keywords = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.25": "DC", "0.9.2342.19200300.100.1.1": "UID",
}

// attributeSET is decoded as a set because of its name.
type attributeSET []struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// distinguishedName spells a subject exactly as Java does, since ACLs hold that spelling.
func distinguishedName(certificate *x509.Certificate) string {
	var sets []attributeSET
	_, _ = asn1.Unmarshal(certificate.RawSubject, &sets) // it has been parsed before
	var parts []string
	for _, set := range slices.Backward(sets) {
		var attributes []string
		for _, a := range set {
			var text string
			keyword := keywords[a.Type.String()]
			if _, err := asn1.Unmarshal(a.Value.FullBytes, &text); err == nil && keyword != "" {
				attributes = append(attributes, keyword+"="+escapeValue(text))
				continue
			}
			if keyword == "" {
				keyword = a.Type.String()
			}
			attributes = append(attributes, keyword+"=#"+hex.EncodeToString(a.Value.FullBytes))
		}
		parts = append(parts, strings.Join(attributes, "+"))
	}
	return strings.Join(parts, ",")
}

func escapeValue(text string) string {
	const blanks = " \r"
	from, to := len(text)-len(strings.TrimLeft(text, blanks)), len(strings.TrimRight(text, blanks))
	var out strings.Builder
	for i, r := range text {
		switch {
		case r == 0:
			out.WriteString(`\00`)
			continue
		case i < from || i >= to || strings.ContainsRune(`,=+<>#;"\`, r):
			out.WriteByte('\\')
		}
		out.WriteRune(r)
	}
	return out.String()
}

// mapping is one of ssl.principal.mapping.rules. Without a pattern it is DEFAULT.
type mapping struct {
	pattern                 *javaregexp.Pattern
	replacement, letterCase string
}

type mappings []mapping

var ruleShape = regexp.MustCompile(`^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?)/?)\s*(?:,|$)`)

func parseRules(text string) (rules mappings, err error) {
	for rest := text; strings.TrimSpace(rest) != ""; {
		match := ruleShape.FindStringSubmatch(rest)
		if match == nil {
			return nil, fmt.Errorf("ssl.principal.mapping.rules: %q is neither DEFAULT nor RULE:pattern/replacement/ with L or U at most", rest)
		}
		rest = rest[len(match[0]):]
		rule := mapping{replacement: match[2], letterCase: match[3]}
		if !strings.HasPrefix(strings.TrimSpace(match[0]), "DEFAULT") {
			if rule.pattern, err = javaregexp.Compile(match[1]); err != nil {
				return nil, fmt.Errorf("ssl.principal.mapping.rules: %w", err)
			}
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

func (rules mappings) apply(name string) (string, error) {
	for _, rule := range rules {
		if rule.pattern == nil {
			return name, nil
		}
		if !rule.pattern.Matches(name) {
			continue
		}
		user := rule.pattern.ReplaceAll(name, rule.replacement)
		switch rule.letterCase {
		case "L":
			user = strings.ToLower(user)
		case "U":
			user = strings.ToUpper(user)
		}
		return user, nil
	}
	return "", fmt.Errorf("none of ssl.principal.mapping.rules fits %q", name)
}
