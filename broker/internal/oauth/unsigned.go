package oauth

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// AllowUnsigned is the setting without which neither half deals in unsigned tokens.
const AllowUnsigned = "klamm.sasl.oauthbearer.allow.unsigned"

// newUnsignedValidator is Kafka's default (KIP-255). It believes whatever a client says.
func newUnsignedValidator(s Setup) (_ validate, err error) {
	if !s.settings(&err).flag(AllowUnsigned, false) {
		return nil, fmt.Errorf("OAUTHBEARER has no validator, so Kafka would take unsigned tokens, with which anyone can log in as anyone. "+
			"Set listener.name.<listener>.oauthbearer.%s=%s, or for a test cluster %s=true", ValidatorSetting, kafkaValidator, AllowUnsigned)
	}
	o := s.options(&err)
	subject := cmp.Or(o.text("unsecuredValidatorPrincipalClaimName"), "sub")
	scope := cmp.Or(o.text("unsecuredValidatorScopeClaimName"), "scope")
	required := strings.Fields(o.text("unsecuredValidatorRequiredScope"))
	skew := o.span("unsecuredValidatorAllowableClockSkewMs", time.Millisecond, 0)
	return func(_ context.Context, token string) (Grant, error) {
		header, c, signature, err := readUnverified(token)
		if err != nil || header["alg"] != "none" || signature != "" {
			return Grant{}, errors.New("the token is not an unsigned JWT, and this listener has no validator for others")
		}
		now := time.Now()
		user, unnamed := c.subject(subject)
		expires, untimely := timeRules{late: skew, early: skew}.check(c, now)
		issued, _ := c.date("iat")
		scopes, _ := c.texts(scope)
		switch err := cmp.Or(unnamed, untimely); {
		case err != nil:
			return Grant{}, err
		case issued.Sub(now) > skew:
			return Grant{}, errors.New("the token was issued in the future, by this broker's clock")
		case slices.ContainsFunc(required, func(wanted string) bool { return !slices.Contains(scopes, wanted) }):
			return Grant{}, errors.New("the token lacks a scope of unsecuredValidatorRequiredScope")
		}
		return Grant{user, expires}, nil
	}, err
}

// newUnsignedTokens makes tokens of the claims in the JAAS options.
func newUnsignedTokens(s Setup) (_ *cache[string], err error) {
	o, c := s.options(&err), claims{}
	for name, value := range withPrefix(s.Options, "unsecuredLoginStringClaim_") {
		c[name] = value
	}
	for name := range withPrefix(s.Options, "unsecuredLoginNumberClaim_") {
		c[name] = o.number("unsecuredLoginNumberClaim_"+name, 0)
	}
	for name, value := range withPrefix(s.Options, "unsecuredLoginListClaim_") {
		if c[name] = []string{}; len(value) > 1 { // the first character is the delimiter
			c[name] = strings.Split(value[1:], value[:1])
		}
	}
	lifetime := o.span("unsecuredLoginLifetimeSeconds", time.Second, time.Hour)
	if _, unnamed := c.subject(cmp.Or(o.text("unsecuredLoginPrincipalClaimName"), "sub")); unnamed != nil || !s.settings(&err).flag(AllowUnsigned, false) {
		return nil, fmt.Errorf("logging in by OAUTHBEARER needs %s=%s. Kafka's default makes unsigned tokens, which need "+
			"the JAAS option unsecuredLoginStringClaim_sub, and on a broker %s=true", LoginSetting, kafkaLogin, AllowUnsigned)
	} else if err != nil {
		return nil, err
	}
	return keep(s, source[string]{
		what: "a token", identity: fmt.Sprintf("unsigned %q", s.Options), pause: min(defaultPause, lifetime/2),
		fetch: func(context.Context) (_ *fetched[string], skew, err error) {
			// The date is set back, since Kafka by default refuses one that is at all ahead of its clock.
			now, dated := time.Now(), maps.Clone(c)
			dated["iat"], dated["exp"] = now.Add(-defaultSkew).Unix(), float64(now.Add(lifetime).UnixMilli())/1000
			payload, err := json.Marshal(dated)
			if err != nil {
				return nil, nil, errors.New("a number among its claims is too large")
			}
			encode := base64.RawURLEncoding.EncodeToString
			token := encode([]byte(`{"alg":"none"}`)) + "." + encode(payload) + "."
			return &fetched[string]{value: token, expires: now.Add(lifetime), refreshAt: now.Add(lifetime / 2)}, nil, nil
		},
	})
}
