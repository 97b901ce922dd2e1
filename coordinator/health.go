package coordinator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/coordinator/ensemble"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// Connected reports whether ZooKeeper answers now. It sends a request, because a frozen server keeps
// its connections open.
func (c *Client) Connected(ctx context.Context) bool {
	ctx, cancel := c.keeper.UntilUnavailable(ctx)
	defer cancel()
	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	s, err := c.keeper.Session(brief)
	return err == nil && s.AwaitConnected(brief) == nil && s.Sync(ctx) == nil
}

// Servers asks each of ZooKeeper's servers about itself. It takes a few seconds at most.
func (c *Client) Servers(ctx context.Context) []ensemble.Server {
	targets := c.keeper.Servers(ctx)
	servers := make([]ensemble.Server, len(targets))
	_ = session.Each(ctx, len(targets), func(ctx context.Context, i int) error {
		var replies []string
		for _, command := range ensemble.Commands {
			reply, err := c.keeper.Command(ctx, targets[i], command)
			if err != nil {
				break
			}
			replies = append(replies, reply)
		}
		servers[i] = ensemble.Parse(targets[i].Address, strings.Join(replies, "\n"))
		return nil
	})
	return servers
}

// NearlyFullLists describes the lists of children that are near the size at which brokers refuse more.
func (c *Client) NearlyFullLists(ctx context.Context) (nearlyFull []string, err error) {
	parents := slices.Concat([]string{znode.ConsumersPath, znode.TopicsPath, "/config/users", "/config/clients", "/config/ips", znode.TokensPath}, slices.Sorted(maps.Keys(znode.ACLFolders())))
	err = c.retry(ctx, func(s *session.Session) error {
		nearlyFull = nil
		for _, parent := range parents {
			names, err := s.ChildrenIfAny(ctx, parent)
			if err != nil && !errors.Is(err, session.ErrRefused) {
				return err
			}
			if bytes := session.ChildBytes(names...); bytes > session.MaxChildListBytes*8/10 {
				nearlyFull = append(nearlyFull, fmt.Sprintf("the %d children of %s take %d bytes to list, and brokers refuse new ones at klamm.zookeeper.max.list.bytes, %d by default",
					len(names), parent, bytes, session.MaxChildListBytes))
			}
		}
		return nil
	})
	return nearlyFull, err
}

// UncleanElections counts the leaders that this broker, as controller, has chosen
// although they may lack acknowledged writes.
func (m *Membership) UncleanElections() int64 { return m.controller.unclean.Load() }

// ControllerTerms counts the times that this broker has become the controller.
func (m *Membership) ControllerTerms() int64 { return m.controller.terms.Load() }
