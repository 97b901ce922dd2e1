package quota

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator"
)

// stage is quotas on a clock of its own, over a ZooKeeper that is a map.
type stage struct {
	*Quotas
	clock   time.Duration
	configs map[string]map[string]string
	apply   func([]coordinator.EntityConfig)
}

func newStage(t *testing.T) *stage {
	s, windows := &stage{configs: map[string]map[string]string{}}, Windows{11, time.Second}
	var err error
	if s.Quotas, err = Open(t.Context(), Options{ZooKeeper: s, Windows: windows, MutationWindows: windows}); err != nil {
		t.Fatal(err)
	}
	s.now = func() time.Duration { return s.clock }
	return s
}

func (s *stage) WatchQuotas(_ context.Context, apply func([]coordinator.EntityConfig)) (coordinator.CatchUp, error) {
	s.apply = apply
	return func(context.Context) error { return nil }, nil
}

func (s *stage) UpdateConfig(_ context.Context, kind, name string, edit func(map[string]string) (map[string]string, error)) error {
	path := kind + "/" + name
	if s.configs[path] == nil {
		s.configs[path] = map[string]string{}
	}
	config, err := edit(s.configs[path])
	s.apply([]coordinator.EntityConfig{{Kind: kind, Name: name, Config: config}})
	return err
}

func (s *stage) set(path, key string, value any) {
	kind, name, _ := strings.Cut(path, "/")
	_ = s.UpdateConfig(context.Background(), kind, name, func(config map[string]string) (map[string]string, error) {
		config[key] = fmt.Sprint(value)
		return config, nil
	})
}

func TestTheMostSpecificQuotaAppliesAndIsSharedAsInKafka(t *testing.T) {
	s := newStage(t)
	if s.set("ips/<default>", "connection_creation_rate", 1); s.Any() || s.Meter(Produce, "User:CN=a b", "c").Limited() {
		t.Error("a quota for addresses limits clients")
	}
	for i, step := range []struct {
		path                       string
		withOtherUser, withOtherID bool
	}{
		{"clients/<default>", true, false}, {"clients/c", true, false},
		{"users/<default>", false, true}, {"users/<default>/clients/<default>", false, false}, {"users/<default>/clients/c", false, false},
		{"users/CN%3Da%20b", false, true}, {"users/CN%3Da%20b/clients/<default>", false, false}, {"users/CN%3Da%20b/clients/c", false, false},
	} {
		s.set(step.path, "producer_byte_rate", i+1)
		m := s.Meter(Produce, "User:CN=a b", "c")
		user, id := s.Meter(Produce, "User:other", "c").key == m.key, s.Meter(Produce, "User:CN=a b", "other").key == m.key
		if m.rate != float64(i+1) || user != step.withOtherUser || id != step.withOtherID {
			t.Errorf("%s: rate %v, shared with another user %v, with another client id %v", step.path, m.rate, user, id)
		}
	}
	if s.Meter(Fetch, "User:CN=a b", "c").Limited() {
		t.Error("a quota of one kind limits another")
	}
	if n := testing.AllocsPerRun(100, func() { s.Meter(Produce, "User:a", "c").Charge(1) }); n > 0 {
		t.Errorf("a charge allocates %v times", n)
	}
}

func TestAClientThatWaitsAsToldGetsItsRate(t *testing.T) {
	for _, size := range []float64{100, 16_000, 5_000_000} {
		s := newStage(t)
		s.set("users/a", "producer_byte_rate", 1_000_000)
		sent := 0.0
		for ; s.clock < 100*time.Second; sent += size {
			m := s.Meter(Produce, "User:a", "")
			if s.clock += m.Charge(size); m.Owed() > time.Millisecond {
				t.Fatalf("it owes %s after waiting", m.Owed())
			}
		}
		if rate := sent / s.clock.Seconds(); math.Abs(rate/1e6-1) > 0.011 {
			t.Errorf("in requests of %v bytes it gets %v a second", size, rate)
		}
	}
}

