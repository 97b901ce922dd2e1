package coordinator

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// Token is a delegation token without its HMAC.
type Token = znode.Token

// maxTokenBytes leaves a token's znode room for some 50 renewers with long names.
const maxTokenBytes = 8 << 10

// ErrNoToken means that a token's znode is gone.
var ErrNoToken = errors.New("there is no such delegation token")

// TokenChange is what ZooKeeper now holds under a token's id.
type TokenChange struct {
	// Token has only its ID if it is Gone or Malformed.
	Token
	Gone      bool
	Malformed error
	// Bytes is the size of its znode.
	Bytes int
}

var tokenFolders = []string{znode.TokensPath, znode.TokenChangesPath}

// WatchTokens is WatchACLs for delegation tokens.
func (c *Client) WatchTokens(ctx context.Context, apply func([]TokenChange)) (CatchUp, error) {
	if err := c.retry(ctx, func(s *session.Session) error { return s.EnsurePaths(ctx, tokenFolders...) }); err != nil {
		return nil, err
	}
	return c.watchTrees(ctx, map[string]int{znode.TokensPath: 1}, func(nodes map[string]session.Node) {
		changes := make([]TokenChange, 0, len(nodes))
		for at, node := range nodes {
			change := TokenChange{Token: Token{ID: path.Base(at)}, Gone: !node.Exists, Bytes: len(node.Data)}
			if node.Exists {
				change.Token, change.Malformed = decodeToken(change.ID, node)
			}
			changes = append(changes, change)
		}
		apply(changes)
	})
}

func decodeToken(id string, node session.Node) (Token, error) {
	t, err := znode.DecodeToken(node.Data)
	if err == nil && t.ID != id {
		err = errors.New("its tokenId is not its name")
	}
	if err != nil {
		return Token{ID: id}, fmt.Errorf("%s is malformed: %w", znode.TokenPath(id), err)
	}
	return t, nil
}

func (c *Client) encodeToken(t Token) []byte {
	return t.Encode(!c.Protocol().Has(interbroker.UserACLs))
}

// CreateToken stores a token under a new id, which it returns.
func (c *Client) CreateToken(ctx context.Context, t Token) (id string, err error) {
	if t.Requester != t.Owner && !c.Protocol().Has(interbroker.UserACLs) {
		return "", fmt.Errorf("a token for another user needs Kafka 3.3: %w", ErrNeedsNewerProtocol)
	}
	drawn, err := znode.NewID(rand.Reader)
	if err != nil {
		return "", err
	}
	t.ID = znode.FormatID(drawn)
	data := c.encodeToken(t)
	if len(data) > maxTokenBytes {
		return "", fmt.Errorf("a token's owner and renewers may take %d bytes, and %d are %w", maxTokenBytes, len(data), ErrTooLarge)
	}
	return t.ID, c.editToken(ctx, t.ID, func(s *session.Session, node session.Node) error {
		if node.Exists { // an earlier attempt lost only its reply
			return nil
		}
		release, err := s.Reserve(ctx, znode.TokensPath, t.ID)
		if err != nil {
			return err
		}
		defer release()
		return c.writeToken(ctx, s, t.ID, session.Create(znode.TokenPath(t.ID), data))
	})
}

// SetTokenExpiry stores the expiry that choose gives for the token as ZooKeeper has it. It calls choose again
// after a version conflict, and returns its error unchanged. A token that has been removed stays so.
func (c *Client) SetTokenExpiry(ctx context.Context, id string, choose func(Token) (int64, error)) error {
	return c.editToken(ctx, id, func(s *session.Session, node session.Node) error {
		if !node.Exists {
			return ErrNoToken
		}
		t, err := decodeToken(id, node)
		if err != nil {
			return err
		}
		expiry, err := choose(t)
		if err != nil || expiry == t.Expiry {
			return err
		}
		t.Expiry = expiry
		return c.writeToken(ctx, s, id, session.Set(znode.TokenPath(id), c.encodeToken(t), node.Stat.Version))
	})
}

// RevokeToken removes a token, if it exists. Clients must not be able to prevent that by filling the list of
// notices, so when that is full, this notice takes the place of the oldest.
func (c *Client) RevokeToken(ctx context.Context, id string) error {
	return c.editToken(ctx, id, func(s *session.Session, node session.Node) error {
		if !node.Exists {
			return nil
		}
		remove := session.Delete(znode.TokenPath(id), node.Stat.Version)
		full := c.writeToken(ctx, s, id, remove)
		if !errors.Is(full, ErrListFull) {
			return full
		}
		notices, err := s.Children(ctx, znode.TokenChangesPath)
		if err != nil || len(notices) == 0 {
			return errors.Join(err, full)
		}
		_, err = s.Multi(ctx, remove, session.Delete(znode.TokenChangesPath+"/"+notices[0], session.AnyVersion), tokenNotice(id))
		return err
	})
}

// RemoveExpiredTokens removes those of the tokens that, as ZooKeeper has them, ran out before now.
func (c *Client) RemoveExpiredTokens(ctx context.Context, ids []string, now time.Time) error {
	return session.Each(ctx, len(ids), func(ctx context.Context, i int) error {
		return c.editToken(ctx, ids[i], func(s *session.Session, node session.Node) error {
			if t, unreadable := decodeToken(ids[i], node); unreadable == nil && t.ValidUntil() < now.UnixMilli() {
				return c.writeToken(ctx, s, ids[i], session.Delete(znode.TokenPath(ids[i]), node.Stat.Version))
			}
			return nil
		})
	})
}

// PurgeTokenNotices deletes some of the notices that Java brokers have had their time to read by now.
func (c *Client) PurgeTokenNotices(ctx context.Context, now time.Time) {
	if s, err := c.keeper.Session(ctx); err == nil {
		c.purgeNotices(ctx, s, znode.TokenChangesPath, maxPurge, now.Add(-noticeLifetime))
	}
}

func (c *Client) editToken(ctx context.Context, id string, edit func(*session.Session, session.Node) error) error {
	return c.retry(ctx, func(s *session.Session) error {
		return readAndEdit(ctx, s, []string{znode.TokenPath(id)}, func(nodes []session.Node) error {
			if nodes[0].Stat.NumChildren > 0 { // deleting it would conflict for ever
				return fmt.Errorf("%s has children, which no token may", znode.TokenPath(id))
			}
			return edit(s, nodes[0])
		})
	})
}

// writeToken makes a write together with its notice for Java brokers.
func (c *Client) writeToken(ctx context.Context, s *session.Session, id string, write session.Op) error {
	release, err := c.reserveNotice(ctx, s, znode.TokenChangePrefix)
	if err != nil {
		return err
	}
	defer release()
	_, err = s.Multi(ctx, write, tokenNotice(id))
	if errors.Is(err, session.ErrNoNode) {
		if err := s.EnsurePaths(ctx, tokenFolders...); err != nil {
			return err
		}
	}
	return err
}

func tokenNotice(id string) session.Op {
	return session.CreateSequential(znode.TokenChangePrefix, []byte(id))
}
