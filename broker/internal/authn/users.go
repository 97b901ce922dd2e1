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

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/coordinator"
)

const (
	usersKind     = "users"
	defaultEntity = "<default>"
	// maxSaltBytes keeps a credential within a login's message and a znode.
	maxSaltBytes = 4096
)

// Users are the SCRAM credentials under /config/users.
type Users struct {
	zooKeeper *coordinator.Client
	logger    zerolog.Logger
	// decoyKey derives salts for unknown users, so that a challenge does not reveal whether a user exists.
	decoyKey []byte

	mu          sync.RWMutex
	credentials map[account]credential
}

type account struct {
	user string
	kind *scramKind
}

// NewUsers returns users who can be described and altered, and can log in after Follow.
func NewUsers(zooKeeper *coordinator.Client, logger zerolog.Logger) *Users {
	return &Users{zooKeeper: zooKeeper, logger: logger, decoyKey: []byte(rand.Text()), credentials: map[account]credential{}}
}

// Follow reads every credential, and keeps up with changes until ZooKeeper's client is closed.
func (u *Users) Follow(ctx context.Context) error {
	return u.zooKeeper.WatchConfigs(ctx, []string{usersKind}, func(_, name string, config map[string]string) { u.apply(name, config) })
}

func (u *Users) apply(name string, config map[string]string) {
	user, ok := userNamed(name)
	if !ok {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, kind := range scramKinds {
		delete(u.credentials, account{user, kind})
		if text, ok := config[kind.name]; ok {
			if c, err := kind.decode(text); err != nil {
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

func (u *Users) credential(user string, kind *scramKind) (c credential, known bool) {
	// A decoy's salt looks like those of Kafka's tools.
	decoy := credential{salt: fmt.Appendf(nil, "%x", kind.mac(u.decoyKey, user))[:26], iterations: minIterations}
	u.mu.RLock()
	defer u.mu.RUnlock()
	c, known = u.credentials[account{user, kind}]
	if !known {
		return decoy, false
	}
	return c, true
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
	for _, kind := range scramKinds {
		if c, malformed := kind.decode(config[kind.name]); malformed == nil {
			infos = append(infos, Info{kind.id, int32(c.iterations)})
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
	err = u.zooKeeper.UpdateConfig(ctx, usersKind, coordinator.EscapeEntity(user), func(current map[string]string) (map[string]string, error) {
		next := map[string]string{}
		maps.Copy(next, current)
		for i, change := range changes {
			switch _, exists := next[kinds[i].name]; {
			case !change.Delete:
				next[kinds[i].name] = kinds[i].credentialOf(change.Salt, change.SaltedPassword, int(change.Iterations)).encode()
			case !exists:
				return nil, errcode.New(kerr.ResourceNotFound, "the user has no %s credential to delete", kinds[i].name)
			default:
				delete(next, kinds[i].name)
			}
		}
		return next, nil
	})
	if err == nil {
		u.logger.Info().Str("user", user).Msg("altered credentials")
	}
	return err
}

func checkChanges(user string, changes []Change) (kinds []*scramKind, err error) {
	if !canName(user) {
		return nil, errcode.New(kerr.UnacceptableCredential, "a user cannot be named %q", user)
	}
	for _, change := range changes {
		i := slices.IndexFunc(scramKinds, func(k *scramKind) bool { return k.id == change.Mechanism })
		switch {
		case i < 0:
			return nil, errcode.New(kerr.UnsupportedSaslMechanism, "there is no SCRAM mechanism %d", change.Mechanism)
		case change.Delete:
		case change.Iterations < minIterations || change.Iterations > maxIterations:
			return nil, errcode.New(kerr.UnacceptableCredential, "iterations must be from %d to %d", minIterations, maxIterations)
		case len(change.SaltedPassword) == 0 || len(change.Salt) > maxSaltBytes:
			return nil, errcode.New(kerr.UnacceptableCredential, "the salted password is empty, or the salt is over %d bytes", maxSaltBytes)
		}
		if slices.Contains(kinds, scramKinds[i]) {
			err = errcode.New(kerr.DuplicateResource, "the request alters the user's %s credential twice", scramKinds[i].name)
		}
		kinds = append(kinds, scramKinds[i])
	}
	return kinds, err
}
