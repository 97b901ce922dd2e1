package znode

import (
	"slices"
	"strings"
	"testing"
)

const oneACL = `{"version":1,"acls":[{"principal":"User:a","permissionType":"Deny","operation":"DescribeConfigs","host":"*"}]}`

func TestNoPartOfAnACLZnodeIsSkipped(t *testing.T) {
	if acls, err := DecodeACLs([]byte(oneACL)); err != nil || len(acls) != 1 {
		t.Fatalf("got %v, %v", acls, err)
	}
	for good, bad := range map[string]string{
		`"version":1`: `"version":2`, `"acls"`: `"acl"`, "User:a": "a", "Deny": "Any", "DescribeConfigs": "Raed", `,"host":"*"`: "", "]}": "]",
	} {
		if acls, err := DecodeACLs([]byte(strings.Replace(oneACL, good, bad, 1))); err == nil {
			t.Errorf("with %q for %q it reads as %v", bad, good, acls)
		}
	}
}

func FuzzDecodeACLs(f *testing.F) {
	f.Add([]byte(oneACL))
	f.Fuzz(func(t *testing.T, data []byte) {
		acls, err := DecodeACLs(data)
		if err != nil {
			return
		}
		if again, err := DecodeACLs(EncodeACLs(acls)); err != nil || !slices.Equal(acls, again) {
			t.Errorf("%v is written so that it reads as %v: %v", acls, again, err)
		}
	})
}
