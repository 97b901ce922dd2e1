package oauth

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

const silenceTimeout = 3 * time.Second // the default of klamm.silence.timeout.ms

func TestAnIssuerInTrouble(t *testing.T) {
	t.Parallel()
	c := newCluster(t, harness.Brokers(3, harness.Klamm)...)
	b, token := c.Brokers[0], c.issuer.token(nil)
	c.CreateTopicOn("clients", [][]int32{{b.ID}})
	open, _, err := logIn(t, c.addrs[b][kafka], token, "")
	harness.Check(t, err)
	wantDoctor := func(texts ...string) {
		t.Helper()
		harness.Eventually(t, fmt.Sprint("the doctor says ", texts), func() error {
			output, status := c.klamm("doctor", "--grace", "0s")
			for _, text := range texts {
				if !strings.Contains(output, text) {
					return fmt.Errorf("it says: %s", output)
				}
			}
			if (status == 0) != (len(texts) == 0) {
				return fmt.Errorf("it exits with %d: %s", status, output)
			}
			return nil
		})
	}
	wantServed := func() {
		t.Helper()
		_, _, err := logIn(t, c.addrs[b][kafka], token, "")
		harness.Check(t, err)
		_, err = open.Do(wire.Metadata("clients"))
		harness.Check(t, err)
	}
	newKey := sign(ecKey("new"), nil)

	stall := make(chan struct{})
	c.issuer.change(func(s *issuerState) { s.stall = stall })
	stalled, epoch := time.Now(), b.Epoch()
	waiting := make(chan error)
	go func() { _, _, err := logIn(t, c.addrs[b][kafka], newKey, ""); waiting <- err }()
	wantDoctor("login-service-slow", c.issuer.secure+"/keys")
	// The brokers' own tokens run out meanwhile. That must not make them take each other, or themselves, for cut off.
	harness.Eventually(t, "the tokens and the silence timeout have passed", func() error {
		if wantServed(); time.Since(stalled) < brokerTokenLife+silenceTimeout {
			return errors.New("not yet")
		}
		return nil
	})
	if b.Epoch() != epoch {
		t.Errorf("%s was taken for dead", b)
	}
	c.issuer.change(func(s *issuerState) { s.stall, s.away = nil, true })
	close(stall)
	<-waiting

	if _, _, err := logIn(t, c.addrs[b][kafka], newKey, ""); verdictOf(err) != "closed" {
		t.Errorf("a token that cannot be judged: %v", err)
	}
	wantDoctor("login-service-away", "HTTP 503")
	alter := func(name, value string) error {
		altered, err := c.Admin().AlterBrokerConfigs(harness.Context(t), []kadm.AlterConfig{{Name: "listener.name.kafka.oauthbearer." + name, Value: &value}}, b.ID)
		harness.Check(t, err)
		if altered[0].Err != nil {
			return fmt.Errorf("%w: %s", altered[0].Err, altered[0].ErrMessage)
		}
		return nil
	}
	if err := alter("sasl.oauthbearer.token.endpoint.url", c.issuer.plain+"/elsewhere"); err == nil || !strings.Contains(err.Error(), "allowed.urls") {
		t.Errorf("sending the broker's secret elsewhere: %v", err)
	}
	harness.Check(t, alter("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", "100"))
	harness.Check(t, alter("sasl.login.retry.backoff.max.ms", "100"))
	wantServed() // the listener has been rebuilt, and still has its keys

	c.issuer.change(func(s *issuerState) { s.away, s.secretChanged, s.ahead = false, true, 10*time.Minute })
	wantDoctor("login-refused", "invalid_client", "clock-skew", "ahead of this one")
	c.issuer.change(func(s *issuerState) { s.secretChanged, s.ahead = false, 0 })
	_, _, _ = logIn(t, c.addrs[b][kafka], newKey, "") // hastens the next look at the keys
	wantDoctor()

	// With brokers on another listener, a start needs nothing of the issuer.
	for _, each := range c.Brokers { // the others' controller would still log in by a token
		each.Stop()
	}
	stall = make(chan struct{})
	c.issuer.change(func(s *issuerState) { s.stall = stall })
	b.Settings["inter.broker.listener.name"] = "PLAINTEXT"
	b.Start()
	c.Produce("clients", 0, "while the issuer hangs")
	close(stall)
	_, _, err = logIn(t, c.addrs[b][kafka], token, "")
	harness.Check(t, err)
	c.checkOutputs(t)
}
