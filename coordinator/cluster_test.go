package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

const (
	patience = 30 * time.Second
	// endlessSession outlasts patience, so a test that passes with it did not wait for an expiry.
	endlessSession = 2 * patience
	briefSession   = 1500 * time.Millisecond
)

// cluster is real Members on a real ZooKeeper, under a chroot of its own, in front of fake brokers.
type cluster struct {
	t              *testing.T
	server, chroot string
	sessionTimeout time.Duration
	// configure, if set, adjusts the options of each broker that starts.
	configure func(*coordinator.MembershipOptions)
	admin     *coordinator.Client
	raw       *session.Keeper
	logs      *logBuffer

	mu     sync.Mutex
	byPort map[int32]*fakeBroker
}

// scenarios runs each function against a cluster of its own, all on one ZooKeeper.
func scenarios(t *testing.T, all map[string]func(*testing.T, *cluster)) {
	t.Parallel()
	server := zktest.Start(t)
	for name, scenario := range all {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, newCluster(t, server.Addr()))
		})
	}
}

func newCluster(t *testing.T, server string) *cluster {
	c := &cluster{t: t, server: server, chroot: "/" + t.Name(), sessionTimeout: endlessSession, logs: &logBuffer{}, byPort: map[int32]*fakeBroker{}}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.logs.String())
		}
	})
	c.admin = c.connect(server, zerolog.New(c.logs))
	var err error
	c.raw, err = session.Open(t.Context(), session.Config{Connect: server + c.chroot, SessionTimeout: endlessSession, ConnectionTimeout: patience})
	c.must(err)
	t.Cleanup(c.raw.Close)
	return c
}

func (c *cluster) connect(server string, logger zerolog.Logger) *coordinator.Client {
	client, err := coordinator.Connect(c.t.Context(), coordinator.Options{
		Connect: server + c.chroot, SessionTimeout: c.sessionTimeout, ConnectionTimeout: patience, Logger: logger,
	})
	c.must(err)
	c.t.Cleanup(client.Close)
	return client
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// eventually polls until observe returns want.
func (c *cluster) eventually(want string, observe func() string) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		got := observe()
		if got == want {
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("got %q, want %q", got, want)
		}
	}
}

func (c *cluster) await(what string, holds func() bool) {
	c.t.Helper()
	c.eventually(what, func() string {
		if holds() {
			return what
		}
		return "not so"
	})
}

func (c *cluster) session() *session.Session {
	s, err := c.raw.Session(c.t.Context())
	c.must(err)
	return s
}

func (c *cluster) node(path string) (node session.Node) {
	c.t.Helper()
	c.await("ZooKeeper answers", func() bool {
		var err error
		node, err = c.session().Get(c.t.Context(), path)
		return err == nil || errors.Is(err, session.ErrNoNode)
	})
	return node
}

func (c *cluster) write(ops ...session.Op) {
	c.t.Helper()
	_, err := c.session().Multi(c.t.Context(), ops...)
	c.must(err)
}

func (c *cluster) awaitGone(path string) {
	c.t.Helper()
	c.await(path+" is gone", func() bool { return !c.node(path).Exists })
}

func (c *cluster) createTopic(name string, assignment ...[]int32) [16]byte {
	c.t.Helper()
	id, err := c.admin.CreateTopic(c.t.Context(), name, assignment, nil)
	c.must(err)
	c.await(name+" has leaders", func() bool { return c.node(znode.StatePath(name, int32(len(assignment)-1))).Exists })
	return id
}

func (c *cluster) state(topic string, partition int32) znode.State {
	node := c.node(znode.StatePath(topic, partition))
	state, _ := znode.DecodeState(node.Data, node.Stat.Version)
	return state
}

func leadership(leader int32, isr []int32) string {
	return fmt.Sprintf("leader %d isr %v", leader, slices.Sorted(slices.Values(isr)))
}

// awaitLeadership waits until ZooKeeper, and then each of the brokers, says so of the topic's first partition.
func (c *cluster) awaitLeadership(topic, want string, brokers ...*fakeBroker) {
	c.t.Helper()
	c.eventually(want, func() string {
		state := c.state(topic, 0)
		return leadership(state.Leader, state.ISR)
	})
	for _, b := range brokers {
		c.eventually(want, func() string { return b.metadataOf(topic + "-0") })
	}
}

// controller waits until one of the brokers is the controller, and all have heard from it.
func (c *cluster) controller(brokers ...*fakeBroker) (elected *fakeBroker) {
	c.t.Helper()
	c.await("there is a controller", func() bool {
		i := slices.IndexFunc(brokers, func(b *fakeBroker) bool { return b.IsController() })
		if i < 0 {
			return false
		}
		elected = brokers[i]
		return !slices.ContainsFunc(brokers, func(b *fakeBroker) bool { return b.view().controller != elected.id })
	})
	return elected
}

// request is a bound for calls that take a context.
func (c *cluster) request() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	c.t.Cleanup(cancel)
	return ctx
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (c *cluster) awaitLog(text string) {
	c.t.Helper()
	c.await("the log says "+text, func() bool { return strings.Contains(c.logs.String(), text) })
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func expectError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}
