package oauth

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const strimziExtension = "oauth.sasl.extension."

var (
	// strimziOptions are those that klamm follows.
	strimziOptions = strings.Fields(`
		oauth.jwks.endpoint.uri oauth.jwks.refresh.seconds oauth.jwks.expiry.seconds oauth.jwks.refresh.min.pause.seconds oauth.jwks.ignore.key.use
		oauth.server.bearer.token oauth.server.bearer.token.location
		oauth.valid.issuer.uri oauth.check.issuer oauth.check.audience oauth.check.access.token.type oauth.validation.skip.type.check
		oauth.access.token.is.jwt oauth.tokens.not.jwt
		oauth.username.claim oauth.username.prefix oauth.fallback.username.claim oauth.fallback.username.prefix oauth.force.jsonpath.username.extraction
		oauth.token.endpoint.uri oauth.client.id oauth.client.secret oauth.client.credentials.grant.type oauth.scope oauth.audience
		oauth.access.token oauth.access.token.location oauth.refresh.token oauth.refresh.token.location
		oauth.password.grant.username oauth.password.grant.password
		oauth.client.assertion oauth.client.assertion.location oauth.client.assertion.type oauth.max.token.expiry.seconds
		oauth.ssl.truststore.location oauth.ssl.truststore.certificates oauth.ssl.truststore.password oauth.ssl.truststore.type
		oauth.ssl.endpoint.identification.algorithm oauth.connect.timeout.seconds oauth.read.timeout.seconds`)

	// idleStrimziOptions have no say in who gets in. Groups are for authorizers that klamm refuses.
	idleStrimziOptions = strings.Fields(`
		oauth.config.id oauth.enable.metrics oauth.fail.fast oauth.include.accept.header oauth.http.retries oauth.http.retry.pause.millis
		oauth.groups.claim oauth.groups.claim.delimiter oauth.ssl.secure.random.implementation
		oauth.crypto.provider.bouncycastle oauth.crypto.provider.bouncycastle.position`)

	// lackingStrimziOptions say who gets in, in ways that klamm does not have.
	lackingStrimziOptions = map[string]string{
		"oauth.custom.claim.check":             "It has no queries over claims: use the audience and ACLs",
		"oauth.introspection.endpoint.uri":     noIntrospection,
		"oauth.introspection.token.param.name": noIntrospection,
		"oauth.userinfo.endpoint.uri":          noIntrospection,
		"oauth.valid.token.type":               noIntrospection,
	}

	// Kubernetes makes these variables for a service whose name begins with oauth.
	serviceVariable = regexp.MustCompile(`_(SERVICE_(HOST|PORT.*)|PORT(_\d+_.*)?)$`)
)

const noIntrospection = "It does not ask the issuer about each token: use oauth.jwks.endpoint.uri"

func variableOf(option string) string { return strings.ToUpper(strings.ReplaceAll(option, ".", "_")) }

// strimzi reads options in Strimzi's order: a system property, a variable, and only then the JAAS entry.
func (s Setup) strimzi(err *error) values {
	return values{func(name string) (value string, given bool) {
		if value, given = s.Properties[name]; !given {
			if value, given = s.Variables[variableOf(name)]; !given {
				if value, given = s.Variables[name]; !given {
					value, given = s.Options[name]
				}
			}
		}
		return value, given
	}, err}
}

func checkStrimziOptions(options map[string]string) error {
	return checkStrimziNames(options, "the JAAS option ", func(option string) string { return option })
}

// checkStrimziSurroundings does the same for what a validator would take from outside its JAAS entry.
func checkStrimziSurroundings(s Setup) error {
	variables := maps.Clone(s.Variables)
	maps.DeleteFunc(variables, func(name, _ string) bool { return serviceVariable.MatchString(name) })
	asIs := func(option string) string { return option }
	return cmp.Or(
		checkStrimziNames(s.Properties, "the system property ", asIs),
		checkStrimziNames(variables, "the environment variable ", variableOf),
		checkStrimziNames(variables, "the environment variable ", asIs))
}

// checkStrimziNames refuses each of Strimzi's options, as spell writes them, that klamm lacks or does not know.
func checkStrimziNames(given map[string]string, place string, spell func(option string) string) error {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		is := func(option string) bool { return spell(option) == name }
		if !strings.HasPrefix(name, spell("oauth.")) || strings.HasPrefix(name, spell(strimziExtension)) ||
			slices.ContainsFunc(strimziOptions, is) || slices.ContainsFunc(idleStrimziOptions, is) {
			continue
		}
		for option, why := range lackingStrimziOptions {
			if is(option) {
				return fmt.Errorf("%s%s restricts who gets in, and klamm refuses to ignore it. %s", place, name, why)
			}
		}
		return fmt.Errorf("%s%.80q is unknown to klamm, which cannot tell whether it restricts who gets in: correct or remove it", place, name)
	}
	return nil
}
