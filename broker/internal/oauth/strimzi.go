package oauth

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

func strimziEndpoint(s Setup, o values, name string) endpoint {
	e := newEndpoint(o, name)
	if strings.TrimSpace(s.Options[name]) == o.text(name) {
		checkDynamicURL(s, o, "sasl.jaas.config", name)
	}
	password, _ := o.lookUp("oauth.ssl.truststore.password")
	e.ssl = map[string]string{"ssl.truststore.location": o.text("oauth.ssl.truststore.location"), "ssl.truststore.password": password, hostCheck: "https"}
	if certificates := o.text("oauth.ssl.truststore.certificates"); certificates != "" &&
		(strings.EqualFold(o.text("oauth.ssl.truststore.type"), "PEM") || e.ssl["ssl.truststore.location"] == "") {
		e.ssl["ssl.truststore.location"], e.ssl["ssl.truststore.certificates"] = "", certificates
	}
	if check, given := o.lookUp("oauth." + hostCheck); given && check == "" {
		delete(e.ssl, hostCheck)
	}
	e.connectTimeout = cmp.Or(o.span("oauth.connect.timeout.seconds", time.Second, 0), defaultTimeout)
	e.readTimeout = cmp.Or(o.span("oauth.read.timeout.seconds", time.Second, 0), defaultTimeout)
	e.skew = defaultSkew
	return e
}

// strimziCredential reads an option that has a twin for a file, which wins.
func strimziCredential(o values, name string) credential {
	return credential{text: o.text(name), file: o.text(name + ".location")}
}

// newStrimziValidator follows Strimzi's validation by JWKS.
func newStrimziValidator(s Setup) (_ validate, err error) {
	if err := checkStrimziSurroundings(s); err != nil {
		return nil, err
	}
	o := s.strimzi(&err)
	if !o.flag("oauth.access.token.is.jwt", true) || o.flag("oauth.tokens.not.jwt", false) {
		o.fail("oauth.access.token.is.jwt or oauth.tokens.not.jwt says that tokens are not JWTs, and klamm can check no others")
	}
	keys := strimziKeys(s, o)
	v := signedTokens{
		// Strimzi allows for no skew, and does not read nbf at all.
		times:       timeRules{early: defaultSkew},
		issuer:      o.text("oauth.valid.issuer.uri"),
		anyAudience: !o.flag("oauth.check.audience", false),
		audiences:   []string{o.text("oauth.client.id")},
		user:        strimziUser(o),
		trouble:     s.Trouble,
	}
	if o.flag("oauth.check.issuer", true) && v.issuer == "" {
		o.fail("oauth.valid.issuer.uri must be set, or oauth.check.issuer be false")
	}
	if !v.anyAudience && v.audiences[0] == "" {
		o.fail("oauth.check.audience needs oauth.client.id, which is the audience")
	}
	if o.text("oauth.check.audience") == "" {
		keys.warnings = []string{"oauth.check.audience is not set, so tokens that the issuer made for other services are taken too"}
	}
	if err == nil {
		v.keys, err = keys.open(s)
	}
	return v.validate, err
}

func strimziKeys(s Setup, o values) keySource {
	keys := keySource{
		endpoint: strimziEndpoint(s, o, "oauth.jwks.endpoint.uri"), use: markedForSigning,
		authorization: strimziCredential(o, "oauth.server.bearer.token"),
		refresh:       o.span("oauth.jwks.refresh.seconds", time.Second, 5*time.Minute),
		lifetime:      o.span("oauth.jwks.expiry.seconds", time.Second, 0),
		pause:         max(o.span("oauth.jwks.refresh.min.pause.seconds", time.Second, 0), defaultPause),
		backoff:       time.Second, maxBackoff: 10 * time.Second,
	}
	keys.authorization.prefix = "Bearer "
	if secret := o.text("oauth.client.secret"); secret != "" && !keys.authorization.isSet() {
		keys.authorization = basic(o.text("oauth.client.id"), secret)
	}
	if o.flag("oauth.jwks.ignore.key.use", false) {
		keys.use = anyUse
	}
	if o.text("oauth.jwks.expiry.seconds") != "" && keys.lifetime <= keys.refresh {
		o.fail("oauth.jwks.expiry.seconds must be above oauth.jwks.refresh.seconds")
	}
	return keys
}

// strimziUser checks the token's type, and takes the name from the first claim that has one.
func strimziUser(o values) func(claims) (string, error) {
	checkType := o.flag("oauth.check.access.token.type", !o.flag("oauth.validation.skip.type.check", false))
	first, second := readNameClaim(o, "oauth.username."), readNameClaim(o, "oauth.fallback.username.")
	if first.path == nil {
		if first.path = []string{"sub"}; second.path != nil {
			o.fail("oauth.fallback.username.claim needs oauth.username.claim")
		}
	}
	return func(c claims) (string, error) {
		kind, given := c["typ"]
		if !given {
			kind = c["token_type"]
		}
		if checkType && kind != "Bearer" {
			return "", errors.New("the token's typ or token_type is not Bearer, and oauth.check.access.token.type is true")
		}
		if user := cmp.Or(first.from(c), second.from(c)); user != "" {
			return user, nil
		}
		return "", errors.New("the token names no user in the claims for that")
	}
}

