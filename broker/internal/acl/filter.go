package acl

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/coordinator"
)

// Filter selects ACLs. A nil text matches any.
type Filter kmsg.DeleteACLsRequestFilter

func (f Filter) check() error {
	if f.ResourceType < kmsg.ACLResourceTypeAny || f.ResourceType > kmsg.ACLResourceTypeUser ||
		f.ResourcePatternType < kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType > kmsg.ACLResourcePatternTypePrefixed ||
		f.Operation < kmsg.ACLOperationAny || f.Operation > kmsg.ACLOperationDescribeTokens ||
		f.PermissionType < kmsg.ACLPermissionTypeAny || f.PermissionType > kmsg.ACLPermissionTypeAllow {
		return errcode.New(kerr.InvalidRequest, "the filter has an unknown resource type, pattern type, operation or permission")
	}
	return nil
}

// Pattern is the protocol's word for whether a resource is a prefix.
func Pattern(r coordinator.ACLResource) kmsg.ACLResourcePatternType {
	if r.Prefixed {
		return kmsg.ACLResourcePatternTypePrefixed
	}
	return kmsg.ACLResourcePatternTypeLiteral
}

func (f Filter) selectsResource(r coordinator.ACLResource) bool {
	switch {
	case f.ResourceType != kmsg.ACLResourceTypeAny && f.ResourceType != r.Type:
		return false
	case f.ResourcePatternType != kmsg.ACLResourcePatternTypeMatch:
		return (f.ResourcePatternType == kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType == Pattern(r)) && isNilOr(f.ResourceName, r.Name)
	case r.Prefixed:
		return f.ResourceName == nil || strings.HasPrefix(*f.ResourceName, r.Name)
	}
	return r.Name == anyName || isNilOr(f.ResourceName, r.Name)
}

func (f Filter) selects(a coordinator.ACL) bool {
	return isNilOr(f.Principal, a.Principal) && isNilOr(f.Host, a.Host) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == a.Operation) &&
		(f.PermissionType == kmsg.ACLPermissionTypeAny || f.PermissionType == a.Permission)
}

func isNilOr(wanted *string, text string) bool { return wanted == nil || *wanted == text }
