package oauth

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
)

func keyFile(t testing.TB, k jose.JSONWebKey) string {
	path := filepath.Join(t.TempDir(), "keys")
	if err := os.WriteFile(path, published(k), 0o600); err != nil {
		t.Fatal(err)
	}
	return "file://" + path
}

func TestWhatStopsStartUp(t *testing.T) {
	const strimzi = byStrimzi + "oauth.jwks.endpoint.uri=http://127.0.0.1:1 oauth.valid.issuer.uri=me "
	const kafka = byKafka + ".jwks.endpoint.url=http://127.0.0.1:1 "
	for words, want := range map[string]string{
		kafka: "",
		strimzi + "oauth.groups.claim=$.g jaas:unsecuredLoginStringClaim_sub=x $OAUTH_SERVICE_HOST=h $OAUTH_PORT=p": "",
		AllowUnsigned + "=true":                 "",
		"":                                      AllowUnsigned + "=true",
		".jwks.endpoint.url=http://127.0.0.1:1": AllowUnsigned + "=true",
		ValidatorSetting + "=" + unsignedValidator:                            AllowUnsigned + "=true",
		ValidatorSetting + "=com.example.Own":                                 "cannot load Java classes",
		byKafka:                                                               "jwks.endpoint.url is not set",
		byKafka + ".jwks.endpoint.url=ftp://me:s3cret@a":                      "must be a URL",
		byKafka + ".jwks.endpoint.url=http://me:1/s3cret@a":                   "an @ after its host",
		byKafka + ".jwks.endpoint.url=file:/dev/zero":                         "not a plain file",
		kafka + "-D" + AllowedURLs + "=http://127.0.0.1:2":                    "not among the URLs",
		kafka + "-D" + AllowedURLs + "=a,http://127.0.0.1:1":                  "",
		kafka + "jaas:ssl.engine.factory.class=a.B":                           "ssl.engine.factory.class",
		kafka + ".jwt.validator.class=" + kafkaPackage + "ClientJwtValidator": "BrokerJwtValidator",
		kafka + "oauth.custom.claim.check=s3cret":                             "oauth.custom.claim.check restricts",
		strimzi + "oauth.custom.claim.check=s3cret":                           "JAAS option oauth.custom.claim.check restricts",
		strimzi + "$OAUTH_CUSTOM_CLAIM_CHECK=s3cret":                          "variable OAUTH_CUSTOM_CLAIM_CHECK restricts",
		strimzi + "$oauth.custom.claim.check=s3cret":                          "variable oauth.custom.claim.check restricts",
		strimzi + "-Doauth.introspection.endpoint.uri=x":                      "property oauth.introspection.endpoint.uri restricts",
		strimzi + "oauth.check.audiance=true":                                 `"oauth.check.audiance" is unknown`,
		strimzi + "$OAUTH_CHECK_MORE=true":                                    `"OAUTH_CHECK_MORE" is unknown`,
		strimzi + "oauth.check.audience=true":                                 "needs oauth.client.id",
		strimzi + "oauth.check.audience=s3cret":                               "true or false",
		strimzi + "oauth.valid.issuer.uri=":                                   "oauth.valid.issuer.uri must be set",
		strimzi + "oauth.access.token.is.jwt=false":                           "not JWTs",
		strimzi + "oauth.jwks.expiry.seconds=5":                               "must be above",
		strimzi + "oauth.username.claim=['a'][?(@.b)]":                        "a path of names",
		strimzi + "oauth.fallback.username.claim=a":                           "needs oauth.username.claim",
		strimzi + "oauth.username.prefix=a":                                   "needs oauth.username.claim",
	} {
		_, err := NewValidator(newListener(t, words).Setup)
		wantError(t, words, err, want)
	}
	for words, want := range map[string]string{
		"jaas:unsecuredLoginStringClaim_sub=me":  AllowUnsigned,
		AllowUnsigned + "=true jaas:clientId=me": LoginSetting,
		kafkaClient:                              "token.endpoint.url is not set",
		kafkaClient + ".token.endpoint.url=http://127.0.0.1:1 jaas:clientSecret=":         "clientId and clientSecret",
		kafkaClient + ".token.endpoint.url=http://127.0.0.1:1 jaas:extension_auth=s3cret": "extension_auth",
		strimziLogIn + "oauth.token.endpoint.uri=http://127.0.0.1:1 oauth.client.id=me":   "needs oauth.client.secret",
		strimziLogIn + "oauth.access.token=" + sign(newKey(""), claims{"exp": 1}):         "expired at 1970",
	} {
		_, err := NewLogin(newListener(t, words).Setup)
		wantError(t, words, err, want)
	}
}

