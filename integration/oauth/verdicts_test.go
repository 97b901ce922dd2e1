package oauth

import (
	"crypto/x509"
	"encoding/base64"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// verdicts holds for a Java broker too, except where a case says that klamm is stricter.
func verdicts(t *testing.T, c *cluster) {
	keys, token, now := c.issuer.now().keys, c.issuer.token, time.Now().Unix()
	encode := base64.RawURLEncoding.EncodeToString
	unsignedToken := func(changes claims) string {
		return encode([]byte(`{"alg":"none"}`)) + "." + encode(payload(changes)) + "."
	}
	parts := strings.Split(token(nil), ".")
	otherAlgorithm, confused := keys[0], keys[0]
	otherAlgorithm.Algorithm = string(jose.PS512)
	confused.Algorithm, confused.Key = string(jose.HS256), must(x509.MarshalPKIXPublicKey(keys[0].Public().Key))

	type verdict struct {
		listener, what, token string
		// user is empty for a refusal.
		user     string
		stricter bool
	}
	var cases []verdict
	for listener, user := range map[string]string{kafka: "alice", strimzi: "client-alice"} {
		for what, good := range map[string]string{"RSA": token(nil), "EC": sign(keys[1], nil), "two audiences": token(claims{"aud": []string{"billing", "kafka"}})} {
			cases = append(cases, verdict{listener, what, good, user, false})
		}
		for what, bad := range map[string]string{
			"expired": token(claims{"iat": now - 900, "exp": now - 60}), "no exp": token(claims{"exp": nil}),
			"unsigned": unsignedToken(nil), "no signature": parts[0] + "." + parts[1] + ".",
			"altered":     parts[0] + "." + encode(payload(claims{"sub": "admin"})) + "." + parts[2],
			"another key": sign(ecKey("ec"), nil), "an unknown key": sign(ecKey("unknown"), nil), "HMAC by the public key": sign(confused, nil),
			"another audience": token(claims{"aud": "billing"}), "no audience": token(claims{"aud": nil}),
			"another issuer": token(claims{"iss": issuerName + "/"}), "no issuer": token(claims{"iss": nil}),
			"no subject": token(claims{"sub": nil}), "not a JWT": "opaque-" + secretMark,
		} {
			cases = append(cases, verdict{listener, what, bad, "", false})
		}
		cases = append(cases,
			verdict{listener, "another algorithm than the key's", sign(otherAlgorithm, nil), "", true},
			verdict{listener, "not yet valid", token(claims{"nbf": now + 900}), "", listener == strimzi})
	}
	cases = append(cases, []verdict{
		{kafka, "no iat", token(claims{"iat": nil}), "", false},
		{kafka, "valid within the skew", token(claims{"nbf": now + 20}), "alice", false},
		{kafka, "an empty scope", token(claims{"scope": ""}), "", false},
		{kafka, "no scope", token(claims{"scope": nil}), "alice", false},
		{kafka, "a number as subject", token(claims{"sub": 7}), "", false},
		{bare, "an audience where none is expected", token(claims{"email": "a@b"}), "", false},
		{bare, "no audience, and any issuer", token(claims{"email": " a@b ", "aud": nil, "iss": "other"}), "a@b", false},
		{bare, "no such claim", token(claims{"aud": nil}), "", false},
		{strimzi, "a nested name", token(claims{"user": claims{"name": "carol"}}), "carol", false},
		{strimzi, "a number as name", token(claims{"user": claims{"name": 7}}), "7", false},
		{strimzi, "no iat", token(claims{"iat": nil}), "client-alice", false},
		{strimzi, "just expired", token(claims{"iat": now - 900, "exp": now - 1}), "", false},
		{strimzi, "an ID token", token(claims{"typ": "ID"}), "", false},
		{strimzi, "no type", token(claims{"typ": nil}), "", false},
		{unsigned, "unsigned", unsignedToken(nil), "alice", false},
		{unsigned, "expired", unsignedToken(claims{"iat": now - 900, "exp": now - 1}), "", false},
		{unsigned, "another scope", unsignedToken(claims{"scope": "billing"}), "", false},
		{unsigned, "signed", token(nil), "", false},
	}...)

	var logins sync.WaitGroup
	for _, b := range c.Brokers {
		for _, v := range cases {
			want := "refused"
			if v.user != "" || v.stricter && b.IsJava() {
				want = "in"
			}
			logins.Go(func() {
				if _, _, err := logIn(t, c.addrs[b][v.listener], v.token, v.user); verdictOf(err) != want {
					t.Errorf("%s, listener %s, %s: got %v, want %s", b, v.listener, v.what, err, want)
				}
			})
		}
		if _, _, err := logIn(t, c.addrs[b][kafka], token(nil), "admin"); verdictOf(err) != "refused" {
			t.Errorf("%s lets alice act as admin: %v", b, err)
		}
	}
	logins.Wait()
	c.Brokers[0].WaitForLog("authentication failed")
}

func sessionsEnd(t *testing.T, c *cluster) {
	for _, b := range c.Brokers {
		var conn *wire.Conn
		var expires time.Time
		harness.Eventually(t, "a login within a short token's life", func() (err error) {
			var lifetime int64
			expires = time.Now().Add(2 * time.Second).Truncate(time.Second)
			if conn, lifetime, err = logIn(t, c.addrs[b][kafka], c.issuer.token(claims{"exp": expires.Unix()}), ""); lifetime > 2000 {
				t.Fatalf("%s gives a session of %d ms", b, lifetime)
			}
			return err
		})
		harness.Eventually(t, "the session ends", func() error {
			sent := time.Now()
			if _, err := conn.Do(wire.Metadata("clients")); err == nil && sent.After(expires.Add(time.Second)) {
				t.Fatalf("%s serves a session whose token has expired", b)
			} else if err == nil {
				return errors.New("it is served")
			} else if time.Until(expires) > 10*time.Millisecond {
				t.Fatalf("%s ends the session early: %v", b, err)
			}
			return nil
		})
	}
}

func largeTokens(t *testing.T, c *cluster) {
	for _, b := range c.Brokers {
		_, _, err := logIn(t, c.addrs[b][kafka], c.issuer.token(claims{"groups": harness.Numbered("a-group-with-a-long-name", 1000)}), "alice")
		harness.Check(t, err)
	}
}
