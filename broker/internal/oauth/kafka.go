package oauth

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
)

// kafkaEndpoint reads a URL setting, with the ssl.* options of the JAAS entry.
func kafkaEndpoint(s Setup, settings values, name string) endpoint {
	e := newEndpoint(settings, name)
	checkDynamicURL(s, settings, name, name)
	if allowed, given := s.Properties[AllowedURLs]; given && !slices.Contains(splitList(allowed), settings.text(name)) {
		settings.fail("%s is not among the URLs of -D%s", name, AllowedURLs)
	}
	e.ssl = map[string]string{}
	for rest, value := range withPrefix(s.Options, "ssl.") {
		e.ssl["ssl."+rest] = value
	}
	if e.ssl["ssl.engine.factory.class"] != "" {
		settings.fail("the JAAS option ssl.engine.factory.class is set, but klamm cannot load Java classes")
	}
	e.ssl[hostCheck] = "https" // Kafka's HTTP client checks the host whatever this says
	e.connectTimeout = cmp.Or(settings.span("sasl.login.connect.timeout.ms", time.Millisecond, 0), defaultTimeout)
	e.readTimeout = cmp.Or(settings.span("sasl.login.read.timeout.ms", time.Millisecond, 0), defaultTimeout)
	e.skew = settings.span("sasl.oauthbearer.clock.skew.seconds", time.Second, defaultSkew)
	return e
}

const hostCheck = "ssl.endpoint.identification.algorithm"

func splitList(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// newKafkaValidator follows KIP-768.
func newKafkaValidator(s Setup) (_ validate, err error) {
	settings := s.settings(&err)
	settings.oneOf("sasl.oauthbearer.jwt.validator.class", "DefaultJwtValidator", "BrokerJwtValidator")
	keys := keySource{
		endpoint: kafkaEndpoint(s, settings, "sasl.oauthbearer.jwks.endpoint.url"), pause: defaultPause,
		refresh:    settings.span("sasl.oauthbearer.jwks.endpoint.refresh.ms", time.Millisecond, time.Hour),
		backoff:    settings.span("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", time.Millisecond, 100*time.Millisecond),
		maxBackoff: settings.span("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", time.Millisecond, 10*time.Second),
	}
	subject := cmp.Or(settings.text("sasl.oauthbearer.sub.claim.name"), "sub")
	scope := cmp.Or(settings.text("sasl.oauthbearer.scope.claim.name"), "scope")
	v := signedTokens{
		times:     timeRules{late: keys.endpoint.skew, early: keys.endpoint.skew, needsIssuedAt: true},
		issuer:    settings.text("sasl.oauthbearer.expected.issuer"),
		audiences: splitList(settings.text("sasl.oauthbearer.expected.audience")),
		trouble:   s.Trouble,
		user: func(c claims) (string, error) {
			if err := checkScopes(c, scope); err != nil {
				return "", err
			}
			return c.subject(subject)
		},
	}
	v.anyAudience = settings.flag("sasl.oauthbearer.allow.unverified.audience", false) && len(v.audiences) == 0
	if !settings.flag("sasl.oauthbearer.allow.unverified.issuer", false) && v.issuer == "" {
		keys.warnings = []string{"sasl.oauthbearer.expected.issuer is not set, so the tokens of every tenant that shares these keys are taken"}
	}
	if err == nil {
		v.keys, err = keys.open(s)
	}
	return v.validate, err
}

// checkScopes refuses what Kafka does. Scopes give no rights, there or here.
func checkScopes(c claims, name string) error {
	scopes, _ := c.texts(name)
	seen := map[string]bool{"": true}
	for _, scope := range scopes {
		if seen[javaTrim(scope)] {
			return fmt.Errorf("the token's %s has an empty or repeated entry", name)
		}
		seen[javaTrim(scope)] = true
	}
	return nil
}

// newKafkaTokens takes a token from a file, or by client credentials. The settings of Kafka 4 (KIP-1139)
// win over the JAAS options.
func newKafkaTokens(s Setup) (_ *cache[string], err error) {
	settings, options := s.settings(&err), s.options(&err)
	settings.oneOf("sasl.oauthbearer.jwt.retriever.class", "DefaultJwtRetriever", "ClientCredentialsJwtRetriever", "FileJwtRetriever")
	t := tokenSource{endpoint: kafkaEndpoint(s, settings, "sasl.oauthbearer.token.endpoint.url")}
	id := cmp.Or(settings.text("sasl.oauthbearer.client.credentials.client.id"), options.text("clientId"))
	secret := cmp.Or(settings.text("sasl.oauthbearer.client.credentials.client.secret"), options.text("clientSecret"))
	if t.ready.file = t.endpoint.file; !t.ready.isSet() && (id == "" || secret == "") {
		options.fail("logging in by OAUTHBEARER needs the options clientId and clientSecret, in sasl.jaas.config or the JAAS file")
	}
	// RFC 6749 asks for this encoding, but Kafka leaves it out by default, and issuers differ.
	if settings.flag("sasl.oauthbearer.header.urlencode", false) {
		id, secret = url.QueryEscape(id), url.QueryEscape(secret)
	}
	t.authorization = basic(id, secret)
	t.form = map[string]credential{
		"grant_type": {text: "client_credentials"},
		"scope":      {text: cmp.Or(settings.text("sasl.oauthbearer.scope"), options.text("scope"))},
	}
	if err != nil {
		return nil, err
	}
	return t.open(s)
}
