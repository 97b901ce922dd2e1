package znode

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const hidden = "[hidden]"

// secretWords mark a key, wherever it is, as one whose value must not be shown.
var secretWords = []string{"password", "passwd", "secret", "scram-", "jaas", "credential", "keystore.key", "private", "hmac"}

// plainEndings are those of the broker settings whose values are text and public.
var plainEndings = []string{
	"listeners", ".map", ".type", ".policy", ".location", ".protocol", ".protocols", ".suites",
	".algorithm", ".mechanisms", ".reporters", ".overrides", ".auth", ".provider", ".replicas",
}

var plainValue = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(-?[0-9.]+([eE]-?[0-9]+)?|true|false|)$`) })

// holdsSecrets reports whether Kafka keeps credentials at the path. It matches below any chroot, since
// the user may have connected without one.
func holdsSecrets(path string) bool {
	return strings.Contains(path, "/config/users/") || strings.Contains(path, "/config/brokers/")
}

// withoutSecrets returns data as it is unless it holds a secret. Where Kafka keeps
// credentials only what is known to be harmless is shown, because a plug-in's
// setting can have any name and a malformed znode any shape.
func withoutSecrets(path string, data []byte) []byte {
	strict := holdsSecrets(path)
	decoder := json.NewDecoder(strings.NewReader(string(data)))
	decoder.UseNumber()
	var value any
	if !json.Valid(data) || decoder.Decode(&value) != nil {
		assigns := isSecretKey(string(data)) && strings.ContainsAny(string(data), "=:") && !strings.Contains(path, "/owners/")
		if len(data) > 0 && (strict || assigns) {
			return []byte(hidden)
		}
		return data
	}
	// A repeated key can hide a value from the decoder, so strict paths are always re-encoded.
	if value, changed := redact("", value, strict); changed || strict {
		return encode(value)
	}
	return data
}

func redact(key string, value any, strict bool) (_ any, changed bool) {
	switch v := value.(type) {
	case map[string]any:
		for name, inner := range v {
			var hid bool
			if isSecretKey(name) && key != "subscription" { // whose keys are topics' names
				v[name], hid = hidden, true
			} else {
				v[name], hid = redact(name, inner, strict)
			}
			changed = changed || hid
		}
	case []any:
		for i := range v {
			var hid bool
			v[i], hid = redact(key, v[i], strict)
			changed = changed || hid
		}
	case string:
		public := plainValue().MatchString(v) || slices.ContainsFunc(plainEndings, func(ending string) bool { return strings.HasSuffix(key, ending) })
		if strict && !public || strings.Contains(v, "encryptedPassword:") || strings.Contains(v, "stored_key=") {
			return hidden, true
		}
	}
	return value, changed
}

func isSecretKey(key string) bool {
	key = strings.ToLower(key)
	return slices.ContainsFunc(secretWords, func(word string) bool { return strings.Contains(key, word) })
}
