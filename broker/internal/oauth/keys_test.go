package oauth

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/text/encoding/unicode"
)

func check(t *testing.T, v Validator, token string) error {
	_, err := v.Check(t.Context(), Message{token: token})
	return err
}

func TestRotationRefusesNobodyAndSharesItsFetches(t *testing.T) {
	t.Parallel()
	for name, ids := range map[string][2]string{"a new id": {"old", "new"}, "the same id": {"k", "k"}, "no id": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old, next := newKey(ids[0]), newKey(ids[1])
			i := startIssuer(t, serve(200, published(old)))
			v, began := must(NewValidator(newListener(t, byKafka+".jwks.endpoint.url="+i.URL).Setup)), time.Now()
			wantError(t, "the old key", check(t, v, sign(old, nil)), "")
			i.answer(serve(200, published(next)))
			var logins sync.WaitGroup
			for n := range 50 {
				logins.Go(func() { wantError(t, "the new key", check(t, v, sign(next, nil)), "") })
				logins.Go(func() { wantError(t, "a stranger", check(t, v, sign(newKey(fmt.Sprint(n)), nil)), "does not have") })
			}
			logins.Wait()
			if err := check(t, v, sign(old, nil)); err == nil || errors.Is(err, ErrUndecided) {
				t.Errorf("the withdrawn key gives %v", err)
			}
			if got, most := i.requests.Load(), int64(time.Since(began)/defaultPause)+1; got > most {
				t.Errorf("%d fetches, where the pause allows %d", got, most)
			}
		})
	}
}

func TestKeysOutliveABadAnswerAndARebuild(t *testing.T) {
	t.Parallel()
	hijack := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = conn.Write([]byte(text))
			conn.Close()
		}
	}
	for want, handler := range map[string]http.HandlerFunc{
		"HTTP 503":            serve(503, []byte(secretMark)),
		"HTTP 401":            serve(401, []byte(`{"error":"`+secretMark+`"}`)),
		"not a JSON object":   serve(200, []byte("<html>"+secretMark)),
		`a list of "keys"`:    serve(200, []byte("{}")),
		"longer than":         serve(200, bytes.Repeat([]byte(" "), maxAnswerBytes+1)),
		"more than 1000 keys": serve(200, []byte(`{"keys":[`+strings.Repeat("{},", maxKeys)+`{}]}`)),
		"does not speak":      hijack(secretMark + "\r\n\r\n"),
		"closes the":          hijack(""),
		"not answer in time":  hang,
		"HTTP 302":            func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.URL.String(), http.StatusFound) },
		"it answers HTTP 307": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "https://"+r.Host, http.StatusTemporaryRedirect)
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			k := newKey("k")
			i := startIssuer(t, serve(200, published(k)))
			words := byKafka + ".jwks.endpoint.url=" + strings.Replace(i.URL, "//", "//me:"+secretMark+"@", 1) + "/keys?key=" + secretMark
			first := newListener(t, words)
			wantError(t, "at first", check(t, must(NewValidator(first.Setup)), sign(k, nil)), "")

			i.answer(handler)
			l := newListener(t, words+" .jwks.endpoint.refresh.ms=5000")
			if want == "not answer in time" {
				l = newListener(t, words+" sasl.login.read.timeout.ms=100")
			}
			l.Kept = first.Kept.Next()
			v := must(NewValidator(l.Setup))
			wantError(t, "a known key", check(t, v, sign(k, nil)), "")
			err := check(t, v, sign(newKey("other"), nil))
			if wantError(t, "an unknown key", err, want); !errors.Is(err, ErrUndecided) {
				t.Errorf("an unknown key is refused for good: %v", err)
			}
			wantError(t, "the doctor", errors.New(l.troubles()), want)
			wantError(t, "a known key afterwards", check(t, v, sign(k, nil)), "")
		})
	}
}

