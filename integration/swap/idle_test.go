package swap

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/integration/internal/harness"
)

// idleGroups, one for each coordinator, commit between swaps and are silent during
// them. So no later commit can hide an offset that a successor has missed.
type idleGroups struct {
	*harness.Cluster
	t        *testing.T
	first    int // the number of the first group
	offset   int64
	metadata string
}

func newIdleGroups(t *testing.T, c *harness.Cluster) *idleGroups {
	return &idleGroups{Cluster: c, t: t}
}

func idleGroup(i int) string { return fmt.Sprint("idle-", i) }

func offsetZnode(group string) string { return "/consumers/" + group + "/offsets/orders/0" }

func (g *idleGroups) commit() {
	g.offset++
	g.metadata = fmt.Sprint("commit ", g.offset)
	admin := g.Admin()
	defer admin.Close()
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: "orders", At: g.offset, LeaderEpoch: -1, Metadata: g.metadata})
	for i := g.first; i < g.first+width; i++ {
		harness.Eventually(g.t, idleGroup(i)+" commits", func() error { return admin.CommitAllOffsets(g.t.Context(), idleGroup(i), offsets) })
	}
}

// editByHand moves the groups as an operator may, while klamm coordinates them all.
func (g *idleGroups) editByHand() {
	g.offset, g.metadata = g.offset+10, ""
	for i := g.first; i < g.first+width; i++ {
		harness.Check(g.t, g.ZooKeeper.Do(func(conn *zk.Conn) error {
			_, err := conn.Set(offsetZnode(idleGroup(i)), strconv.AppendInt(nil, g.offset, 10), -1)
			return err
		}))
	}
}

// handMade is a group that no client has joined or committed to.
const handMade, handMadeOffset = "hand-made", 7

func (g *idleGroups) createByHand() {
	harness.Check(g.t, g.ZooKeeper.Do(func(conn *zk.Conn) error {
		var creates []any
		for at, data := offsetZnode(handMade), strconv.Itoa(handMadeOffset); at != "/consumers"; at, data = path.Dir(at), "" {
			creates = append(creates, &zk.CreateRequest{Path: at, Data: []byte(data), Acl: zk.WorldACL(zk.PermAll)})
		}
		slices.Reverse(creates)
		_, err := conn.Multi(creates...)
		return err
	}))
}

func (g *idleGroups) checkHandMade() {
	admin := g.Admin()
	defer admin.Close()
	var fetched kadm.OffsetResponses
	harness.Eventually(g.t, handMade+" has a coordinator", func() (err error) {
		fetched, err = admin.FetchOffsets(g.t.Context(), handMade)
		return errors.Join(err, fetched.Error())
	})
	if got, _ := fetched.Lookup("orders", 0); got.At != handMadeOffset {
		g.t.Errorf("%s has the offset %d, not %d", handMade, got.At, handMadeOffset)
	}
}

// check looks at the znodes first: they must catch up with no request to prompt it.
func (g *idleGroups) check() {
	admin := g.Admin()
	defer admin.Close()
	for i := g.first; i < g.first+width; i++ {
		group := idleGroup(i)
		found := admin.FindGroupCoordinators(harness.Context(g.t), group)
		harness.Check(g.t, found.Error())
		coordinator := g.Broker(found[group].NodeID)
		if coordinator.Kind == harness.Klamm {
			harness.Eventually(g.t, "the znode of "+group+" catches up", func() error {
				text, err := g.ZooKeeper.Get(offsetZnode(group))
				if err == nil && text != strconv.FormatInt(g.offset, 10) {
					return fmt.Errorf("it holds %s, not %d", text, g.offset)
				}
				return err
			})
		}
		var fetched kadm.OffsetResponses
		harness.Eventually(g.t, group+" has a coordinator", func() (err error) {
			fetched, err = admin.FetchOffsets(g.t.Context(), group)
			return errors.Join(err, fetched.Error())
		})
		if got, _ := fetched.Lookup("orders", 0); got.At != g.offset || got.Metadata != g.metadata {
			g.t.Errorf("%s gives %s the offset %d %q, not %d %q", coordinator, group, got.At, got.Metadata, g.offset, g.metadata)
		}
	}
}