func TestWaits(t *testing.T) {
	s := newStage(t)
	expect := func(what string, got, want time.Duration) {
		t.Helper()
		if got != want {
			t.Errorf("%s: waits %s, want %s", what, got, want)
		}
	}
	meter := func(kind Kind) Meter { return s.Meter(kind, "User:a", "") }
	s.set("users/a", "consumer_byte_rate", 100)
	expect("a newcomer", meter(Fetch).Charge(300), 2*time.Second)
	s.clock += time.Hour
	expect("after a rest", meter(Fetch).Charge(1400), 4*time.Second)
	s.set("users/a", "consumer_byte_rate", 400)
	expect("after a raise", meter(Fetch).Owed(), time.Second)
	s.set("users/a", "consumer_byte_rate", 0)
	expect("with no allowance", meter(Fetch).Owed(), longestWait)
	for _, harmless := range []string{"9223372036854775807", "1.7976931348623157E308", "NaN", "-1", "Infinity", "fast"} {
		s.set("users/b", "producer_byte_rate", harmless)
		expect(harmless, s.Meter(Produce, "User:b", "").Charge(1e9), 0)
	}

	s.set("users/a", "request_percentage", 50)
	expect("after a long stall", meter(Time).Charge(3600), time.Second)
	s.clock += 10 * time.Second
	expect("ten windows later", meter(Time).Owed(), 0)

	s.set("users/a", "controller_mutation_rate", 2)
	expect("a burst of mutations", meter(Mutations).ChargeIfWithin(32), 0)
	expect("one more", meter(Mutations).ChargeIfWithin(100), 5*time.Second)
	expect("a refusal costs nothing", meter(Mutations).Owed(), 5*time.Second)
}

func TestInventedClientIDsNeitherFillMemoryNorClearADebt(t *testing.T) {
	s := newStage(t)
	s.set("clients/<default>", "producer_byte_rate", 1)
	s.Meter(Produce, "User:a", "debtor").Charge(100)
	for i := range shardCount*accountsPerShard + 3000 {
		s.Meter(Produce, "User:a", fmt.Sprint(i)).Charge(2)
	}
	for i := range s.shards {
		if n := len(s.shards[i].accounts); n > accountsPerShard+1 {
			t.Fatalf("a shard holds %d accounts", n)
		}
	}
	s.clock += 5 * time.Second
	for i := range 1000 {
		s.Meter(Produce, "User:b", fmt.Sprint("late", i)).Charge(1)
	}
	if owed := s.Meter(Produce, "User:a", "debtor").Owed(); owed != 94*time.Second {
		t.Errorf("the debtor owes %s", owed)
	}
}

func TestAlterTouchesOnlyQuotas(t *testing.T) {
	s, user := newStage(t), []Part{{userType, new("a")}}
	s.set("users/a", "SCRAM-SHA-256", "secret")
	type op = kmsg.AlterClientQuotasRequestEntryOp
	for _, bad := range []op{{Key: "SCRAM-SHA-256"}, {Key: "request_percentage", Value: math.NaN()}, {Key: "producer_byte_rate", Value: -1}, {Key: "producer_byte_rate", Value: 1e19}} {
		if s.Alter(t.Context(), user, []op{{Key: "consumer_byte_rate", Value: 1}, bad}, false) == nil {
			t.Errorf("%+v is accepted", bad)
		}
	}
	if s.Alter(t.Context(), []Part{{ipType, new("example")}}, []op{{Key: "connection_creation_rate", Value: 1}}, false) == nil {
		t.Error("a host name is accepted")
	}
	err := s.Alter(t.Context(), user, []op{{Key: "SCRAM-SHA-256", Remove: true}, {Key: "producer_byte_rate", Value: math.MaxInt64}}, false)
	if got := fmt.Sprint(s.configs); err != nil || got != "map[users/a:map[SCRAM-SHA-256:secret producer_byte_rate:9223372036854775807]]" {
		t.Errorf("ZooKeeper holds %s: %v", got, err)
	}
	if found, err := s.Describe(t.Context(), nil, false); err != nil || len(found) != 1 || len(found[0].Values) != 1 {
		t.Errorf("described %+v: %v", found, err)
	}
}
