package authn

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/broker/internal/token"
	"github.com/klamm/klamm/coordinator"
)

const (
	usersKind     = "users"
	defaultEntity = "<default>"
	// maxSaltBytes keeps a credential within a login's message and a znode.
	maxSaltBytes = 4096
)

// Users are the SCRAM credentials under /config/users, and those that delegation tokens give.
type Users struct {
	zooKeeper *coordinator.Client
	tokens    *token.Manager // may be nil
	logger    zerolog.Logger
	// decoyKey derives salts for unknown users, so that a challenge does not reveal whether a user exists.
	decoyKey []byte

	// following guards follows.
	following sync.Mutex
	follows   bool

	mu          sync.RWMutex
	credentials map[account]mechanism.Credential
}

type account struct {
	user string
	kind *mechanism.SCRAM
}

// NewUsers returns users who can be described and altered, and can log in after Follow.
func NewUsers(zooKeeper *coordinator.Client, tokens *token.Manager, logger zerolog.Logger) *Users {
	return &Users{zooKeeper: zooKeeper, tokens: tokens, logger: logger, decoyKey: []byte(rand.Text()), credentials: map[account]mechanism.Credential{}}
}

// Follow reads every credential, and keeps up with changes until ZooKeeper's client is closed. Once it has
// succeeded, another call does nothing.
func (u *Users) Follow(ctx context.Context) (err error) {
	u.following.Lock()
	defer u.following.Unlock()
	if !u.follows {
		err = u.zooKeeper.WatchConfigs(ctx, []string{usersKind}, func(_, name string, config map[string]string) { u.apply(name, config) })
		u.follows = err == nil
	}
	return err
}

func (u *Users) apply(name string, config map[string]string) {
	user, ok := userNamed(name)
	if !ok {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, kind := range mechanism.SCRAMs {
		delete(u.credentials, account{user, kind})
		if text, ok := config[kind.Name]; ok {
			if c, err := kind.Decode(text); err != nil {
				u.logger.Error().Err(err).Str("user", user).Msg("a user cannot log in with a malformed credential")
			} else {
				u.credentials[account{user, kind}] = c
			}
		}
	}
}

// userNamed returns the user whose znode has that name. The default entity is nobody.
func userNamed(name string) (string, bool) {
	user, err := coordinator.UnescapeEntity(name)
	return user, err == nil && name != defaultEntity
}

// Credential implements mechanism.Users.
func (u *Users) Credential(user string, kind *mechanism.SCRAM) (c mechanism.Credential, known bool) {
	decoy := kind.Decoy(u.decoyKey, user) // for known users too, so that both cases take as long
	u.mu.RLock()
	defer u.mu.RUnlock()
	c, known = u.credentials[account{user, kind}]
	if !known {
		return decoy, false
	}
	return c, true
}

// Token implements mechanism.Users.
func (u *Users) Token(id string, kind *mechanism.SCRAM) (mechanism.Credential, mechanism.Identity) {
	return u.tokens.Login(id, kind, kind.Decoy(u.decoyKey, id))
}

// Names lists every user who has a znode, with or without credentials.
func (u *Users) Names(ctx context.Context) (users []string, err error) {
	names, err := u.zooKeeper.ConfigNames(ctx, usersKind)
	for _, name := range names {
		if user, ok := userNamed(name); ok {
			users = append(users, user)
		}
	}
	return users, err
}

// Info is what may be told of a credential.
type Info struct {
	Mechanism  int8
	Iterations int32
}

// Describe reads a user's credentials from ZooKeeper.
func (u *Users) Describe(ctx context.Context, user string) (infos []Info, err error) {
	if !canName(user) {
		return nil, nil
	}
	config, err := u.zooKeeper.Config(ctx, usersKind, coordinator.EscapeEntity(user))
	for _, kind := range mechanism.SCRAMs {
		if c, malformed := kind.Decode(config[kind.Name]); malformed == nil {
			infos = append(infos, Info{kind.ID, int32(c.Iterations)})
		}
	}
	return infos, err
}

func canName(user string) bool { return user != "" && user != "." && user != ".." }

// Change sets or deletes one of a user's credentials.
type Change struct {
	Info
	Delete               bool
	Salt, SaltedPassword []byte
}

// Alter makes all of the changes to one user, or none.
func (u *Users) Alter(ctx context.Context, user string, changes []Change) error {
	kinds, err := checkChanges(user, changes)
	if err != nil {
		return err
	}
	edited := audit.Watch(func(current map[string]string) (map[string]string, error) {
		next := map[string]string{}
		maps.Copy(next, current)
		for i, change := range changes {
			switch _, exists := next[kinds[i].Name]; {
			case !change.Delete:
				next[kinds[i].Name] = kinds[i].NewCredential(change.Salt, change.SaltedPassword, int(change.Iterations)).Encode()
			case !exists:
				return nil, errcode.New(kerr.ResourceNotFound, "the user has no %s credential to delete", kinds[i].Name)
			default:
				delete(next, kinds[i].Name)
			}
		}
		return next, nil
	})
	err = u.zooKeeper.UpdateConfig(ctx, usersKind, coordinator.EscapeEntity(user), edited.Edit)
	edited.Record(ctx, "credential.alter", user, withoutSecret, err)
	return err
}

func withoutSecret(name, credential string) string {
	for _, kind := range mechanism.SCRAMs {
		if c, err := kind.Decode(credential); err == nil && kind.Name == name {
			return fmt.Sprint("iterations=", c.Iterations)
		}
	}
	return "malformed"
}

func checkChanges(user string, changes []Change) (kinds []*mechanism.SCRAM, err error) {
	if !canName(user) {
		return nil, errcode.New(kerr.UnacceptableCredential, "a user cannot be named %q", user)
	}
	for _, change := range changes {
		i := slices.IndexFunc(mechanism.SCRAMs, func(k *mechanism.SCRAM) bool { return k.ID == change.Mechanism })
		switch {
		case i < 0:
			return nil, errcode.New(kerr.UnsupportedSaslMechanism, "there is no SCRAM mechanism %d", change.Mechanism)
		case change.Delete:
		case change.Iterations < mechanism.MinIterations || change.Iterations > mechanism.MaxIterations:
			return nil, errcode.New(kerr.UnacceptableCredential, "iterations must be from %d to %d", mechanism.MinIterations, mechanism.MaxIterations)
		case len(change.SaltedPassword) == 0 || len(change.Salt) > maxSaltBytes:
			return nil, errcode.New(kerr.UnacceptableCredential, "the salted password is empty, or the salt is over %d bytes", maxSaltBytes)
		}
		if slices.Contains(kinds, mechanism.SCRAMs[i]) {
			err = errcode.New(kerr.DuplicateResource, "the request alters the user's %s credential twice", mechanism.SCRAMs[i].Name)
		}
		kinds = append(kinds, mechanism.SCRAMs[i])
	}
	return kinds, err
}
