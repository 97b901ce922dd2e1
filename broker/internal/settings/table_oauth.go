package settings

import (
	"slices"
	"strings"

	"github.com/klamm/klamm/broker/internal/oauth"
)

var oauthSection = &section{title: "OAuth", support: honoured,
	note: "Each can be set for one listener as `listener.name.<listener>.oauthbearer.<setting>`, and then also dynamically. See [OAuth](oauth.md)."}

// The settings under "OAuth" in docs/settings.md.
var (
	_ = oauthSection.add(row{"sasl.oauthbearer.jwks.endpoint.url", text, none, anything, byListener, "Where the issuer's public keys are: an `https:`, `http:` or `file:` URL."})
	_ = oauthSection.add(row{"sasl.oauthbearer.jwks.endpoint.refresh.ms", long, "3600000", atLeast(0), byListener, "How often they are fetched. A token with an unknown key hastens that."})
	_ = oauthSection.add(row{"sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", long, "100", atLeast(0), byListener, "The first wait after a failed fetch. Fetches are always a second apart."})
	_ = oauthSection.add(row{"sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", long, "10000", atLeast(0), byListener, "The longest such wait."})
	_ = oauthSection.add(row{"sasl.oauthbearer.expected.issuer", text, none, anything, byListener, "What a token's `iss` must be. Unset, it is not checked."})
	_ = oauthSection.add(row{"sasl.oauthbearer.expected.audience", list, none, anything, byListener, "A token's `aud` must have one of these. Unset, a token must have no `aud`."})
	_ = oauthSection.add(row{"sasl.oauthbearer.allow.unverified.issuer", boolean, "false", anything, byListener | unlisted, "Silences the warning that no issuer is expected."})
	_ = oauthSection.add(row{"sasl.oauthbearer.allow.unverified.audience", boolean, "false", anything, byListener | unlisted, "Lets a token have any `aud` if none is expected."})
	_ = oauthSection.add(row{"sasl.oauthbearer.clock.skew.seconds", integer, "30", atLeast(0), byListener, "How far the issuer's clock may be off, for `exp` and `nbf`."})
	_ = oauthSection.add(row{"sasl.oauthbearer.sub.claim.name", text, "sub", anything, byListener, "The claim that names the user."})
	_ = oauthSection.add(row{"sasl.oauthbearer.scope.claim.name", text, "scope", anything, byListener, "The claim with the scopes. They give no rights, but none may be empty or repeated."})
	_ = oauthSection.add(row{"sasl.oauthbearer.jwt.validator.class", class, none, anything, byListener | unlisted, "Kafka 4's `DefaultJwtValidator` or `BrokerJwtValidator`, which mean the same here."})
	_ = oauthSection.add(row{"sasl.oauthbearer.token.endpoint.url", text, none, anything, byListener, "Where this broker gets its own token, or the `file:` that holds it."})
	_ = oauthSection.add(row{"sasl.oauthbearer.client.credentials.client.id", text, none, anything, byListener | unlisted, "In place of the JAAS option `clientId`."})
	_ = oauthSection.add(row{"sasl.oauthbearer.client.credentials.client.secret", password, none, anything, byListener | unlisted, "In place of the JAAS option `clientSecret`."})
	_ = oauthSection.add(row{"sasl.oauthbearer.scope", text, none, anything, byListener | unlisted, "In place of the JAAS option `scope`."})
	_ = oauthSection.add(row{"sasl.oauthbearer.header.urlencode", boolean, "false", anything, byListener | unlisted, "Whether the id and secret are URL-encoded for the issuer."})
	_ = oauthSection.add(row{"sasl.oauthbearer.jwt.retriever.class", class, none, anything, byListener | unlisted, "Kafka 4's `DefaultJwtRetriever`, `ClientCredentialsJwtRetriever` or `FileJwtRetriever`. The URL decides."})
	_ = oauthSection.add(row{"sasl.login.connect.timeout.ms", integer, none, atLeast(0), byListener, "How long connecting to the issuer may take. Unset, it is 10 s."})
	_ = oauthSection.add(row{"sasl.login.read.timeout.ms", integer, none, atLeast(0), byListener, "How long its answer may take. Unset, it is 10 s."})
	_ = oauthSection.add(row{"sasl.login.retry.backoff.ms", long, "100", atLeast(0), byListener, "The first wait after a failed request for a token."})
	_ = oauthSection.add(row{"sasl.login.retry.backoff.max.ms", long, "10000", atLeast(0), byListener, "The longest such wait."})
	_ = oauthSection.add(row{"sasl.login.refresh.window.factor", double, "0.8", fraction, ofListener, "The share of a token's life after which the next is fetched. With the jitter it is at most 0.95."})
	_ = oauthSection.add(row{"sasl.login.refresh.window.jitter", double, "0.05", fraction, ofListener, "A random share, up to this, that is added."})
	_ = oauthSection.add(row{"sasl.login.refresh.min.period.seconds", short, "60", atLeast(0), ofListener, "The least time for which a token is kept, if its life is longer than this and the buffer."})
	_ = oauthSection.add(row{"sasl.login.refresh.buffer.seconds", short, "300", atLeast(0), ofListener, "The least time before its end at which such a token is replaced."})
	_ = oauthSection.add(row{"klamm.sasl.oauthbearer.allow.unsigned", boolean, "false", anything, byListener | unlisted, "Lets a listener without a validator take unsigned tokens, as Kafka does. Anyone can then log in as anyone."})
)

