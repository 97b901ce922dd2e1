package token

import (
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/coordinator"
)

func stored(id, owner string) coordinator.TokenChange {
	return coordinator.TokenChange{Token: coordinator.Token{ID: id, Owner: owner, Expiry: math.MaxInt64, Max: math.MaxInt64}}
}

func login(m *Manager, id string) mechanism.Identity {
	kind := mechanism.SCRAMs[0]
	_, who := m.Login(id, kind, kind.Decoy(nil, id))
	return who
}

func TestAMendedTokenCountsAgainAndARemovedOneDoesNot(t *testing.T) {
	m, good := newManager(Options{Secret: "secret", Logger: zerolog.Nop()}), stored("id", "User:ann")
	shortened := good
	shortened.Expiry = 1
	for i, step := range []struct {
		change coordinator.TokenChange
		valid  bool
	}{
		{good, true}, {shortened, false}, {good, true},
		{coordinator.TokenChange{Token: coordinator.Token{ID: "id"}, Malformed: errors.New("malformed")}, false}, {good, true},
		{coordinator.TokenChange{Token: coordinator.Token{ID: "id"}, Gone: true}, false}, {good, false},
	} {
		session := login(m, "id")
		m.apply([]coordinator.TokenChange{step.change})
		if who := login(m, "id"); (who.User == "ann" && who.Token.Valid()) != step.valid {
			t.Errorf("step %d: a login gives %+v", i, who)
		}
		if session.Token != nil && session.Token.Valid() != step.valid {
			t.Errorf("step %d: an open session does not follow", i)
		}
	}
}

func TestOnlyAUsersTokenLogsIn(t *testing.T) {
	m := newManager(Options{Secret: "secret"})
	m.apply([]coordinator.TokenChange{stored("id", "Group:admin")})
	for _, who := range []mechanism.Identity{login(m, "id"), login(m, "unknown"), login(nil, "id")} {
		if who.User != "" {
			t.Errorf("%q gets in", who.User)
		}
	}
}

func TestWhatIsKeptIsBounded(t *testing.T) {
	m := newManager(Options{Secret: "secret"})
	for i := range maxRemembered + 10 {
		change := stored(fmt.Sprint(i), "User:ann")
		change.Max, change.Bytes = int64(i), 100
		m.apply([]coordinator.TokenChange{change, {Token: change.Token, Gone: true}})
	}
	if _, kept := m.removed[fmt.Sprint(maxRemembered-1)]; !kept || len(m.removed) > maxRemembered || len(m.byID)+len(m.byHMAC)+m.bytes > 0 {
		t.Errorf("it remembers %d tokens, and holds %d of %d bytes", len(m.removed), len(m.byID), m.bytes)
	}
	all := stored("id", "User:ann")
	all.Bytes = maxBytes
	m.apply([]coordinator.TokenChange{all})
	if _, err := m.Create(t.Context(), all.Token, -1); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("one more: %v", err)
	}
}
