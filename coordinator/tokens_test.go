package coordinator_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

var annsToken = coordinator.Token{Owner: "User:ann", Requester: "User:ann", Issued: 1, Expiry: 2, Max: 1 << 50}

func (c *cluster) createToken() string {
	c.t.Helper()
	id, err := c.admin.CreateToken(c.t.Context(), annsToken)
	c.must(err)
	return id
}

func (c *cluster) renewToken(id string, expiry int64) error {
	return c.admin.SetTokenExpiry(c.t.Context(), id, func(coordinator.Token) (int64, error) { return expiry, nil })
}

func (c *cluster) children(parent string) []string {
	names, err := c.session().Children(c.t.Context(), parent)
	c.must(err)
	return names
}

// fillUp leaves no room in a list. Its names sort before any notice.
func (c *cluster) fillUp(parent string) {
	var creates [][]session.Op
	const each = 1000
	for i := range session.MaxChildListBytes / each {
		creates = append(creates, []session.Op{session.Create(fmt.Sprintf("%s/%0*d", parent, each-4, i), nil)})
	}
	c.must(c.session().Batch(c.t.Context(), nil, creates))
}

func TestTokens(t *testing.T) {
	scenarios(t, map[string]func(*testing.T, *cluster){
		"each change has a notice, until it is old": func(t *testing.T, c *cluster) {
			id := c.createToken()
			c.must(c.renewToken(id, 3))
			c.must(c.admin.RevokeToken(t.Context(), id))
			expectError(t, c.renewToken(id, 4), coordinator.ErrNoToken)
			c.admin.PurgeTokenNotices(t.Context(), time.Now())
			notices := c.children(znode.TokenChangesPath)
			expect(t, "notices", len(notices), 3)
			expect(t, "the last notice", string(c.node(znode.TokenChangesPath+"/"+notices[2]).Data), id)
			c.admin.PurgeTokenNotices(t.Context(), time.Now().Add(16*time.Minute))
			expect(t, "old notices", len(c.children(znode.TokenChangesPath)), 0)
		},
		"the sweep spares a token that was renewed meanwhile": func(t *testing.T, c *cluster) {
			expired, renewed := c.createToken(), c.createToken()
			c.must(c.renewToken(renewed, 1<<49))
			c.must(c.admin.RemoveExpiredTokens(t.Context(), []string{expired, renewed, "gone"}, time.Now()))
			expect(t, "tokens", c.children(znode.TokensPath), []string{renewed})
		},
		"an old cluster gets version 1": func(t *testing.T, c *cluster) {
			c.must(c.admin.SettleProtocol(t.Context(), interbroker.Evidence{AtLeast: interbroker.Kafka32, AtMost: interbroker.Kafka32}))
			id := c.createToken()
			c.must(c.renewToken(id, 3))
			if data := string(c.node(znode.TokenPath(id)).Data); !strings.Contains(data, `"version":1`) {
				t.Errorf("it holds %s", data)
			}
			anothers := annsToken
			anothers.Requester = "User:oozie"
			_, err := c.admin.CreateToken(t.Context(), anothers)
			expectError(t, err, coordinator.ErrNeedsNewerProtocol)
		},
		"a token and the list of them are bounded": func(t *testing.T, c *cluster) {
			large := annsToken
			large.Renewers = slices.Repeat([]string{"User:renewer"}, 1000)
			_, err := c.admin.CreateToken(t.Context(), large)
			expectError(t, err, coordinator.ErrTooLarge)
			c.must(c.admin.RevokeToken(t.Context(), c.createToken()))
			c.fillUp(znode.TokensPath)
			_, err = c.admin.CreateToken(t.Context(), annsToken)
			expectError(t, err, coordinator.ErrListFull)
		},
		"a full list of notices does not stop a revocation": func(t *testing.T, c *cluster) {
			id := c.createToken()
			c.fillUp(znode.TokenChangesPath)
			before := len(c.children(znode.TokenChangesPath))
			expectError(t, c.renewToken(id, 3), coordinator.ErrListFull)
			c.must(c.admin.RevokeToken(t.Context(), id))
			notices := c.children(znode.TokenChangesPath)
			expect(t, "tokens", len(c.children(znode.TokensPath)), 0)
			expect(t, "notices", len(notices), before)
			expect(t, "notices of the token", strings.Count(strings.Join(notices, ""), "token_change_"), 2)
		},
	})
}
