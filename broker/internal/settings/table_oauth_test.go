package settings

import (
	"strings"
	"testing"

	"github.com/klamm/klamm/broker/internal/oauth"
)

func loadOAuth(environ []string, overrides ...string) (*Settings, []string, error) {
	return Load("", environ, append([]string{"zookeeper.connect=a:1", "log.dirs=/a", "listeners=PLAINTEXT://a:1,SASL_PLAINTEXT://a:2"}, overrides...))
}

func TestOAuthClassesAndFlags(t *testing.T) {
	const own, enabled = "listener.name.sasl_plaintext.", "sasl.enabled.mechanisms=OAUTHBEARER"
	const forbid = "KAFKA_OPTS=-Dorg.apache.kafka.disallowed.login.modules=" + oauth.Module
	for _, c := range []struct{ variable, setting, want string }{
		{"", own + "oauthbearer." + oauth.ValidatorSetting + "=" + oauth.Validators[1], ""},
		{"", own + "oauthbearer.sasl.oauthbearer.expected.issuer=me", ""},
		{"", "principal.builder.class=" + oauth.StrimziPrincipalBuilder, ""},
		{"KAFKA_LISTENER_NAME_SASL__PLAINTEXT_OAUTHBEARER_SASL_LOGIN_CALLBACK_HANDLER_CLASS=" + oauth.Logins[0], enabled, ""},
		{"KAFKA_OPTS=-D" + oauth.AllowedURLs + "=a", enabled, ""},
		{forbid, "sasl.enabled.mechanisms=PLAIN", ""},
		{forbid, enabled, "forbids a login module"},
		{"", own + "oauthbearer." + oauth.ValidatorSetting + "=a.B", "refuses to ignore"},
		{"", own + "oauthbearer." + oauth.ValidatorSetting + "=" + oauth.Logins[0], "refuses to ignore"},
		{"", own + "plain." + oauth.ValidatorSetting + "=" + oauth.Validators[0], "refuses to ignore"},
	} {
		_, warnings, err := loadOAuth([]string{c.variable}, enabled, c.setting)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) || len(warnings) > 0 {
			t.Errorf("%v: got %v and %q", c, err, warnings)
		}
	}
}

func TestOnlyStaticURLsAreKnown(t *testing.T) {
	const keys, scope = "sasl.oauthbearer.jwks.endpoint.url", "a.oauthbearer"
	static, _, err := loadOAuth(nil, "sasl.enabled.mechanisms=PLAIN", keys+"=https://me:pw@issuer/keys")
	if err != nil {
		t.Fatal(err)
	}
	s, _ := static.WithDynamic(nil, map[string]string{ListenerKey(scope, keys): "https://elsewhere"})
	if !s.IsUnknownURL(scope, keys, "https://elsewhere") || s.IsUnknownURL(scope, keys, "https://me:pw@issuer/keys") || s.IsUnknownURL("b.oauthbearer", keys, "any") {
		t.Error("want only the dynamic URL to be unknown")
	}
	for _, e := range s.DescribeBroker() {
		values := []*string{e.Value}
		for _, y := range e.Synonyms {
			values = append(values, y.Value)
		}
		for _, value := range values {
			if value != nil && strings.Contains(*value, "me:pw") {
				t.Errorf("%s shows %s", e.Name, *value)
			}
		}
	}
}
