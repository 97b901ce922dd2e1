package quota

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/coordinator"
)

// The types of entity in requests, and the znode that stands for any name.
const (
	userType, clientType, ipType = "user", "client-id", "ip"
	defaultNode                  = "<default>"
)

// form says how an entity speaks of a user, a client or an address.
type form int8

const (
	absent form = iota
	named
	byDefault
)

type part struct {
	form form
	name string
}

func (f form) naming(name string) part {
	if f != named {
		name = ""
	}
	return part{f, name}
}

// entity is whom a quota is for: a user, a client, a user's client, or an address.
type entity struct{ user, client, ip part }

// Part is one part of an entity as requests have it. A nil Name is the default.
type Part struct {
	Type string
	Name *string
}

func (e *entity) part(kind string) *part {
	switch kind {
	case userType:
		return &e.user
	case clientType:
		return &e.client
	case ipType:
		return &e.ip
	}
	return nil
}

func newEntity(parts []Part) (e entity, err error) {
	for _, given := range parts {
		switch p := e.part(given.Type); {
		case p == nil:
			return e, errcode.New(kerr.InvalidRequest, "there is no entity type %q", given.Type)
		case given.Name == nil:
			*p = part{form: byDefault}
		case *given.Name == "":
			return e, errcode.New(kerr.InvalidRequest, "the name of the %s is empty", given.Type)
		default:
			*p = part{named, *given.Name}
		}
	}
	if e == (entity{}) || e.ip.form != absent && e != (entity{ip: e.ip}) {
		return e, errcode.New(kerr.InvalidRequest, "a quota is for a user, a client-id, both, or an ip")
	}
	return e, nil
}

func (e entity) parts() (parts []Part) {
	for _, kind := range []string{userType, clientType, ipType} {
		switch p := e.part(kind); p.form {
		case named:
			parts = append(parts, Part{kind, &p.name})
		case byDefault:
			parts = append(parts, Part{Type: kind})
		}
	}
	return parts
}

// znode returns the kind and name of the entity's config.
func (e entity) znode() (kind, name string) {
	switch {
	case e.ip.form != absent:
		return "ips", e.ip.node()
	case e.user.form == absent:
		return "clients", e.client.node()
	case e.client.form == absent:
		return "users", e.user.node()
	}
	return "users", e.user.node() + "/clients/" + e.client.node()
}

func (p part) node() string {
	if p.form == byDefault {
		return defaultNode
	}
	return coordinator.EscapeEntity(p.name)
}

// entityAt is the reverse of znode.
func entityAt(kind, name string) entity {
	switch user, client, nested := strings.Cut(name, "/clients/"); {
	case kind == "ips":
		return entity{ip: partAt(name)}
	case kind == "clients":
		return entity{client: partAt(name)}
	case nested:
		return entity{user: partAt(user), client: partAt(client)}
	}
	return entity{user: partAt(name)}
}

func partAt(node string) part {
	if node == defaultNode {
		return part{form: byDefault}
	}
	if name, err := coordinator.UnescapeEntity(node); err == nil {
		return part{named, name}
	}
	return part{named, node}
}
