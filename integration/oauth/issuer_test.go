package oauth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	issuerName = "https://issuer.test/realm"
	// secretMark is in every secret of these tests, and tokenMark begins every JWT. No output may hold either.
	secretMark, tokenMark = "s3cret", "eyJ"
	// brokerTokenLife is short, so that the brokers outlive many tokens.
	brokerTokenLife = 4 * time.Second
)

type claims map[string]any

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func rsaKey(id string) jose.JSONWebKey {
	return jose.JSONWebKey{Key: must(rsa.GenerateKey(rand.Reader, 2048)), KeyID: id, Use: "sig", Algorithm: "RS256"}
}

func ecKey(id string) jose.JSONWebKey {
	return jose.JSONWebKey{Key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), KeyID: id, Use: "sig", Algorithm: "ES256"}
}

// payload is that of a good token for alice, with those changes. A nil value removes a claim.
func payload(changes claims) []byte {
	now := time.Now().Unix()
	c := claims{"iss": issuerName, "aud": "kafka", "sub": "alice", "typ": "Bearer", "scope": "kafka", "iat": now, "exp": now + 3600}
	maps.Copy(c, changes)
	maps.DeleteFunc(c, func(_ string, value any) bool { return value == nil })
	return must(json.Marshal(c))
}

func sign(key jose.JSONWebKey, changes claims) string {
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, nil))
	return must(must(signer.Sign(payload(changes))).CompactSerialize())
}

// issuerState is what a test can change.
type issuerState struct {
	// keys are published. The first one signs.
	keys []jose.JSONWebKey
	// stall, unless it is nil, holds every request until it is closed.
	stall               chan struct{}
	away, secretChanged bool
	ahead               time.Duration
}

// issuer serves /keys and /token, with and without TLS.
type issuer struct {
	plain, secure string
	authority     *harness.Authority

	mu           sync.Mutex
	state        issuerState
	brokerTokens int
}

func startIssuer(t *testing.T) *issuer {
	i := &issuer{authority: harness.NewAuthority(t, harness.Dir(t)), state: issuerState{keys: []jose.JSONWebKey{rsaKey("rsa"), ecKey("ec")}}}
	plain, secure := httptest.NewServer(i), httptest.NewUnstartedServer(i)
	secure.TLS, secure.Config.ErrorLog = &tls.Config{Certificates: i.authority.TLS("issuer").Certificates}, log.New(io.Discard, "", 0)
	secure.StartTLS()
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	i.plain, i.secure = plain.URL, secure.URL
	return i
}

func (i *issuer) change(edit func(*issuerState)) issuerState {
	i.mu.Lock()
	defer i.mu.Unlock()
	edit(&i.state)
	return i.state
}

func (i *issuer) now() issuerState { return i.change(func(*issuerState) {}) }

func (i *issuer) token(changes claims) string { return sign(i.now().keys[0], changes) }

func (i *issuer) countBrokerTokens(more int) int {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.brokerTokens += more
	return i.brokerTokens
}

func (i *issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_ = r.ParseForm()
	state := i.now()
	if state.stall != nil {
		select {
		case <-state.stall:
		case <-r.Context().Done():
		}
	}
	w.Header().Set("Date", time.Now().Add(state.ahead).UTC().Format(http.TimeFormat))
	w.Header().Set("Content-Type", "application/json")
	reply := func(status int, body any) {
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body)
	}
	switch id, secret, _ := r.BasicAuth(); {
	case state.away:
		reply(http.StatusServiceUnavailable, r.Header)
	case strings.HasPrefix(r.URL.Path, "/keys"):
		var set jose.JSONWebKeySet
		for _, key := range state.keys {
			set.Keys = append(set.Keys, key.Public())
		}
		reply(http.StatusOK, set)
	case secret != harness.Password(id) || state.secretChanged || r.PostForm.Get("grant_type") != "client_credentials":
		reply(http.StatusUnauthorized, claims{"error": "invalid_client", "error_description": "not " + secret})
	default:
		life, changes := time.Hour, claims{"sub": id}
		switch id {
		case "broker":
			life = brokerTokenLife
			i.countBrokerTokens(1)
		case "stranger":
			changes["aud"] = "billing"
		}
		changes["exp"] = time.Now().Add(life).Unix()
		reply(http.StatusOK, claims{"access_token": i.token(changes), "token_type": "Bearer", "expires_in": life.Seconds()})
	}
}
