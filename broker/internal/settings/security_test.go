package settings

import (
	"strings"
	"testing"
	"unicode/utf8"
)

// sealedByKafka is "pässword" as Kafka 3.9 stored it under "the secret".
const sealedByKafka = "initializationVector:voTcUmQHEjDOF1GoNMCjLg==,keyLength:128,salt:8TQVgMi7MQ8IrRc4zKv17YbSoxqZt/gELyblW7lLVheAlC42Quc1VGRnTsqMwMuADhaLRTZ4hJ/Te4SxPJN/JsEvGEz3Iw9EeB+Xx1fAsFkzdSCgXjcC5lcYb6SBR5H+K1BAuCwKVLmQPy1IojTPnQnpXOKika488SdFqRJHOFW4rBdOQyTSMSWQkZOXJFI0iCRpCG9QeIQlp2syhbCHNtdd4s1G6fyQPW5naAqRufdezil1yax3WyfG7L4NWbv/UGM+hm5JLFISG1T55WzYVVQz+C9XcUxiP7yRWwXmKyWGdgOzEXeHqg5ybcCyO+UQfvSi5sjaWSOysk0SCsocLg==,keyFactoryAlgorithm:PBKDF2WithHmacSHA512,cipherAlgorithm:AES/CBC/PKCS5Padding,iterations:4096,passwordLength:8,encryptedPassword:3nKrEdPp2b4PQCIS7j1VPQ=="

func TestDynamicPasswords(t *testing.T) {
	const key = "listener.name.plaintext.ssl.key.password"
	ours, err := mustLoad(t, "password.encoder.secret=the secret").Seal(key, "pässword")
	if err != nil || strings.Contains(ours, "pässword") {
		t.Fatal(ours, err)
	}
	for _, stored := range []string{sealedByKafka, ours} {
		for secret, want := range map[string]string{
			"password.encoder.secret=the secret": "pässword", "password.encoder.old.secret=the secret": "pässword", "password.encoder.secret=another": "",
		} {
			s, warnings := mustLoad(t, secret).WithDynamic(nil, map[string]string{key: stored})
			if got := s.ForListener("PLAINTEXT").ByName("ssl.key.password"); got != want || (len(warnings) > 0) != (want == "") {
				t.Errorf("%s: %q, %v", secret, got, warnings)
			}
		}
	}
	_, err = mustLoad(t).Seal(key, "x")
	assertContains(t, message(err), "unencrypted")
}

func TestTheNarrowestScopeWins(t *testing.T) {
	const key = "connections.max.reauth.ms"
	s := mustLoad(t, key+"=1", "listener.name.plaintext."+key+"=2", "listener.name.plaintext.plain."+key+"=3")
	for scope, want := range map[string]int{"OTHER": 1, "OTHER.PLAIN": 1, "PLAINTEXT": 2, "PLAINTEXT.SCRAM-SHA-256": 2, "PLAINTEXT.PLAIN": 3} {
		if got := s.ForListener(scope).Int(ConnectionsMaxReauth); got != want {
			t.Errorf("%s has %d, want %d", scope, got, want)
		}
	}
}

func TestClientAuthThatMissesAListenerIsNamed(t *testing.T) {
	const own = "listener.name.sasl_ssl.ssl.client.auth"
	given := []string{"listeners=PLAINTEXT://:1,SASL_SSL://:2", "sasl.enabled.mechanisms=PLAIN", "ssl.client.auth=required"}
	if _, warnings, err := Load("", required, given); err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], own) {
		t.Errorf("got %q, %v", warnings, err)
	}
	if _, warnings, err := Load("", required, append(given, own+"=none")); err != nil || len(warnings) > 0 {
		t.Errorf("got %q, %v", warnings, err)
	}
}

func FuzzSealedPassword(f *testing.F) {
	s, _, err := Load("", required, []string{"password.encoder.secret=the secret"})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sealedByKafka)
	f.Add(strings.Replace(sealedByKafka, "4096", "1", 1))
	f.Fuzz(func(t *testing.T, stored string) {
		if plain, err := s.unseal("key", stored); err == nil && !utf8.ValidString(plain) || err != nil && plain != "" {
			t.Errorf("got %q, %v", plain, err)
		}
	})
}
