package oauth

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
)

// FuzzBearerToken takes its input as a client's message, as a token, and as the claims of one that the issuer
// has signed. Only the last may get in, and only if its claims say so.
func FuzzBearerToken(f *testing.F) {
	k := newKey("k")
	file := keyFile(f, k)
	validators := []Validator{
		must(NewValidator(newListener(f, byKafka+".expected.issuer=me .expected.audience=kafka .jwks.endpoint.url="+file).Setup)),
		must(NewValidator(newListener(f, byStrimzi+"oauth.valid.issuer.uri=me oauth.check.audience=true oauth.client.id=kafka "+
			"oauth.username.claim=['user'].['id'] oauth.fallback.username.claim=sub oauth.jwks.endpoint.uri="+file).Setup)),
	}
	unsigned := must(NewValidator(newListener(f, AllowUnsigned+"=true").Setup))
	const good = `{"sub":"alice","user":{"id":7},"iss":"me","aud":["a","kafka"],"typ":"Bearer","scope":["x"],"iat":1,"nbf":1.5,"exp":4e9}`
	for _, v := range validators {
		if _, err := v.Check(f.Context(), Message{token: signBytes(k, []byte(good))}); err != nil {
			f.Fatal(err)
		}
	}
	encode := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	for _, seed := range []string{
		good, "n,a=a=2Cb,\x01host=h\x01auth=bearer  a.b.c==\x01\x01", "n,,\x01auth=Bearer " + signBytes(newKey("k"), []byte(good)) + "\x01\x01",
		encode(`{"alg":"none"}`) + "." + encode(good) + ".", encode(`{"alg":"HS256","kid":"k"}`) + "." + encode(good) + ".AAAA",
		`{"alg":"ES256","kid":"k","crit":["b64"],"b64":false,"x5c":["AA=="],"jwk":` + string(must(k.Public().MarshalJSON())) + `}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		impatient, cancel := context.WithCancel(t.Context())
		cancel() // so that no login waits for the next fetch
		m, err := ParseMessage(input)
		if err == nil {
			_, written, err := oauth.Auth{Zid: m.actAs, Token: m.token}.AsMechanism().Authenticate(impatient, "")
			if again, _ := ParseMessage(written); err != nil || again != m {
				t.Errorf("franz-go writes %+v as %q: %v", m, written, err)
			}
		}
		asHeader := encode(string(input)) + "." + encode(good) + "." + strings.Repeat("B", 86)
		var said map[string]any
		decoder := json.NewDecoder(bytes.NewReader(input))
		decoder.UseNumber()
		_ = decoder.Decode(&said)
		for _, v := range validators {
			for _, forged := range []string{string(input), m.token, asHeader} {
				if grant, err := v.Check(impatient, Message{token: forged}); err == nil {
					t.Errorf("%q gets in as %v", forged, grant)
				}
			}
			grant, err := v.Check(impatient, Message{token: signBytes(k, input)})
			audiences, _ := said["aud"].([]any)
			expires, _ := said["exp"].(json.Number)
			seconds, _ := expires.Float64()
			if err == nil && (grant.User == "" || said["iss"] != "me" || said["aud"] != "kafka" && !slices.Contains(audiences, any("kafka")) ||
				seconds < float64(time.Now().Unix()-60) || float64(grant.Expires.Unix()) > seconds+1) {
				t.Errorf("these claims get in as %v", grant)
			}
		}
		if grant, err := unsigned.Check(impatient, Message{token: string(input)}); err == nil && (grant.User == "" || !bytes.HasSuffix(input, []byte("."))) {
			t.Errorf("this passes for an unsigned token of %v", grant)
		}
	})
}

// FuzzIssuer takes its input as each thing that an issuer sends, and as the URL and the claim that an operator gives.
func FuzzIssuer(f *testing.F) {
	stranger := must(jose.ParseSignedCompact(sign(newKey(""), nil), algorithms))
	for _, seed := range []string{
		string(published(newKey("a"), newKey(""))),
		`{"keys":[{"kty":"RSA","alg":"PS256","key_ops":["verify"],"e":"AQAB","n":"` + strings.Repeat("_", 342) + `"},` +
			`{"kty":"OKP","crv":"Ed25519","x":"` + strings.Repeat("B", 43) + `"},{"kty":"oct","k":"AAAA"}]}`,
		`{"access_token":"` + sign(newKey(""), nil) + `","expires_in":"60"}`, `{"access_token":"a","expires_in":1e300}`,
		`{"error":"invalid_client","error_description":"s3cret"}`,
		"https://me:s3cret@host:1/a%20b?key=s3cret#s3cret", "file:/a", `$['a'].["b"].c`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		keys, badKeys := parseKeys(input, anyUse)
		for _, k := range keys {
			if jwk := (jose.JSONWebKey{Key: k.public}); !jwk.IsPublic() || len(k.algorithms) == 0 || !slices.Contains(algorithms, k.algorithms[0]) {
				t.Errorf("took the key %+v", k)
			}
		}
		if _, verified, _ := keys.verify(stranger); verified {
			t.Error("a stranger's token fits")
		}
		token, lifetime, badToken := parseTokenAnswer(input, time.Now())
		if badToken == nil {
			if m, err := ParseMessage([]byte("n,,\x01auth=Bearer " + token + "\x01\x01")); err != nil || m.token != token || lifetime <= 0 || lifetime > longest {
				t.Errorf("took the token %q for %s", token, lifetime)
			}
		}
		for _, err := range []error{badKeys, badToken, statusError(400, input)} {
			if err != nil && strings.Contains(err.Error(), secretMark) {
				t.Errorf("an error repeats the answer: %v", err)
			}
		}

		var badURL error
		e := newEndpoint(values{func(string) (string, bool) { return string(input), true }, &badURL}, "url")
		if badURL == nil && e.file == "" && strings.ContainsAny(e.String(), "?#") {
			t.Errorf("shows %s", e)
		}
		if path, ok := parseClaimPath(string(input)); ok {
			var nested any = "alice"
			for _, step := range slices.Backward(path) {
				if nested = (map[string]any{step: nested}); step == "" || !bytes.Contains(input, []byte(step)) {
					t.Errorf("made up the step %q", step)
				}
			}
			if got := (nameClaim{path: path}).from(nested.(map[string]any)); got != "alice" {
				t.Errorf("the path %q leads to %q", path, got)
			}
		}
	})
}
