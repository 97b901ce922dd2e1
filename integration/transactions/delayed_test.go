package transactions

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/feature"
	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// stage is one broker behind a proxy that can withhold a request and deliver it later.
type stage struct {
	c *harness.Cluster

	mu sync.Mutex
	// rule, if set, sees each request and says whether to withhold it.
	rule func(request []byte) bool
}

func newStage(t *testing.T) *stage {
	s := &stage{c: harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm), Proxied: true})}
	s.c.Broker(1).Proxy().Intercept(func(request []byte) bool {
		s.mu.Lock()
		rule := s.rule
		s.mu.Unlock()
		return rule != nil && rule(request)
	})
	return s
}

// on applies a rule to the requests of one API that hold the name, in place of the rule before.
func (s *stage) on(key kmsg.Key, name string, rule func(request []byte) (withhold bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rule = func(request []byte) bool {
		return keyOf(request) == key && bytes.Contains(request, []byte(name)) && rule(request)
	}
}

func (s *stage) passAll() { s.on(-1, "", nil) }

func keyOf(request []byte) kmsg.Key  { return kmsg.Key(binary.BigEndian.Uint16(request[4:])) }
func versionOf(request []byte) int16 { return int16(binary.BigEndian.Uint16(request[6:])) }

// withhold takes the next such request, and drops its retries if asked to. The function waits for it.
func (s *stage) withhold(t *testing.T, key kmsg.Key, name string, retriesToo bool) func() []byte {
	taken := make(chan []byte, 1)
	var once sync.Once
	s.on(key, name, func(request []byte) (first bool) {
		once.Do(func() {
			first = true
			taken <- request
		})
		return first || retriesToo
	})
	return sync.OnceValue(func() []byte {
		select {
		case request := <-taken:
			return request
		case <-harness.Context(t).Done():
			t.Errorf("no %s came", key.Name())
			return nil
		}
	})
}

// deliver sends a withheld request as if its connection had been delayed too, and waits until it is answered.
func (s *stage) deliver(request []byte) error {
	if request == nil {
		return errors.New("no request was withheld")
	}
	s.passAll()
	conn := wire.New(s.c.Broker(1).Addr(), harness.Patience)
	defer conn.Close()
	if err := conn.SendEncoded(request); err != nil {
		return err
	}
	kind := keyOf(request).Request()
	kind.SetVersion(versionOf(request))
	_, err := conn.Receive(kind)
	return err
}

// deliverBefore runs do, and delivers a withheld request just ahead of its first request of one API.
func (s *stage) deliverBefore(key kmsg.Key, name string, late []byte, do func() error) error {
	delivered := make(chan error, 1)
	s.on(key, name, func([]byte) bool {
		delivered <- s.deliver(late)
		return false
	})
	err := do()
	select {
	case deliveryErr := <-delivered:
		return errors.Join(err, deliveryErr)
	default:
		return errors.Join(err, fmt.Errorf("no %s came", key.Name()))
	}
}

func (s *stage) switchFeatures(t *testing.T, on bool) {
	t.Helper()
	const safeDowngrade = 2 // which allows an upgrade too
	request := kmsg.NewPtrUpdateFeaturesRequest()
	for _, f := range feature.All {
		update := kmsg.UpdateFeaturesRequestFeatureUpdate{Feature: f.Name, UpgradeType: safeDowngrade}
		if on {
			update.MaxVersionLevel = f.Level
		}
		request.FeatureUpdates = append(request.FeatureUpdates, update)
	}
	_, err := s.c.Controller().Request(harness.Context(t), request)
	harness.Check(t, err)
	s.c.WaitFeatures(on)
}

// committed returns what a read_committed consumer gets from a topic once no transaction is open there.
func (s *stage) committed(t *testing.T, topic string) (values []string) {
	t.Helper()
	s.c.Produce(topic, 0, "last")
	r := readCommitted(t, s.c, topic)
	harness.Eventually(t, "the last record of "+topic, func() error {
		if values = harness.Values(r.all()); !slices.Contains(values, "last") {
			return fmt.Errorf("it has given %q", values)
		}
		return nil
	})
	return values[:len(values)-1]
}

// delay is one of the delayed requests of docs/guarantees.md. It returns what was committed in the end.
type delay struct {
	name          string
	play          func(t *testing.T, s *stage, p puppet, name string) []string
	sound, harmed []string
	// spares names a client that is safe from it in version 1 too.
	spares string
}

var delays = []delay{
	{name: "EndTxn", play: delayTheEnd(kmsg.EndTxn), sound: []string{"committed"}, harmed: []string{"committed", "aborted"}},
	{name: "marker", play: delayTheEnd(kmsg.WriteTxnMarkers), sound: []string{"committed"}, harmed: []string{"committed", "aborted"}},
	{name: "Produce", play: delayProduce, sound: []string{"committed"}, harmed: []string{"aborted"}, spares: "java"},
	{name: "TxnOffsetCommit", play: delayOffset, sound: []string{"offset 2"}, harmed: []string{"offset 1"}},
}

// delayTheEnd has a copy of what commits one transaction arrive during the next.
func delayTheEnd(key kmsg.Key) func(*testing.T, *stage, puppet, string) []string {
	return func(t *testing.T, s *stage, p puppet, name string) []string {
		late := s.withhold(t, key, name, false)
		harness.Check(t, errors.Join(p.write("committed"), p.end(true), p.write("aborted"), s.deliver(late())))
		// In version 1 the delayed EndTxn has committed the transaction, and the abort fails.
		if err := p.end(false); err != nil && (key != kmsg.EndTxn || versionOf(late()) >= 5) {
			t.Fatal(err)
		}
		return s.committed(t, name)
	}
}

// delayProduce has a write of an aborted transaction arrive just before that of the next, with the same sequence.
func delayProduce(t *testing.T, s *stage, p puppet, name string) []string {
	var late func() []byte
	harness.Check(t, p.abortInDoubt("aborted", func(retriesToo bool) func() {
		late = s.withhold(t, kmsg.Produce, "aborted", retriesToo)
		return func() { late() }
	}))
	harness.Check(t, s.deliverBefore(kmsg.Produce, "committed", late(), func() error { return p.write("committed") }))
	harness.Check(t, p.end(true))
	return s.committed(t, name)
}

// delayOffset has a copy of one transaction's offset arrive after that of the next.
func delayOffset(t *testing.T, s *stage, p puppet, name string) (offset []string) {
	late := s.withhold(t, kmsg.TxnOffsetCommit, name, false)
	harness.Check(t, errors.Join(p.write("first"), p.consume(), p.end(true), p.write("second"), p.consume()))
	harness.Check(t, s.deliverBefore(kmsg.EndTxn, name, late(), func() error { return p.end(true) }))
	harness.Eventually(t, "a stable offset", func() error {
		response, err := s.c.Broker(1).Conn("").Do(&kmsg.OffsetFetchRequest{
			Version: 7, Group: name, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "input", Partitions: []int32{0}}},
		})
		if err != nil {
			return err
		}
		fetched := response.(*kmsg.OffsetFetchResponse).Topics[0].Partitions[0]
		offset = []string{fmt.Sprint("offset ", fetched.Offset)}
		return kerr.ErrorForCode(fetched.ErrorCode)
	})
	return offset
}

func TestVersion2WithRealProducers(t *testing.T) {
	t.Parallel()
	s := newStage(t)
	java, franz := newJavaPuppet(t, s.c), &franzPuppet{c: s.c}
	s.c.CreateTopic("input", 1, 1)
	s.c.Produce("input", 0, "1", "2")
	for _, on := range []bool{true, false} {
		s.switchFeatures(t, on)
		for client, p := range map[string]puppet{"java": java, "franz-go": franz} {
			for _, d := range delays {
				name := fmt.Sprintf("delayed-%s-%s-on-%t", d.name, client, on)
				t.Run(name, func(t *testing.T) {
					s.c.CreateTopic(name, 1, 1)
					p.start(t, name)
					want := d.sound
					if !on && d.spares != client {
						want = d.harmed
					}
					if got := d.play(t, s, p, name); !slices.Equal(got, want) {
						t.Errorf("committed %q, want %q", got, want)
					}
				})
			}
		}
	}
	t.Run("switching", func(t *testing.T) { switchUnderProducers(t, s, java, franz) })
}
