package acl

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/coordinator"
)

// Binding is an ACL with its resource.
type Binding struct {
	Resource coordinator.ACLResource
	coordinator.ACL
}

// List returns the ACLs in force that the filter selects, in the order of their resources.
func (a *Authorizer) List(filter Filter) (found []coordinator.ResourceACLs, err error) {
	if err := filter.check(); err != nil {
		return nil, err
	}
	for resource, set := range a.index.Load().sets {
		if !filter.selectsResource(resource) {
			continue
		}
		if acls := slices.DeleteFunc(slices.Clone(set.acls), func(acl coordinator.ACL) bool { return !filter.selects(acl) }); len(acls) > 0 {
			found = append(found, coordinator.ResourceACLs{Resource: resource, ACLs: acls})
		}
	}
	slices.SortFunc(found, func(a, b coordinator.ResourceACLs) int {
		return cmp.Or(cmp.Compare(a.Resource.Type, b.Resource.Type), cmp.Compare(a.Resource.Name, b.Resource.Name), cmp.Compare(Pattern(a.Resource), Pattern(b.Resource)))
	})
	return found, nil
}

// Add stores ACLs and returns an error for each. Those without one hold on this broker when it returns.
func (a *Authorizer) Add(ctx context.Context, creations []kmsg.CreateACLsRequestCreation) []error {
	errs, bindings := make([]error, len(creations)), make([]Binding, len(creations))
	var resources []coordinator.ACLResource
	wanted := map[coordinator.ACLResource][]int{}
	for i, creation := range creations {
		bindings[i], errs[i] = newBinding(creation)
		if errs[i] != nil {
			continue
		}
		r := bindings[i].Resource
		wanted[r] = append(wanted[r], i)
		if len(wanted[r]) == 1 {
			resources = append(resources, r)
		}
	}
	outcomes := a.update(ctx, resources, func(n int, acls []coordinator.ACL) []coordinator.ACL {
		for _, i := range wanted[resources[n]] {
			if !slices.Contains(acls, bindings[i].ACL) {
				acls = append(acls, bindings[i].ACL)
			}
		}
		return acls
	})
	for n, err := range outcomes {
		for _, i := range wanted[resources[n]] {
			errs[i] = err
			audit.Record(ctx, audit.Change{Action: "acl.create", Resource: bindings[i].Resource.Name, New: bindings[i].forLog()}, err)
		}
	}
	return errs
}

func newBinding(c kmsg.CreateACLsRequestCreation) (b Binding, err error) {
	b.Resource = coordinator.ACLResource{Type: c.ResourceType, Name: c.ResourceName, Prefixed: c.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed}
	b.ACL = coordinator.ACL{Principal: c.Principal, Host: c.Host, Operation: c.Operation, Permission: c.PermissionType}
	switch {
	case c.ResourceType <= kmsg.ACLResourceTypeAny || c.ResourceType > kmsg.ACLResourceTypeUser || c.ResourcePatternType != Pattern(b.Resource):
		err = errcode.New(kerr.InvalidRequest, "an ACL needs one resource type, and the pattern type LITERAL or PREFIXED")
	case c.Operation <= kmsg.ACLOperationAny || c.Operation > kmsg.ACLOperationDescribeTokens:
		err = errcode.New(kerr.InvalidRequest, "an ACL needs one operation, or ALL")
	case c.PermissionType != kmsg.ACLPermissionTypeAllow && c.PermissionType != kmsg.ACLPermissionTypeDeny:
		err = errcode.New(kerr.InvalidRequest, "an ACL needs the permission ALLOW or DENY")
	case c.ResourceName == "":
		err = errcode.New(kerr.InvalidRequest, "an ACL needs the name of a resource")
	case c.ResourceType == Cluster.Type && c.ResourceName != Cluster.Name:
		err = errcode.New(kerr.InvalidRequest, "the cluster's name in an ACL is always %s", Cluster.Name)
	case !strings.Contains(c.Principal, ":"):
		err = errcode.New(kerr.InvalidRequest, "the principal %q lacks its type, as in User:alice", c.Principal)
	case !utf8.ValidString(c.Principal) || !utf8.ValidString(c.Host):
		err = errcode.New(kerr.InvalidRequest, "the principal and the host must be UTF-8")
	}
	return b, err
}

// Removal is the outcome of one filter.
type Removal struct {
	Matched []Matched
	Err     error
}

// Matched is an ACL that has been removed, unless Err is set.
type Matched struct {
	Binding
	Err error
}

// Remove deletes what the filters select. An ACL is reported under the first that selects it.
func (a *Authorizer) Remove(ctx context.Context, filters []Filter) []Removal {
	removals := make([]Removal, len(filters))
	// An ACL that another broker has just acknowledged must not be missed.
	unavailable := a.catchUp(ctx)
	var resources []coordinator.ACLResource
	selecting := map[coordinator.ACLResource][]int{}
	for i, filter := range filters {
		found, err := a.List(filter)
		removals[i].Err = cmp.Or(err, unavailable)
		if removals[i].Err != nil {
			continue
		}
		for _, f := range found {
			selecting[f.Resource] = append(selecting[f.Resource], i)
			if len(selecting[f.Resource]) == 1 {
				resources = append(resources, f.Resource)
			}
		}
	}
	firstFilter := func(r coordinator.ACLResource, acl coordinator.ACL) int {
		return slices.IndexFunc(selecting[r], func(i int) bool { return filters[i].selects(acl) })
	}
	// These add up over attempts, since one whose reply was lost may have done the work.
	removed := make([][]coordinator.ACL, len(resources))
	outcomes := a.update(ctx, resources, func(n int, acls []coordinator.ACL) []coordinator.ACL {
		earlier := removed[n]
		return slices.DeleteFunc(acls, func(acl coordinator.ACL) bool {
			selected := firstFilter(resources[n], acl) >= 0
			if selected && !slices.Contains(earlier, acl) {
				removed[n] = append(removed[n], acl)
			}
			return selected
		})
	})
	for n, r := range resources {
		if outcomes[n] != nil && removed[n] == nil {
			for _, i := range selecting[r] {
				removals[i].Err = outcomes[n]
			}
		}
		for _, acl := range removed[n] {
			removal := &removals[selecting[r][firstFilter(r, acl)]]
			removal.Matched = append(removal.Matched, Matched{Binding{r, acl}, outcomes[n]})
			audit.Record(ctx, audit.Change{Action: "acl.delete", Resource: r.Name, Old: Binding{r, acl}.forLog()}, outcomes[n])
		}
	}
	return removals
}

// update writes, and then waits until this broker goes by what it wrote.
func (a *Authorizer) update(ctx context.Context, resources []coordinator.ACLResource, edit func(int, []coordinator.ACL) []coordinator.ACL) []error {
	errs := a.options.ZooKeeper.UpdateACLs(ctx, resources, edit)
	if slices.Contains(errs, nil) {
		late := a.catchUp(ctx)
		for i := range errs {
			errs[i] = cmp.Or(errs[i], late)
		}
	}
	return errs
}

func (b Binding) forLog() map[string]string {
	return map[string]string{
		"principal": b.Principal, "host": b.Host, "permission": b.Permission.String(), "operation": b.Operation.String(),
		"resource_type": b.Resource.Type.String(), "pattern": Pattern(b.Resource).String(),
	}
}
