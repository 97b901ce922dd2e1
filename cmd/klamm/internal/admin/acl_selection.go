package admin

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// ClusterResource is the name of the one resource of type cluster.
	ClusterResource = "kafka-cluster"
	anyName         = "*"
	anyUser         = "User:*"
)

// ACLOperations are the names of the operations, for help and completion.
var ACLOperations = []string{
	"read", "write", "create", "delete", "alter", "describe", "cluster-action", "describe-configs", "alter-configs",
	"idempotent-write", "create-tokens", "describe-tokens", "all",
}

// ACLSelection is a set of ACLs as a command line gives it. To a filter, a part that is empty means any.
type ACLSelection struct {
	Principals []string
	Hosts      []string
	Operations []kmsg.ACLOperation
	Resources  map[kmsg.ACLResourceType][]string
	// Prefix says that the resources' names are prefixes.
	Prefix     bool
	Permission kmsg.ACLPermissionType
	// Producer and Consumer stand for the operations that such a client needs, as in kafka-acls.
	Producer, Consumer bool
}

var (
	principalType = regexp.MustCompile(`^[A-Z][A-Za-z]*:`)
	topicName     = regexp.MustCompile(`^[\w.-]+$`)
)

// Parse adds principals, hosts and operations as people type them.
func (s *ACLSelection) Parse(principals, hosts, operations []string) error {
	for _, principal := range principals {
		if strings.HasPrefix(principal, "user:") {
			return fmt.Errorf("%q would match nobody, since brokers write User: with a capital", principal)
		}
		if !principalType.MatchString(principal) {
			principal = "User:" + principal
		}
		if strings.HasSuffix(principal, ":") {
			return errors.New("a principal's name is empty")
		}
		s.Principals = append(s.Principals, principal)
	}
	for _, host := range hosts {
		if host != anyName {
			var err error
			if host, err = javaAddress(host); err != nil {
				return err
			}
		}
		s.Hosts = append(s.Hosts, host)
	}
	for _, name := range operations {
		operation, err := kmsg.ParseACLOperation(name)
		if err != nil || operation == kmsg.ACLOperationAny || operation == kmsg.ACLOperationUnknown {
			return fmt.Errorf("there is no operation %q, only %s", name, strings.Join(ACLOperations, ", "))
		}
		s.Operations = append(s.Operations, operation)
	}
	for kind, names := range s.Resources {
		if slices.Contains(names, "") {
			return fmt.Errorf("the name of a resource of type %v is empty", kind)
		}
	}
	return nil
}

// javaAddress writes an IP address as Java does, since brokers compare the text of an ACL's host with that.
func javaAddress(text string) (string, error) {
	address, err := netip.ParseAddr(text)
	if err != nil {
		return "", fmt.Errorf("%q is not an IP address; brokers match neither host names nor ranges", text)
	}
	if address = address.Unmap(); address.Is4() {
		return address.String(), nil
	}
	var groups []string
	bytes := address.As16()
	for pair := range slices.Chunk(bytes[:], 2) {
		groups = append(groups, fmt.Sprintf("%x", int(pair[0])<<8|int(pair[1])))
	}
	return strings.Join(groups, ":"), nil
}

// Empty reports whether the selection, as a filter, matches every ACL.
func (s ACLSelection) Empty() bool {
	return len(s.Principals)+len(s.Hosts)+len(s.Operations)+len(s.Resources) == 0 && !s.Prefix && s.Permission == 0
}

func (s ACLSelection) operationsOn(kind kmsg.ACLResourceType) []kmsg.ACLOperation {
	operations := slices.Clone(s.Operations)
	switch topic := kind == kmsg.ACLResourceTypeTopic; {
	case s.Producer && topic:
		operations = append(operations, kmsg.ACLOperationWrite, kmsg.ACLOperationDescribe, kmsg.ACLOperationCreate)
	case s.Producer && kind == kmsg.ACLResourceTypeTransactionalId:
		operations = append(operations, kmsg.ACLOperationWrite, kmsg.ACLOperationDescribe)
	}
	switch {
	case s.Consumer && kind == kmsg.ACLResourceTypeTopic:
		operations = append(operations, kmsg.ACLOperationRead, kmsg.ACLOperationDescribe)
	case s.Consumer && kind == kmsg.ACLResourceTypeGroup:
		operations = append(operations, kmsg.ACLOperationRead)
	}
	return operations
}

func (s ACLSelection) patternOn(kind kmsg.ACLResourceType) kmsg.ACLResourcePatternType {
	if s.Prefix && kind != kmsg.ACLResourceTypeCluster {
		return kmsg.ACLResourcePatternTypePrefixed
	}
	return kmsg.ACLResourcePatternTypeLiteral
}

// Expand returns an ACL for each combination of principal, host, resource and operation.
func (s ACLSelection) Expand() (acls ACLs, _ error) {
	if len(s.Resources) == 0 {
		return nil, errors.New("name a resource, such as --topic, --group or --cluster")
	}
	hosts := s.Hosts
	if len(hosts) == 0 {
		hosts = []string{anyName}
	}
	for kind, names := range s.Resources {
		operations := s.operationsOn(kind)
		if len(operations) == 0 {
			return nil, fmt.Errorf("give an --operation for the resource of type %v", kind)
		}
		for _, name := range names {
			// The brokers would take it for a plain character, and the ACL would match nothing.
			if strings.HasSuffix(name, anyName) && (name != anyName || s.Prefix) {
				return nil, fmt.Errorf("%q is no pattern: give '*' for every name, or the start of names with --prefix", name)
			}
			if kind == kmsg.ACLResourceTypeTopic && name != anyName && !topicName.MatchString(name) {
				return nil, fmt.Errorf("%q would match no topic, whose names have only letters, digits, dots, dashes and underscores", name)
			}
			for _, principal := range s.Principals {
				for _, operation := range operations {
					for _, host := range hosts {
						acls = append(acls, ACL{principal, s.Permission, operation, kind, name, s.patternOn(kind), host})
					}
				}
			}
		}
	}
	slices.SortFunc(acls, ACL.compare)
	return slices.Compact(acls), nil
}

// names reports whether the ACL is exactly one that the filter describes.
func (s ACLSelection) names(acl ACL) bool {
	resource := slices.Contains(s.Resources[acl.Type], acl.Name) && acl.Pattern == s.patternOn(acl.Type)
	if len(s.Resources) == 0 {
		resource = !s.Prefix || acl.Pattern == kmsg.ACLResourcePatternTypePrefixed
	}
	return resource && emptyOrHas(s.Principals, acl.Principal) && emptyOrHas(s.Hosts, acl.Host) && emptyOrHas(s.Operations, acl.Operation) &&
		(s.Permission == 0 || s.Permission == acl.Permission)
}

// affectedBy is like names, but also takes an ACL whose wildcard or prefix covers what the filter names.
func (s ACLSelection) affectedBy(acl ACL) bool {
	if acl.Principal == anyUser {
		s.Principals = nil
	}
	if acl.Host == anyName {
		s.Hosts = nil
	}
	if acl.Operation == kmsg.ACLOperationAll {
		s.Operations = nil
	}
	if !s.Prefix && slices.ContainsFunc(s.Resources[acl.Type], func(name string) bool {
		if acl.Pattern == kmsg.ACLResourcePatternTypePrefixed {
			return strings.HasPrefix(name, acl.Name)
		}
		return acl.Name == anyName
	}) {
		s.Resources = nil
	}
	return s.names(acl)
}

func emptyOrHas[T comparable](values []T, value T) bool {
	return len(values) == 0 || slices.Contains(values, value)
}
