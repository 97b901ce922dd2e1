package coordinator_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/session"
)

func TestListsStayWithinWhatZooKeepersClientReads(t *testing.T) {
	long := func(i int) string { return fmt.Sprintf("%0249d", i) }
	// fill leaves room for a few long names.
	fill := func(c *cluster, parent string) {
		c.must(c.session().EnsurePaths(c.t.Context(), parent))
		var creates [][]session.Op
		for i := range session.MaxChildListBytes/session.ChildBytes(long(0)) - 3 {
			creates = append(creates, []session.Op{session.Create(parent+"/"+long(1000+i), nil)})
		}
		c.must(c.session().Batch(c.t.Context(), nil, creates))
	}
	refusedByName := func(parent string, add func(c *cluster, name string) error) func(*testing.T, *cluster) {
		return func(t *testing.T, c *cluster) {
			fill(c, parent)
			var err error
			added := 0
			for ; added < 100; added++ {
				if err = add(c, long(added)); err != nil {
					break
				}
			}
			expectError(t, err, coordinator.ErrListFull)
			names, listErr := c.session().Children(t.Context(), parent)
			c.must(listErr)
			if bytes := session.ChildBytes(names...); added < 3 || bytes > session.MaxChildListBytes || !strings.Contains(err.Error(), parent) {
				t.Errorf("after %d more, the list takes %d bytes, and the refusal is: %v", added, bytes, err)
			}
		}
	}
	allow := func(c *cluster, names ...string) []error {
		var resources []coordinator.ACLResource
		for _, name := range names {
			resources = append(resources, coordinator.ACLResource{Type: kmsg.ACLResourceTypeTopic, Name: name})
		}
		return c.admin.UpdateACLs(c.t.Context(), resources, func(int, []coordinator.ACL) []coordinator.ACL {
			return []coordinator.ACL{{Principal: "User:a", Host: "*", Operation: kmsg.ACLOperationRead, Permission: kmsg.ACLPermissionTypeAllow}}
		})
	}
	scenarios(t, map[string]func(*testing.T, *cluster){
		"topics": refusedByName("/brokers/topics", func(c *cluster, name string) error {
			_, err := c.admin.CreateTopic(c.t.Context(), name, [][]int32{{1}}, nil)
			return err
		}),
		"users":          refusedByName("/config/users", func(c *cluster, name string) error { return c.setConfig("users", name, "k", "v") }),
		"users' clients": refusedByName("/config/users", func(c *cluster, name string) error { return c.setConfig("users", name+"/clients/c", "k", "v") }),
		"notices":        refusedByName("/config/changes", func(c *cluster, name string) error { return c.setConfig("clients", "c", "k", name) }),
		"ACLs":           refusedByName("/kafka-acl/Topic", func(c *cluster, name string) error { return allow(c, name)[0] }),
		"huge names at once": func(t *testing.T, c *cluster) {
			var names []string
			for i := range 200 {
				names = append(names, fmt.Sprintf("%030000d", i))
			}
			allow(c, names...)
			listed, err := c.session().Children(t.Context(), "/kafka-acl/Topic")
			c.must(err)
			if bytes := session.ChildBytes(listed...); bytes == 0 || bytes > session.MaxChildListBytes {
				t.Errorf("the list takes %d bytes", bytes)
			}
		},
	})
}
