package security

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// strangersAreServedNothing takes its requests from the broker's own table, so no new API can escape it.
func strangersAreServedNothing(t *testing.T, l *locked) {
	stranger := func(b *harness.Broker) *wire.Conn { return wire.New(l.ports[b]["LOGIN"], harness.Patience) }
	conn := stranger(l.klamm)
	defer conn.Close()
	response, err := conn.Do(new(kmsg.ApiVersionsRequest))
	harness.Check(t, err)
	table := response.(*kmsg.ApiVersionsResponse).ApiKeys
	if len(table) < 50 {
		t.Fatalf("only %d APIs are advertised", len(table))
	}

	var tries sync.WaitGroup
	defer tries.Wait()
	wantClosed := func(b *harness.Broker, key, version int16, first ...kmsg.Request) {
		conn, request := stranger(b), kmsg.RequestForKey(key)
		defer conn.Close()
		for _, earlier := range first {
			if _, err := conn.Do(earlier); err != nil {
				t.Error(err)
			}
		}
		request.SetVersion(version)
		if response, err := conn.Do(request); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s kept the connection for %s v%d after %d steps of a login: %+v", b, kmsg.NameForKey(key), version, len(first), response)
		}
	}
	handshake := &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"}
	challenge := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=alice,r=nonce")}
	for _, api := range table {
		key := kmsg.Key(api.ApiKey)
		opens := key == kmsg.ApiVersions || key == kmsg.SASLHandshake
		if !opens {
			tries.Go(func() { wantClosed(l.java, api.ApiKey, api.MaxVersion) })
		}
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			if !opens {
				wantClosed(l.klamm, api.ApiKey, version)
			}
			if key != kmsg.SASLAuthenticate {
				wantClosed(l.klamm, api.ApiKey, version, handshake)
				wantClosed(l.klamm, api.ApiKey, version, handshake, challenge)
			}
		}
	}
}

func loginsAreRenewed(t *testing.T, l *locked) {
	for _, b := range l.Brokers {
		t.Run(string(b.Kind), func(t *testing.T) {
			t.Parallel()
			connect := func() *wire.Conn {
				conn := wire.New(l.ports[b]["LOGIN"], harness.Patience)
				conn.Login("alice", harness.Password("alice"))
				t.Cleanup(conn.Close)
				return conn
			}
			use := func(conn *wire.Conn) error {
				_, err := conn.Do(new(kmsg.DescribeClusterRequest))
				return err
			}
			logIn := func(conn *wire.Conn, user string) *kmsg.SASLAuthenticateResponse {
				_, err := conn.Do(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
				harness.Check(t, err)
				response, err := conn.Do(&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: fmt.Appendf(nil, "\x00%s\x00%s", user, harness.Password(user))})
				harness.Check(t, err)
				return response.(*kmsg.SASLAuthenticateResponse)
			}
			renewing, turncoat, lapsing := connect(), connect(), connect()
			began := time.Now()
			harness.Check(t, errors.Join(use(renewing), use(turncoat), use(lapsing)))
			harness.Eventually(t, "the login runs out", func() error {
				if use(lapsing) == nil {
					return errors.New("it is still served")
				}
				return nil
			})
			if lasted := time.Since(began); lasted < 2*time.Second {
				t.Errorf("the login ran out after %v", lasted)
			}
			if r := logIn(renewing, "alice"); r.ErrorCode != 0 || r.SessionLifetimeMillis != 2000 {
				t.Errorf("renewing: %+v", r)
			}
			harness.Check(t, use(renewing))
			if r := logIn(turncoat, "bob"); r.ErrorCode != 58 {
				t.Errorf("changing the user: %+v", r)
			}
		})
	}
}
