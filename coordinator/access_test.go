package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/proxytest"
	"github.com/klamm/klamm/coordinator/internal/session"
)

// latest keeps what a watch has last said of each name.
type latest struct {
	mu     sync.Mutex
	values map[string]any
}

func (l *latest) put(name string, value any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.values == nil {
		l.values = map[string]any{}
	}
	l.values[name] = value
}

func (l *latest) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.ReplaceAll(fmt.Sprint(l.values), "map", "")
}

func aclWatch(t *testing.T, c *cluster) {
	proxy := proxytest.Start(t, c.server)
	c.sessionTimeout = briefSession
	var counts latest
	catchUp, err := c.connect(proxy.Addr(), zerolog.New(c.logs)).WatchACLs(t.Context(), func(changes []coordinator.ResourceACLs) {
		for _, change := range changes {
			counts.put(change.Resource.Name, fmt.Sprint(len(change.ACLs), "/", change.Malformed != nil))
		}
	})
	c.must(err)
	add := func(ctx context.Context, name string, user int) error {
		return c.admin.UpdateACLs(ctx, []coordinator.ACLResource{{Type: kmsg.ACLResourceTypeGroup, Name: name, Prefixed: true}}, func(_ int, acls []coordinator.ACL) []coordinator.ACL {
			return append(acls, coordinator.ACL{Principal: "User:" + strconv.Itoa(user), Host: "*", Operation: kmsg.ACLOperationRead, Permission: kmsg.ACLPermissionTypeDeny})
		})[0]
	}
	c.must(session.Each(t.Context(), 8, func(ctx context.Context, i int) error { return add(ctx, "g", i) }))
	c.must(catchUp(t.Context()))
	expect(t, "after racing writers", counts.String(), "[g:8/false]")
	for _, name := range []string{"a/b", "..", "\x00"} {
		expectError(t, add(t.Context(), name, 1), coordinator.ErrInvalidPath)
	}

	const folder = "/kafka-acl-extended/prefixed/Group"
	c.write(session.Set(folder+"/g", []byte("{"), session.AnyVersion))
	c.eventually("[g:0/true]", counts.String)
	if err := add(t.Context(), "g", 1); err == nil || !strings.Contains(err.Error(), folder+"/g") {
		t.Errorf("adding to a malformed znode: %v", err)
	}

	proxy.Cut()
	c.awaitLog("session ended")
	c.write(session.Delete(folder+"/g", session.AnyVersion), session.Delete(folder, session.AnyVersion))
	proxy.Heal()
	c.eventually("[g:0/false]", counts.String)
	c.must(add(t.Context(), "h", 1))
	c.eventually("[g:0/false h:1/false]", counts.String)
}

func quotaWatch(t *testing.T, c *cluster) {
	var configs latest
	catchUp, err := c.admin.WatchQuotas(t.Context(), func(changes []coordinator.EntityConfig) {
		for _, change := range changes {
			configs.put(change.Name, change.Config)
		}
	})
	c.must(err)
	empty := func(name string) error {
		return c.admin.UpdateConfig(t.Context(), "users", name, func(map[string]string) (map[string]string, error) { return nil, nil })
	}
	for round := range 3 {
		c.must(errors.Join(c.setConfig("users", "a/clients/c", "k", strconv.Itoa(round)), c.setConfig("users", "a", "k", "own"), catchUp(t.Context())))
		expect(t, "set", configs.String(), fmt.Sprintf("[a:[k:own] a/clients/c:[k:%d]]", round))
		c.must(errors.Join(empty("a"), empty("a/clients/c"), catchUp(t.Context())))
		expect(t, "emptied", configs.String(), "[a:[] a/clients/c:[]]")
		expect(t, "users left", c.node("/config/users").Stat.NumChildren, 0)
	}
	c.must(errors.Join(c.setConfig("users", "a/clients/c", "k", "1"), c.setConfig("users", "a", "k", "own"), empty("a/clients/c")))
	expect(t, "a user without its last client", string(c.node("/config/users/a").Data), `{"config":{"k":"own"},"version":1}`)
	for _, name := range []string{"a/b", "../clients/c", "a/clients/c/d"} {
		expectError(t, c.setConfig("users", name, "k", "1"), coordinator.ErrInvalidPath)
	}
}
