package show

import "testing"

func TestWithoutSecrets(t *testing.T) {
	const refusal = `{"error":"TOPIC_AUTHORIZATION_FAILED: not allowed","principal":"User:bob"}`
	for text, want := range map[string]string{
		"a\nssl.key.password = x y\nb":                            "a\nssl.key.password =[hidden]\nb",
		`{"Client_Secret":"x"}`:                                   `{"Client_Secret":[hidden]`,
		"sasl.jaas.config=M required \\\r\n  token=\"x\";\nb":     "sasl.jaas.config=[hidden]\nb",
		`  user_bob="x";`:                                         `  user_bob=[hidden]`,
		"Authorization: Basic eDp5":                               "Authorization:[hidden]",
		"GET https://me:x@host/keys?k=x failed":                   "GET https://[hidden]@host/keys?[hidden] failed",
		"bad token eyJhbGciOiJub25lIn0.eyJzdWIiOiJ4In0.c2ln here": "bad token [hidden] here",
		"run --password x":                                        "run --password [hidden]",
		"PLAINTEXT://:9092,SSL://host:9093":                       "PLAINTEXT://:9092,SSL://host:9093",
		refusal:                                                   refusal,
	} {
		if got := WithoutSecrets(text); got != want {
			t.Errorf("%q became %q, not %q", text, got, want)
		}
	}
}
