// Package acl decides what a client may do, by the rules of Kafka's AclAuthorizer, and
// lists and changes the ACLs that it decides by.
//
// All ACLs are loaded before Open returns, and the last known ones hold while ZooKeeper
// is away. A znode that cannot be read denies everything on its resource. An Authorizer
// is safe for concurrent use, and allowing something takes no lock and allocates nothing.
package acl

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator"
)

// The operations that requests ask for.
const (
	Read            = kmsg.ACLOperationRead
	Write           = kmsg.ACLOperationWrite
	Create          = kmsg.ACLOperationCreate
	Delete          = kmsg.ACLOperationDelete
	Alter           = kmsg.ACLOperationAlter
	Describe        = kmsg.ACLOperationDescribe
	ClusterAction   = kmsg.ACLOperationClusterAction
	DescribeConfigs = kmsg.ACLOperationDescribeConfigs
	AlterConfigs    = kmsg.ACLOperationAlterConfigs
	IdempotentWrite = kmsg.ACLOperationIdempotentWrite
	CreateTokens    = kmsg.ACLOperationCreateTokens
	DescribeTokens  = kmsg.ACLOperationDescribeTokens
)

// Resource is what an operation is done to.
type Resource struct {
	Type kmsg.ACLResourceType
	Name string
}

// Cluster is the one resource of its type.
var Cluster = Resource{kmsg.ACLResourceTypeCluster, "kafka-cluster"}

// Topic names a topic.
func Topic(name string) Resource { return Resource{kmsg.ACLResourceTypeTopic, name} }

// Group names a consumer group.
func Group(name string) Resource { return Resource{kmsg.ACLResourceTypeGroup, name} }

// TransactionalID names a transactional id.
func TransactionalID(name string) Resource {
	return Resource{kmsg.ACLResourceTypeTransactionalId, name}
}

// DelegationToken names a token by its id.
func DelegationToken(id string) Resource { return Resource{kmsg.ACLResourceTypeDelegationToken, id} }

// User names the owner of tokens by a whole principal, such as "User:alice" (KIP-373).
func User(principal string) Resource { return Resource{kmsg.ACLResourceTypeUser, principal} }

// ZooKeeper holds the ACLs.
type ZooKeeper interface {
	WatchACLs(context.Context, func([]coordinator.ResourceACLs)) (coordinator.CatchUp, error)
	UpdateACLs(context.Context, []coordinator.ACLResource, func(int, []coordinator.ACL) []coordinator.ACL) []error
}

// Options configure an Authorizer.
type Options struct {
	ZooKeeper ZooKeeper
	// SuperUsers is super.users: principals separated by semicolons.
	SuperUsers string
	// AllowIfNoACL is allow.everyone.if.no.acl.found.
	AllowIfNoACL bool
	Logger       zerolog.Logger
}

// Authorizer holds the ACLs in force. A nil one allows everything.
type Authorizer struct {
	options    Options
	superUsers []string
	catchUp    coordinator.CatchUp
	index      atomic.Pointer[index]
	version    atomic.Uint64
	denials    denialLog
}

// Open reads every ACL and follows changes until ZooKeeper's client is closed.
func Open(ctx context.Context, options Options) (a *Authorizer, err error) {
	a = &Authorizer{options: options, denials: denialLog{logger: options.Logger}}
	for principal := range strings.SplitSeq(options.SuperUsers, ";") {
		principal = strings.TrimSpace(principal)
		if principal != "" {
			a.superUsers = append(a.superUsers, principal)
		}
	}
	a.index.Store(&index{})
	a.catchUp, err = options.ZooKeeper.WatchACLs(ctx, func(changes []coordinator.ResourceACLs) {
		for _, change := range changes {
			if change.Malformed != nil {
				options.Logger.Error().Err(change.Malformed).Msg("only super users may use this resource until its znode is mended or deleted")
			}
		}
		a.index.Store(a.index.Load().with(changes))
		a.version.Add(1)
	})
	return a, err
}

// Version rises after each change of the ACLs.
func (a *Authorizer) Version() uint64 {
	if a == nil {
		return 0
	}
	return a.version.Load()
}

// Caller is the sender of one request. The zero Caller may do everything.
type Caller struct {
	authorizer      *Authorizer
	principal, host string
	api             kmsg.Key
}

// Caller returns the sender of a request, who is a principal such as "User:alice" at an IP address.
func (a *Authorizer) Caller(principal, host string, api kmsg.Key) Caller {
	if a == nil || slices.Contains(a.superUsers, principal) {
		return Caller{}
	}
	return Caller{a, principal, host, api}
}

// Unrestricted reports whether there is no authorizer or the caller is a super user.
func (c Caller) Unrestricted() bool { return c.authorizer == nil }

// May reports whether the operation is allowed, and logs it if not.
func (c Caller) May(operation kmsg.ACLOperation, resource Resource) bool {
	if c.Could(operation, resource) {
		return true
	}
	c.authorizer.denials.log(denial{c.principal, c.host, c.api, operation, resource})
	return false
}

// Could is May without logging a denial. It is for filtering, where the caller did not ask for the resource.
func (c Caller) Could(operation kmsg.ACLOperation, resource Resource) bool {
	return c.Operations(resource)&(1<<operation) != 0
}

// Operations has bit n set if the operation numbered n is allowed.
func (c Caller) Operations(resource Resource) int32 {
	if c.Unrestricted() {
		return everything
	}
	v, found := c.authorizer.index.Load().verdict(resource, c.principal, c.host)
	if !found && c.authorizer.options.AllowIfNoACL {
		return everything
	}
	return v.implied() &^ v.denied
}

// CouldWriteSomeTopic reports whether there is any name that the caller could write to.
func (c Caller) CouldWriteSomeTopic() bool {
	if c.Unrestricted() {
		return true
	}
	const write = 1 << Write
	x := c.authorizer.index.Load()
	if v, _ := x.verdict(Topic(anyName), c.principal, c.host); v.denied&write != 0 {
		return false
	}
	if c.authorizer.options.AllowIfNoACL {
		return true
	}
	for resource, set := range x.sets {
		if resource.Type != kmsg.ACLResourceTypeTopic || set.verdict(c.principal, c.host).allowed&write == 0 {
			continue
		}
		v, _ := x.prefixVerdict(Topic(resource.Name), c.principal, c.host)
		if v.and(set.verdict(c.principal, c.host)).denied&write == 0 {
			return true
		}
	}
	return false
}