func TestARebuildKeepsItsTaskUnlessTheIssuerChanges(t *testing.T) {
	t.Parallel()
	k := newKey("k")
	i := startIssuer(t, serve(200, published(k)))
	l := newListener(t, byKafka+".jwks.endpoint.url="+i.URL)
	for range 3 {
		l.Kept = l.Kept.Next()
		wantError(t, "the same issuer", check(t, must(NewValidator(l.Setup)), sign(k, nil)), "")
	}
	if got := i.requests.Load(); got != 1 {
		t.Errorf("three builds made %d requests", got)
	}
	moved := newListener(t, byKafka+".jwks.endpoint.url="+startIssuer(t, serve(500, nil)).URL)
	moved.Kept = l.Kept.Next()
	wantError(t, "another issuer", check(t, must(NewValidator(moved.Setup)), sign(k, nil)), "HTTP 500")
	wantError(t, "the doctor", errors.New(moved.troubles()), "login-service-away")
	if moved.Kept.Tasks()[0].Stop(); len(moved.board.Entries()) > 0 {
		t.Error("a task that has stopped is still reported")
	}
}

func TestKeysAreWithdrawnWithoutALogin(t *testing.T) {
	t.Parallel()
	k := newKey("k")
	for want, after := range map[string]struct {
		words   string
		handler http.HandlerFunc
	}{
		"no key for signatures": {byKafka + ".jwks.endpoint.refresh.ms=1 .jwks.endpoint.url=", serve(200, published())},
		"HTTP 500":              {byStrimzi + "oauth.check.issuer=no oauth.jwks.refresh.seconds=1 oauth.jwks.expiry.seconds=3 oauth.jwks.endpoint.uri=", serve(500, nil)},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			i := startIssuer(t, serve(200, published(k)))
			l, token := newListener(t, after.words+i.URL), sign(k, claims{"typ": "Bearer"})
			v := must(NewValidator(l.Setup))
			wantError(t, "at first", check(t, v, token), "")
			i.answer(after.handler)
			eventually(t, "the doctor knows", func() bool { return strings.Contains(l.troubles(), want) })
			eventually(t, "the key is out of use", func() bool { return check(t, v, token) != nil })
		})
	}
}

func TestKeysInAFile(t *testing.T) {
	t.Parallel()
	path, k := filepath.Join(t.TempDir(), "my keys.json"), newKey("k")
	words := byKafka + ".jwks.endpoint.url=file:" + strings.ReplaceAll(path, " ", "%20")
	_, err := NewValidator(newListener(t, words).Setup)
	wantError(t, "no file", err, "no such file")

	utf16 := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(published(k)))
	var v Validator
	for name, content := range map[string][]byte{"a BOM and CRLF": fmt.Appendf(nil, "\ufeff%s\r\n", published(k)), "UTF-16": utf16} {
		wantError(t, name, os.WriteFile(path, content, 0o600), "")
		v = must(NewValidator(newListener(t, words).Setup))
		wantError(t, name, check(t, v, sign(k, nil)), "")
	}
	next := newKey("next")
	wantError(t, "writing", os.WriteFile(path, published(next), 0o600), "")
	wantError(t, "a key that was added", check(t, v, sign(next, nil)), "")
}

func TestWhichKeysCount(t *testing.T) {
	k := newKey("")
	good := string(must(jose.JSONWebKey{Key: k.Public().Key}.MarshalJSON()))
	with := func(members string) string { return "{" + members + "," + good[1:] }
	for entry, want := range map[string][3]bool{
		good: {true, false, true},
		with(`"use":"sig","x5t":"odd=","x5c":["odd"]`):                                  {true, true, true},
		with(`"use":"enc"`):                                                             {false, false, true},
		with(`"key_ops":["encrypt"]`):                                                   {false, false, true},
		with(`"use":"sig","alg":"ES384"`):                                               {},
		`{"kty":"oct","use":"sig","k":"c2VjcmV0"}`:                                      {},
		`{"kty":"RSA","use":"sig","e":"AQAB","n":"` + strings.Repeat("_", 171) + `"}`:   {},
		`{"kty":"RSA","use":"sig","e":"AQAB","n":"` + strings.Repeat("/", 342) + `=="}`: {true, true, true},
	} {
		for use, counts := range want {
			if keys, _ := parseKeys([]byte(`{"keys":[7,{"kty":"new"},`+entry+`]}`), keyUse(use)); (len(keys) == 1) != counts {
				t.Errorf("%s under rule %d gives %d keys", entry, use, len(keys))
			}
		}
	}
}