// oauthHandlers accepts the callback handlers whose work klamm does itself.
func oauthHandlers(classes []string) rule {
	return rule{
		words:  "for OAUTHBEARER one of Kafka's or Strimzi's, such as " + classes[0],
		accept: func(v value) bool { return v.text == "" || slices.Contains(classes, v.text) },
	}
}

const (
	onlyOAuthHandlers       = "klamm cannot load Java classes, and stands in only for the handlers of OAuth."
	defaultPrincipalBuilder = "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder"
)

var principalBuilders = rule{
	words: defaultPrincipalBuilder + " or " + oauth.StrimziPrincipalBuilder,
	accept: func(v value) bool {
		return v.text == "" || v.text == defaultPrincipalBuilder || v.text == oauth.StrimziPrincipalBuilder
	},
}

// isOAuthSetting reports whether OAUTHBEARER reads a setting, so that its name may follow the listener's.
func isOAuthSetting(name string) bool {
	return slices.ContainsFunc(oauthSection.rows, func(r row) bool { return r.name == name })
}

// isHandlerOfOtherMechanism reports whether name, a listener's form of base, gives a callback handler to
// another mechanism than OAUTHBEARER.
func isHandlerOfOtherMechanism(name, base string) bool {
	_, mechanism, named := strings.Cut(strings.TrimSuffix(strings.TrimPrefix(name, "listener.name."), "."+base), ".")
	return (base == oauth.ValidatorSetting || base == oauth.LoginSetting) && named && mechanism != "oauthbearer"
}

// IsSecretURL reports whether a setting's value is an issuer's URL with credentials or a query.
func IsSecretURL(name string, value *string) bool {
	return value != nil && strings.Contains(name, "sasl.oauthbearer.") && strings.HasSuffix(name, ".endpoint.url") && oauth.HoldsCredentials(*value)
}

// IsUnknownURL reports whether a scope's setting is dynamic, and the URL that it gave is in no static one.
func (s *Settings) IsUnknownURL(scope, name, url string) bool {
	listener, _, _ := strings.Cut(scope, ".")
	isDynamic := slices.ContainsFunc([]string{ListenerKey(scope, name), ListenerKey(listener, name), name}, func(name string) bool {
		_, own := s.thisBroker.assignments[name]
		_, shared := s.clusterWide.assignments[name]
		return own || shared
	})
	for name, a := range s.static.assignments {
		if strings.HasSuffix(name, ".endpoint.url") && a.value.text == url || strings.HasSuffix(name, SASLJAASConfig.name) && strings.Contains(a.value.text, `uri="`+url+`"`) {
			return false
		}
	}
	return isDynamic
}
