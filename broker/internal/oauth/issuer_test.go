package oauth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/klamm/klamm/broker/internal/upkeep"
	"github.com/klamm/klamm/coordinator/trouble"
)

// secretMark is in every secret of these tests, and may be in no message.
const secretMark = "s3cret"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey(id string) jose.JSONWebKey {
	return jose.JSONWebKey{Key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), KeyID: id, Use: "sig"}
}

func published(keys ...jose.JSONWebKey) []byte {
	set := jose.JSONWebKeySet{Keys: []jose.JSONWebKey{}}
	for _, k := range keys {
		set.Keys = append(set.Keys, k.Public())
	}
	return must(json.Marshal(set))
}

func signBytes(k jose.JSONWebKey, payload []byte) string {
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: k}, nil))
	return must(must(signer.Sign(payload)).CompactSerialize())
}

// sign makes a good token for alice, with those claims changed.
func sign(k jose.JSONWebKey, changes claims) string {
	c := claims{"sub": "alice", "iat": time.Now().Unix(), "exp": time.Now().Unix() + 600}
	maps.Copy(c, changes)
	return signBytes(k, must(json.Marshal(c)))
}

// issuer answers every request with a handler that can be replaced.
type issuer struct {
	*httptest.Server
	handler  atomic.Pointer[http.HandlerFunc]
	requests atomic.Int64
}

func startIssuer(t *testing.T, handler http.HandlerFunc) *issuer {
	i := new(issuer)
	i.answer(handler)
	i.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i.requests.Add(1)
		(*i.handler.Load())(w, r)
	}))
	t.Cleanup(func() { i.CloseClientConnections(); i.Close() })
	return i
}

func (i *issuer) answer(handler http.HandlerFunc) { i.handler.Store(&handler) }

func serve(status int, body []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = w.Write(body)
	}
}

func hang(_ http.ResponseWriter, r *http.Request) {
	_ = r.ParseForm() // the server notices a client that has left only once the body is read
	<-r.Context().Done()
}

// listener is a Setup as a broker makes it.
type listener struct {
	Setup
	board trouble.Board
}

// newListener takes words of the form name=value. A name begins with "jaas:" for an option, with "-D" for a
// property and with "$" for a variable. "oauth." needs no "jaas:", and a dot stands for "sasl.oauthbearer.".
func newListener(t testing.TB, words string) *listener {
	settings, l := map[string]string{}, new(listener)
	l.Setup = Setup{
		Options: map[string]string{}, Properties: map[string]string{}, Variables: map[string]string{},
		Setting: func(name string) string { return settings[name] },
		Kept:    new(upkeep.Set).Next(), Trouble: l.board.For("test"),
	}
	for _, word := range strings.Fields(words) {
		name, value, _ := strings.Cut(word, "=")
		switch {
		case strings.HasPrefix(name, "jaas:"), strings.HasPrefix(name, "oauth."):
			l.Options[strings.TrimPrefix(name, "jaas:")] = value
		case strings.HasPrefix(name, "-D"):
			l.Properties[name[2:]] = value
		case name[0] == '$':
			l.Variables[name[1:]] = value
		case name[0] == '.':
			settings["sasl.oauthbearer"+name] = value
		default:
			settings[name] = value
		}
	}
	t.Cleanup(func() {
		for _, task := range l.Kept.Tasks() {
			task.Stop()
		}
	})
	return l
}

const (
	byKafka      = ValidatorSetting + "=" + kafkaValidator + " "
	byStrimzi    = ValidatorSetting + "=" + strimziValidator + " "
	kafkaClient  = LoginSetting + "=" + kafkaLogin + " jaas:clientId=broker jaas:clientSecret=" + secretMark + " "
	strimziLogIn = LoginSetting + "=" + strimziLogin + " "
)

// troubles maintains the listener, as a broker does each second, and returns what the doctor would see.
func (l *listener) troubles() (text string) {
	for _, task := range l.Kept.Tasks() {
		task.Maintain()
	}
	for _, e := range l.board.Entries() {
		text += fmt.Sprintf("%s: %s: %s\n", e.Kind, e.Peer, e.Cause)
	}
	return text
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never: %s", what)
		}
	}
}

// wantError takes "" for no error.
func wantError(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secretMark)) {
		t.Errorf("%s: got %v, want %q and no secret", what, err, want)
	}
}