func TestWhomATokenNames(t *testing.T) {
	k := newKey("k")
	file, now := keyFile(t, k), time.Now().Unix()
	kafka := byKafka + ".jwks.endpoint.url=" + file + " "
	strimzi := byStrimzi + "oauth.check.issuer=false oauth.check.access.token.type=false oauth.jwks.endpoint.uri=" + file + " "
	names := strimzi + "oauth.username.claim=['user'].['id'] oauth.username.prefix=u- oauth.fallback.username.claim=a.b oauth.fallback.username.prefix=c- "
	for _, c := range []struct {
		words         string
		claims        claims
		user, refusal string
	}{
		{kafka, claims{"sub": " alice\n"}, "alice", ""},
		{kafka, claims{"sub": "alice\u00a0"}, "alice\u00a0", ""},
		{kafka + ".sub.claim.name=email", claims{"email": "a@b"}, "a@b", ""},
		{kafka + ".sub.claim.name=email", nil, "", "no user in email"},
		{kafka + ".scope.claim.name=scp", claims{"scp": []string{"a", "a"}}, "", "repeated"},
		{kafka, claims{"aud": "other"}, "", "expected.audience is not set"},
		{kafka, claims{"aud": 7}, "", "expected.audience is not set"},
		{kafka + ".allow.unverified.audience=true", claims{"aud": "other"}, "alice", ""},
		{kafka + ".allow.unverified.audience=true .expected.audience=a", claims{"aud": "other"}, "", "not the expected"},
		{kafka + ".clock.skew.seconds=900", claims{"iat": 1, "exp": now - 600}, "alice", ""},
		{kafka + ".clock.skew.seconds=0", claims{"iat": 1, "exp": now - 1}, "", "expired"},
		{kafka, claims{"exp": 1e300}, "alice", ""},
		{kafka, claims{"nbf": "soon"}, "", "not a time"},
		{strimzi, claims{"nbf": now + 300}, "", "not valid for another"},
		{strimzi + "oauth.check.access.token.type=true", claims{"typ": []string{"Bearer"}}, "", "not Bearer"},
		{names, claims{"user": claims{"id": int64(9007199254740993)}}, "u-9007199254740993", ""},
		{names, claims{"user": claims{"id": nil}, "a.b": "x"}, "c-x", ""},
		{names, nil, "", "no user"},
		{names + "$OAUTH_USERNAME_PREFIX=env- $oauth.username.prefix=weaker-", claims{"user": claims{"id": "x"}}, "env-x", ""},
		{names + "$OAUTH_USERNAME_PREFIX=env- -Doauth.username.prefix=flag-", claims{"user": claims{"id": "x"}}, "flag-x", ""},
		{strimzi + "oauth.force.jsonpath.username.extraction=true oauth.username.claim=$.a.b", claims{"a": claims{"b": "x"}}, "x", ""},
	} {
		grant, err := must(NewValidator(newListener(t, c.words).Setup)).Check(t.Context(), Message{token: sign(k, c.claims)})
		if wantError(t, c.words, err, c.refusal); grant.User != c.user || time.Until(grant.Expires) > longest {
			t.Errorf("%s with %v: got %v, want %q", c.words, c.claims, grant, c.user)
		}
	}
}

func TestUnsignedTokens(t *testing.T) {
	const allow = AllowUnsigned + "=true "
	login := must(NewLogin(newListener(t, allow+"jaas:unsecuredLoginStringClaim_sub=alice jaas:unsecuredLoginListClaim_scope=|read|write").Setup))
	_, message, err := login.Authenticate(t.Context(), "")
	wantError(t, "making one", err, "")
	for words, want := range map[string]string{
		allow: "",
		allow + "jaas:unsecuredValidatorRequiredScope=write":             "",
		allow + "jaas:unsecuredValidatorRequiredScope=admin":             "lacks a scope",
		allow + "jaas:unsecuredValidatorPrincipalClaimName=email":        "no user in email",
		allow + byKafka + ".jwks.endpoint.url=" + keyFile(t, newKey("")): "is unsigned",
	} {
		_, err := must(NewValidator(newListener(t, words).Setup)).Check(t.Context(), must(ParseMessage(message)))
		wantError(t, words, err, want)
	}
}
