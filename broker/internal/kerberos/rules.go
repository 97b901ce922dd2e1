package kerberos

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/broker/internal/javaregexp"
)

// RulesSetting holds the rules that turn a principal into a user's name.
const RulesSetting = "sasl.kerberos.principal.to.local.rules"

// rule is one of those rules. With no components it is DEFAULT.
type rule struct {
	components              int
	format                  string
	match, from             *javaregexp.Pattern // nil where the rule has none
	replacement, letterCase string
	repeat                  bool
}

type rules []rule

var (
	ruleShape = regexp.MustCompile(`^RULE:\[(\d{1,4}):([^\]]*)\](\(([^)]*)\))?(s/([^/]*)/([^/]*)/(g)?)?/?([LU])?$`)
	// formatPart stands for the realm if it is $0, and otherwise for a component.
	formatPart = regexp.MustCompile(`\$\d*`)
)

// parseRules splits at every comma, as Kafka does, so no pattern can hold one.
func parseRules(text string) (all rules, err error) {
	for item := range strings.SplitSeq(text, ",") {
		switch item = strings.TrimSpace(item); item {
		case "":
		case "DEFAULT":
			all = append(all, rule{})
		default:
			r, err := parseRule(item)
			if err != nil {
				return nil, fmt.Errorf("%s: %.200q: %w", RulesSetting, item, err)
			}
			if r.components == 1 || r.components == 2 { // no other can apply
				all = append(all, r)
			}
		}
	}
	return all, nil
}

func parseRule(text string) (r rule, err error) {
	parts := ruleShape.FindStringSubmatch(text)
	if parts == nil {
		return r, errors.New("it is neither DEFAULT nor RULE:[n:format](pattern)s/from/to/g/L, in which all after the bracket is optional and no comma may stand")
	}
	r = rule{format: parts[2], replacement: parts[7], repeat: parts[8] != "", letterCase: parts[9]}
	r.components, _ = strconv.Atoi(parts[1])
	for _, part := range formatPart.FindAllString(r.format, -1) {
		if n, err := strconv.Atoi(part[1:]); err != nil || n > r.components {
			return r, fmt.Errorf("its format can name only $0 to $%d", r.components)
		}
	}
	if parts[3] != "" {
		r.match, err = javaregexp.Compile(parts[4])
	}
	if parts[5] != "" && err == nil {
		r.from, err = javaregexp.Compile(parts[6])
	}
	return r, err
}

// userOf applies the first rule that fits.
func (all rules) userOf(client name, defaultRealm string) (string, error) {
	// With a separator inside it, one principal would be spelt like another.
	fields := append([]string{client.realm}, client.NameString...)
	if len(fields) < 2 || len(fields) > 3 || slices.ContainsFunc(fields, hasSeparator) {
		return "", fmt.Errorf("the principal %s is not of the form name@REALM or name/host@REALM", client)
	}
	for _, r := range all {
		user, fits := r.apply(fields, defaultRealm)
		if fits && (user == "" || hasSeparator(user)) {
			return "", fmt.Errorf("%s makes %.200q of %s, which is no simple name", RulesSetting, user, client)
		} else if fits {
			return user, nil
		}
	}
	return "", fmt.Errorf("none of %s fits %s; DEFAULT fits only the default_realm of krb5.conf, which is %q", RulesSetting, client, defaultRealm)
}

func hasSeparator(text string) bool { return strings.ContainsAny(text, "/@") }

func (r rule) apply(fields []string, defaultRealm string) (user string, fits bool) {
	if r.components == 0 {
		return fields[1], defaultRealm != "" && fields[0] == defaultRealm
	}
	if r.components != len(fields)-1 {
		return "", false
	}
	user = formatPart.ReplaceAllStringFunc(r.format, func(part string) string {
		n, _ := strconv.Atoi(part[1:])
		return fields[n]
	})
	switch {
	case r.match != nil && !r.match.Matches(user):
		return "", false
	case r.from != nil && r.repeat:
		user = r.from.ReplaceAll(user, r.replacement)
	case r.from != nil:
		user = r.from.ReplaceFirst(user, r.replacement)
	}
	switch r.letterCase {
	case "L":
		user = strings.ToLower(user)
	case "U":
		user = strings.ToUpper(user)
	}
	return user, true
}
