package znode

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The two trees of ACLs, and the notices of changes to each.
const (
	literalACLsPath        = "/kafka-acl"
	prefixedACLsPath       = "/kafka-acl-extended/prefixed"
	LiteralACLChangesPath  = "/kafka-acl-changes"
	PrefixedACLChangesPath = "/kafka-acl-extended-changes"
)

// ACLResource is the resource of one znode's ACLs: a literal name, or a prefix (KIP-290).
type ACLResource struct {
	Type     kmsg.ACLResourceType
	Name     string
	Prefixed bool
}

// ACL allows or denies one operation to a principal, such as "User:alice", at a host.
type ACL struct {
	Principal, Host string
	Operation       kmsg.ACLOperation
	Permission      kmsg.ACLPermissionType
}

// ACLFolders returns the parents of all ACL znodes, each with its resource short of the name.
func ACLFolders() map[string]ACLResource {
	folders := map[string]ACLResource{}
	for kind := kmsg.ACLResourceTypeTopic; kind <= kmsg.ACLResourceTypeUser; kind++ {
		for _, r := range []ACLResource{{Type: kind}, {Type: kind, Prefixed: true}} {
			folders[r.Folder()] = r
		}
	}
	return folders
}

// Folder is the parent of the resource's znode.
func (r ACLResource) Folder() string {
	if r.Prefixed {
		return prefixedACLsPath + "/" + pascalCase(r.Type)
	}
	return literalACLsPath + "/" + pascalCase(r.Type)
}

// Path holds the resource's ACLs. Kafka does not escape the name.
func (r ACLResource) Path() string { return r.Folder() + "/" + r.Name }

// Notice returns the sequential znode of the change notification that makes Java brokers reload the
// resource's ACLs.
func (r ACLResource) Notice() (prefix string, data []byte) {
	if r.Prefixed {
		return PrefixedACLChangesPath + "/acl_changes_",
			encode(object{"version": 1, "resourceType": r.Type.String(), "name": r.Name, "patternType": "PREFIXED"})
	}
	return LiteralACLChangesPath + "/acl_changes_", []byte(r.Type.String() + ":" + r.Name)
}

// pascalCase turns TRANSACTIONAL_ID into TransactionalId.
func pascalCase(constant fmt.Stringer) string {
	var out strings.Builder
	for word := range strings.SplitSeq(constant.String(), "_") {
		out.WriteString(word[:1] + strings.ToLower(word[1:]))
	}
	return out.String()
}

type aclJSON struct {
	Principal      string  `json:"principal"`
	PermissionType string  `json:"permissionType"`
	Operation      string  `json:"operation"`
	Host           *string `json:"host"`
}

// EncodeACLs writes the ACLs of one resource.
func EncodeACLs(acls []ACL) []byte {
	entries := make([]aclJSON, len(acls))
	for i, a := range acls {
		entries[i] = aclJSON{a.Principal, pascalCase(a.Permission), pascalCase(a.Operation), &a.Host}
	}
	return encode(object{"version": 1, "acls": entries})
}

// DecodeACLs reads the ACLs of one resource. It skips nothing, since what it cannot read may be a denial.
func DecodeACLs(data []byte) ([]ACL, error) {
	if len(data) == 0 {
		return nil, nil
	}
	var j struct {
		Version int
		ACLs    []aclJSON
	}
	if err := json.Unmarshal(data, &j); err != nil {
		return nil, err
	}
	if j.Version != 1 || j.ACLs == nil {
		return nil, errors.New(`it must have "version":1 and a list "acls"`)
	}
	acls := make([]ACL, len(j.ACLs))
	for i, entry := range j.ACLs {
		operation, _ := kmsg.ParseACLOperation(entry.Operation)
		permission, _ := kmsg.ParseACLPermissionType(entry.PermissionType)
		switch {
		case operation <= kmsg.ACLOperationAny:
			return nil, fmt.Errorf("%q is not an operation", entry.Operation)
		case permission <= kmsg.ACLPermissionTypeAny:
			return nil, fmt.Errorf("%q is neither Allow nor Deny", entry.PermissionType)
		case !strings.Contains(entry.Principal, ":") || entry.Host == nil:
			return nil, fmt.Errorf("entry %d needs a host, and a principal such as User:alice", i)
		}
		acls[i] = ACL{entry.Principal, *entry.Host, operation, permission}
	}
	return acls, nil
}
