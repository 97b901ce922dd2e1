package oauth

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
)

func tokenOf(t *testing.T, login sasl.Mechanism) (string, error) {
	_, message, err := login.Authenticate(t.Context(), "")
	if err != nil {
		return "", err
	}
	return must(ParseMessage(message)).token, nil
}

func grant(token string, seconds int) http.HandlerFunc {
	return serve(200, fmt.Appendf(nil, `{"access_token":%q,"expires_in":"%d"}`, token, seconds))
}

func TestWhatTheIssuerIsAsked(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	wantError(t, "writing", os.WriteFile(file, []byte("\ufefffiled\r\n"), 0o600), "")
	const strimzi = strimziLogIn + "oauth.client.id=me "
	for words, want := range map[string]string{
		kafkaClient + "jaas:clientSecret=a+b jaas:scope=x":                          "broker:a+b grant_type=client_credentials&scope=x",
		kafkaClient + "jaas:clientSecret=a+b .header.urlencode=true":                "broker:a%2Bb grant_type=client_credentials",
		kafkaClient + ".client.credentials.client.secret=new .scope=y":              "broker:new grant_type=client_credentials&scope=y",
		strimzi + "$OAUTH_CLIENT_SECRET=a oauth.audience=kafka":                     "me:a audience=kafka&grant_type=client_credentials",
		strimzi + "oauth.refresh.token.location=" + file:                            ": client_id=me&grant_type=refresh_token&refresh_token=filed",
		strimzi + "oauth.password.grant.username=u oauth.password.grant.password=p": "me: grant_type=password&password=p&username=u",
		strimzi + "oauth.client.assertion=a oauth.client.assertion.type=t":          ": client_assertion=a&client_assertion_type=t&client_id=me&grant_type=client_credentials",
	} {
		i := startIssuer(t, func(w http.ResponseWriter, r *http.Request) {
			id, secret, _ := r.BasicAuth()
			if err := r.ParseForm(); err != nil || id+":"+secret+" "+r.PostForm.Encode() != want {
				t.Errorf("%s: asked as %s:%s for %s, want %s", words, id, secret, r.PostForm.Encode(), want)
			}
			grant("opaque", 60)(w, r)
		})
		login := must(NewLogin(newListener(t, words+" .token.endpoint.url="+i.URL+" oauth.token.endpoint.uri="+i.URL).Setup))
		if token, err := tokenOf(t, login); token != "opaque" {
			t.Errorf("%s: got %q, %v", words, token, err)
		}
	}
	for _, words := range []string{kafkaClient + ".token.endpoint.url=file:" + file, strimziLogIn + "oauth.access.token.location=" + file} {
		if token, err := tokenOf(t, must(NewLogin(newListener(t, words).Setup))); token != "filed" {
			t.Errorf("%s: got %q, %v", words, token, err)
		}
	}
}

func TestATokenIsReplacedEarlyAndUsedMeanwhile(t *testing.T) {
	t.Parallel()
	i := startIssuer(t, grant("first", 1000))
	l := newListener(t, kafkaClient+"sasl.login.refresh.buffer.seconds=999 sasl.login.refresh.min.period.seconds=0 .token.endpoint.url="+i.URL)
	login := must(NewLogin(l.Setup))
	must(tokenOf(t, login))
	release := make(chan struct{})
	i.answer(func(w http.ResponseWriter, r *http.Request) { <-release; grant("second", 1000)(w, r) })
	eventually(t, "the next is asked for, with no login", func() bool { l.troubles(); return i.requests.Load() == 2 })
	if token, err := tokenOf(t, login); token != "first" {
		t.Errorf("while the issuer is slow: %q, %v", token, err)
	}
	close(release)
	eventually(t, "the next is used", func() bool { return must(tokenOf(t, login)) == "second" })
}

func TestARefusedTokenIsReplaced(t *testing.T) {
	t.Parallel()
	i := startIssuer(t, grant("first", 3600))
	mechanism := must(NewLogin(newListener(t, kafkaClient+".token.endpoint.url="+i.URL).Setup))
	session, _, err := mechanism.Authenticate(t.Context(), "")
	wantError(t, "the first", err, "")
	i.answer(grant("second", 3600))
	tokens := mechanism.(login).tokens
	tokens.mu.Lock()
	tokens.began, tokens.notBefore = tokens.began.Add(-replaceRefusedAfter), time.Time{}
	tokens.mu.Unlock()
	if done, reply, err := session.Challenge([]byte(Refusal)); done || string(reply) != "\x01" || err != nil {
		t.Errorf("a refusal is answered with %v, %q, %v", done, reply, err)
	}
	eventually(t, "the next is used", func() bool { return must(tokenOf(t, mechanism)) == "second" })
}

func TestAnIssuersAnswerIsNotRepeated(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"(HTTP 400, invalid_client)": serve(400, []byte(`{"error":"invalid_client","error_description":"not s3cret"}`)),
		"answers HTTP 400":           serve(400, []byte(`{"error":"s3cret"}`)),
		"usable access_token":        grant("s3cret\n", 60),
		"new token expired":          grant(sign(newKey(""), claims{"exp": 1}), 60),
		"HTTP 307": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/s3cret", http.StatusTemporaryRedirect)
		},
	} {
		i := startIssuer(t, handler)
		l := newListener(t, kafkaClient+"sasl.login.retry.backoff.ms=10000 .token.endpoint.url="+i.URL)
		_, err := tokenOf(t, must(NewLogin(l.Setup)))
		wantError(t, "the login", err, want)
		if wantError(t, "the doctor", errors.New(l.troubles()), want); i.requests.Load() != 1 {
			t.Errorf("%s: %d requests", want, i.requests.Load())
		}
	}
}

func TestClocksAreCompared(t *testing.T) {
	now := time.Now()
	for _, c := range []struct {
		off       time.Duration
		age, want string
	}{{0, "", ""}, {20 * time.Second, "", ""}, {time.Hour, "", "ahead"}, {-time.Hour, "", "behind"}, {-time.Hour, "3600", ""}, {0, "3600", ""}} {
		header := http.Header{"Date": {now.Add(c.off).UTC().Format(http.TimeFormat)}, "Age": {c.age}}
		wantError(t, fmt.Sprint(c), endpoint{skew: defaultSkew}.checkClock(header, now, now), c.want)
	}
	k := newKey("")
	l := newListener(t, byKafka+".jwks.endpoint.url="+keyFile(t, k))
	v := must(NewValidator(l.Setup))
	for _, ahead := range []int64{300, 0} {
		wantError(t, "a token", check(t, v, sign(k, claims{"iat": time.Now().Unix() + ahead})), "")
		if got := l.troubles(); strings.Contains(got, "clock-skew") != (ahead > 0) {
			t.Errorf("after a token from %d s ahead: %q", ahead, got)
		}
	}
}
