package coordinator_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/browse"
	"github.com/klamm/klamm/coordinator/internal/proxytest"
	"github.com/klamm/klamm/coordinator/internal/session"
)

func treeWatch(t *testing.T, c *cluster) {
	c.write(session.Create("/t", nil), session.Create("/t/10", nil), session.Create("/t/9", nil), session.Create("/t/9/deep", nil), session.Create("/t/9-", nil))
	proxy := proxytest.Start(t, c.server)
	c.sessionTimeout = briefSession
	client := c.connect(proxy.Addr(), zerolog.New(c.logs))
	var mu sync.Mutex
	var events []string
	report := func(change browse.ZnodeChange) error {
		mu.Lock()
		defer mu.Unlock()
		events = append(events, change.Event+change.Path)
		return nil
	}
	seen := func() string {
		mu.Lock()
		defer mu.Unlock()
		return strings.Join(events, " ")
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() {
		ended <- browse.WatchTree(ctx, client, "/t", 1, func(nodes []browse.Znode) error {
			for _, node := range nodes {
				_ = report(browse.ZnodeChange{Znode: node})
			}
			return nil
		}, report)
	}()
	want := "/t /t/9 /t/10 /t/9-"
	c.eventually(want, seen)

	proxy.Cut()
	c.awaitLog("session ended")
	c.write(session.Set("/t/9", []byte("x"), session.AnyVersion), session.Delete("/t/10", session.AnyVersion), session.Create("/t/new", nil))
	proxy.Heal()
	want += " changed/t/9 deleted/t/10 created/t/new"
	c.eventually(want, seen)
	c.write(session.Create("/t/new/deep", nil), session.Set("/t/new", []byte("x"), session.AnyVersion))
	c.eventually(want+" changed/t/new", seen)
	stop()
	c.must(<-ended)
}