// nameClaim is where a user's name is, and what to put before it.
type nameClaim struct {
	path   []string
	prefix string
	// trims is set for a claim that is given as a path.
	trims bool
}

// claimPathStep matches one step of Strimzi's ['a'].['b'] and of JsonPath's $.a.b.
var claimPathStep = regexp.MustCompile(`^(?:\.?\['([^'\\]+)'\]|\.?\["([^"\\]+)"\]|\.([\w-]+))`)

// parseClaimPath reads the JsonPath expressions that only go down by names.
func parseClaimPath(text string) (path []string, ok bool) {
	for rest := strings.TrimPrefix(text, "$"); rest != ""; {
		step := claimPathStep.FindStringSubmatch(rest)
		if step == nil {
			return nil, false
		}
		path, rest = append(path, cmp.Or(step[1:]...)), rest[len(step[0]):]
	}
	return path, len(path) > 0
}

func readNameClaim(o values, prefix string) (n nameClaim) {
	n.prefix, _ = o.lookUp(prefix + "prefix")
	switch text := o.text(prefix + "claim"); {
	case text == "" && n.prefix != "":
		o.fail("%sprefix needs %[1]sclaim", prefix)
	case text == "":
	case strings.HasPrefix(text, "[") || o.flag("oauth.force.jsonpath.username.extraction", false):
		if !strings.ContainsAny(text[:1], "[$") {
			text = "." + text
		}
		if n.path, n.trims = parseClaimPath(text); !n.trims {
			o.fail("%sclaim must be a claim's name, or a path of names such as ['user'].['name']", prefix)
		}
	default:
		n.path = []string{text}
	}
	return n
}

// from returns "" if the token has no such name.
func (n nameClaim) from(c claims) (name string) {
	var value any = map[string]any(c)
	for _, step := range n.path {
		object, _ := value.(map[string]any)
		value = object[step]
	}
	switch value := value.(type) {
	case string:
		name = value
	case json.Number:
		name = value.String()
	case bool:
		name = strconv.FormatBool(value)
	}
	if n.trims {
		name = javaTrim(name)
	}
	if name == "" {
		return ""
	}
	return n.prefix + name
}

// newStrimziTokens picks among the ways to a token in Strimzi's order.
func newStrimziTokens(s Setup) (_ *cache[string], err error) {
	o := s.strimzi(&err)
	t := tokenSource{ready: strimziCredential(o, "oauth.access.token")}
	if t.ready.isSet() {
		return t.open(s)
	}
	if t.endpoint = strimziEndpoint(s, o, "oauth.token.endpoint.uri"); t.endpoint.file != "" {
		o.fail("oauth.token.endpoint.uri cannot be a file: use oauth.access.token.location")
	}
	if o.text("oauth.max.token.expiry.seconds") != "-1" {
		t.maxLifetime = o.span("oauth.max.token.expiry.seconds", time.Second, 0)
	}
	plain := func(name string) credential { value, _ := o.lookUp(name); return credential{text: value} }
	id, secret, user := plain("oauth.client.id"), plain("oauth.client.secret"), plain("oauth.password.grant.username")
	refresh, assertion := strimziCredential(o, "oauth.refresh.token"), strimziCredential(o, "oauth.client.assertion")
	grant := cmp.Or(o.text("oauth.client.credentials.grant.type"), "client_credentials")
	t.form = map[string]credential{"scope": plain("oauth.scope"), "audience": plain("oauth.audience")}
	if secret.isSet() || user.isSet() && !refresh.isSet() {
		t.authorization = basic(url.QueryEscape(id.text), url.QueryEscape(secret.text))
	}
	switch {
	case !id.isSet():
		o.fail("logging in by OAUTHBEARER needs oauth.client.id")
	case refresh.isSet():
		grant, t.form["refresh_token"], t.form["client_id"] = "refresh_token", refresh, id
	case user.isSet():
		grant, t.form["username"], t.form["password"] = "password", user, plain("oauth.password.grant.password")
	case secret.isSet():
	case assertion.isSet():
		t.form["client_id"], t.form["client_assertion"] = id, assertion
		t.form["client_assertion_type"] = credential{text: cmp.Or(o.text("oauth.client.assertion.type"), "urn:ietf:params:oauth:client-assertion-type:jwt-bearer")}
	default:
		o.fail("logging in by OAUTHBEARER needs oauth.client.secret, or one of Strimzi's other ways to a token")
	}
	t.form["grant_type"] = credential{text: grant}
	if err != nil {
		return nil, err
	}
	return t.open(s)
}
