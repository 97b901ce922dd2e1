package znode

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
)

const (
	tokenV1 = `{"expiryTimestamp":2,"issueTimestamp":1,"maxTimestamp":3,"owner":"User%3ACN%3Da%20b%2A%7E%2B%C3%A9","renewers":["User%3Abob"],"tokenId":"id","version":1}`
	tokenV3 = `{"expiryTimestamp":2,"issueTimestamp":1,"maxTimestamp":3,"owner":"User%3Aann","renewers":[],"tokenId":"id","tokenRequester":"User%3Aoozie","version":3}`
)

func TestTokensAreWrittenInTheVersionThatKafkaReads(t *testing.T) {
	const odd = "User:CN=a b*~+é"
	own := Token{ID: "id", Owner: odd, Requester: odd, Renewers: []string{"User:bob"}, Issued: 1, Expiry: 2, Max: 3}
	anothers := Token{ID: "id", Owner: "User:ann", Requester: "User:oozie", Renewers: []string{}, Issued: 1, Expiry: 2, Max: 3}
	for text, token := range map[string]Token{tokenV1: own, tokenV3: anothers} {
		if got := string(token.Encode(true)); got != text {
			t.Errorf("got %s, want %s", got, text)
		}
		if got, err := DecodeToken([]byte(text)); err != nil || !reflect.DeepEqual(got, token) {
			t.Errorf("%s reads as %+v, %v", text, got, err)
		}
	}
	if got := own.Encode(false); !bytes.Contains(got, []byte(`"version":3`)) {
		t.Errorf("a new cluster gets %s", got)
	}
	for from, to := range map[string]string{`"version":3`: `"version":4`, `"maxTimestamp":3,`: "", "%3Aann": "ann", "%3Aoozie": ":%zz", `"id"`: `""`} {
		if got, err := DecodeToken([]byte(strings.Replace(tokenV3, from, to, 1))); err == nil {
			t.Errorf("with %q for %q it reads as %+v", to, from, got)
		}
	}
	if _, meaning := Present("/kafka"+TokenPath("id"), []byte(tokenV3)); meaning != "a delegation token of User:ann, valid until 1970-01-01T00:00:00Z" {
		t.Errorf("it means %q", meaning)
	}
}

// FuzzToken checks that a renewal, which rewrites the znode in either version, changes nobody's rights and no time.
func FuzzToken(f *testing.F) {
	for _, seed := range []string{tokenV1, tokenV3, strings.Replace(tokenV3, `"version":3`, `"version":2`, 1), strings.Replace(tokenV1, "%20", `+%ff\u0000:`, 1), ""} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		Present(TokenPath("id"), data)
		token, err := DecodeToken(data)
		if err != nil {
			return
		}
		for _, principal := range append([]string{token.Owner, token.Requester}, token.Renewers...) {
			if !strings.Contains(principal, ":") {
				t.Errorf("the principal %q has no type", principal)
			}
		}
		for _, old := range []bool{false, true} {
			if again, err := DecodeToken(token.Encode(old)); err != nil || !reflect.DeepEqual(again, token) {
				t.Errorf("%+v is written as %s, and reads back as %+v: %v", token, token.Encode(old), again, err)
			}
		}
	})
}
