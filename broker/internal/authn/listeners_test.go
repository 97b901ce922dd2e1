package authn

import (
	"testing"
	"time"

	"github.com/klamm/klamm/broker/internal/settings"
)

func TestAnOpenListenerKeepsTheSettingsThatWentWithIt(t *testing.T) {
	static, _, err := settings.Load("", nil, []string{
		"zookeeper.connect=localhost:1", "log.dirs=" + t.TempDir(), "listeners=PLAINTEXT://a:1", "sasl.enabled.mechanisms=SCRAM-SHA-256",
	})
	if err != nil {
		t.Fatal(err)
	}
	const listeners = "PLAINTEXT://a:1,SASL_PLAINTEXT://a:2"
	s, _ := static.WithDynamic(nil, map[string]string{"listeners": listeners, "listener.name.sasl_plaintext.connections.max.reauth.ms": "1000"})
	l := &Listener{Listener: s.Listeners()[1], Settings: func() *settings.Settings { return s }}
	if err := l.Load(); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		config map[string]string
		want   time.Duration
	}{
		{nil, time.Second},
		{map[string]string{"listeners": listeners}, 0},
	} {
		s, _ = s.WithDynamic(nil, step.config)
		if got := l.Security().Mechanisms[0].Lifetime; got != step.want {
			t.Errorf("under %v a login lasts %v, not %v", step.config, got, step.want)
		}
	}
}
