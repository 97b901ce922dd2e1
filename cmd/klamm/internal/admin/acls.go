package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/show"
)

// aclsPerRequest keeps a request well within the size that brokers accept.
const aclsPerRequest = 200

// ACL is one entry of Kafka's authorizer (KIP-140).
type ACL struct {
	Principal  string                      `json:"principal"`
	Permission kmsg.ACLPermissionType      `json:"permission"`
	Operation  kmsg.ACLOperation           `json:"operation"`
	Type       kmsg.ACLResourceType        `json:"resource_type"`
	Name       string                      `json:"resource"`
	Pattern    kmsg.ACLResourcePatternType `json:"pattern"`
	Host       string                      `json:"host"`
}

func (a ACL) compare(b ACL) int {
	return cmp.Or(cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.Type, b.Type), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pattern, b.Pattern),
		cmp.Compare(a.Permission, b.Permission), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Host, b.Host))
}

// ACLs are sorted.
type ACLs []ACL

func (acls ACLs) has(acl ACL) bool {
	_, found := slices.BinarySearchFunc(acls, acl, ACL.compare)
	return found
}

// Print writes the table.
func (acls ACLs) Print(out io.Writer) {
	table := show.NewTable("PRINCIPAL", "PERMISSION", "OPERATION", "TYPE", "RESOURCE", "PATTERN", "HOST")
	for _, a := range acls {
		table.Row(a.Principal, a.Permission, a.Operation, a.Type, a.Name, a.Pattern, a.Host)
	}
	table.Write(out)
}

func readACLs(ctx context.Context, from kmsg.Requestor) (ACLs, error) {
	request := &kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
	response, err := request.RequestWith(ctx, from)
	if err != nil {
		return nil, err
	}
	acls := ACLs{}
	for _, r := range response.Resources {
		for _, a := range r.ACLs {
			acls = append(acls, ACL{a.Principal, a.PermissionType, a.Operation, r.ResourceType, r.ResourceName, r.ResourcePatternType, a.Host})
		}
	}
	slices.SortFunc(acls, ACL.compare)
	return acls, refusal(response.ErrorCode, response.ErrorMessage)
}

// ListACLs returns those that bear on what the selection names, also through a wildcard or a prefix.
func (a Admin) ListACLs(ctx context.Context, s ACLSelection) (ACLs, error) {
	acls, err := readACLs(ctx, a.Client)
	return slices.DeleteFunc(acls, func(acl ACL) bool { return !s.affectedBy(acl) }), err
}

// ACLChange is a Change that adds or deletes ACLs.
type ACLChange struct {
	steps
	Added   ACLs `json:"added"`
	Deleted ACLs `json:"deleted"`
}

// Print writes the ACLs that change.
func (c *ACLChange) Print(out io.Writer) {
	switch {
	case len(c.Added) > 0:
		fmt.Fprintf(out, "Add %s:\n", show.Count(len(c.Added), "ACL"))
		c.Added.Print(out)
	case len(c.Deleted) > 0:
		fmt.Fprintf(out, "Delete %s:\n", show.Count(len(c.Deleted), "ACL"))
		c.Deleted.Print(out)
	default:
		fmt.Fprintln(out, "Nothing to change.")
	}
}

// AddACLs plans to add those of the ACLs that are missing.
func (a Admin) AddACLs(ctx context.Context, wanted ACLs) (Change, error) {
	existing, err := readACLs(ctx, a.Client)
	if err != nil {
		return nil, err
	}
	c := &ACLChange{Added: slices.DeleteFunc(slices.Clone(wanted), existing.has), Deleted: ACLs{}}
	c.add("adding ACLs", func(ctx context.Context) error { return a.changeACLs(ctx, c.Added, a.createACLs, true) })
	return c, nil
}

// DeleteACLs plans to delete the ACLs that are exactly as the selection says. Any that are added after the
// plan stay.
func (a Admin) DeleteACLs(ctx context.Context, s ACLSelection) (Change, error) {
	existing, err := readACLs(ctx, a.Client)
	if err != nil {
		return nil, err
	}
	c := &ACLChange{Added: ACLs{}, Deleted: slices.DeleteFunc(existing, func(acl ACL) bool { return !s.names(acl) })}
	if len(c.Deleted) == 0 {
		return nil, errors.New("no ACL is exactly like that; 'klamm acl list' shows them, and those on a prefix need --prefix")
	}
	c.question = fmt.Sprintf("Delete %s?", show.Count(len(c.Deleted), "ACL"))
	c.add("deleting ACLs", func(ctx context.Context) error { return a.changeACLs(ctx, c.Deleted, a.deleteACLs, false) })
	return c, nil
}

func (a Admin) changeACLs(ctx context.Context, acls ACLs, send func(context.Context, ACLs) error, present bool) error {
	for some := range slices.Chunk(acls, aclsPerRequest) {
		if err := send(ctx, some); err != nil {
			return fmt.Errorf("%w\n'klamm acl list' shows which ACLs hold now", err)
		}
	}
	return a.awaitEachBroker(ctx, func(broker kmsg.Requestor) bool {
		seen, err := readACLs(ctx, broker)
		return err != nil || !slices.ContainsFunc(acls, func(acl ACL) bool { return seen.has(acl) != present })
	})
}

func (a Admin) createACLs(ctx context.Context, acls ACLs) error {
	request := kmsg.NewPtrCreateACLsRequest()
	for _, acl := range acls {
		request.Creations = append(request.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: acl.Type, ResourceName: acl.Name, ResourcePatternType: acl.Pattern,
			Principal: acl.Principal, Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
		})
	}
	response, err := request.RequestWith(ctx, a.Client)
	if err != nil {
		return err
	}
	for _, result := range response.Results {
		err = cmp.Or(err, refusal(result.ErrorCode, result.ErrorMessage))
	}
	return err
}

func (a Admin) deleteACLs(ctx context.Context, acls ACLs) error {
	request := kmsg.NewPtrDeleteACLsRequest()
	for _, acl := range acls {
		request.Filters = append(request.Filters, kmsg.DeleteACLsRequestFilter{
			ResourceType: acl.Type, ResourceName: &acl.Name, ResourcePatternType: acl.Pattern,
			Principal: &acl.Principal, Host: &acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
		})
	}
	response, err := request.RequestWith(ctx, a.Client)
	if err != nil {
		return err
	}
	for _, result := range response.Results {
		err = cmp.Or(err, refusal(result.ErrorCode, result.ErrorMessage))
		for _, matched := range result.MatchingACLs {
			err = cmp.Or(err, refusal(matched.ErrorCode, matched.ErrorMessage))
		}
	}
	return err
}
