package kerberos

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/keytab"

	"github.com/klamm/klamm/broker/internal/files"
	"github.com/klamm/klamm/coordinator/trouble"
)

// versionedKey is an entry of a keytab.
type versionedKey struct {
	key
	version uint32
}

// keyring holds one principal's keys: the highest version first, and within a version the latest entry.
type keyring struct{ keys []versionedKey }

func parseKeytab(data []byte, owner name) (*keyring, error) {
	var table keytab.Keytab
	if decode(table.Unmarshal, data) != nil {
		return nil, errors.New("it is not a keytab, or is cut short")
	}
	ring := new(keyring)
	var others, unusable []string
	for _, entry := range slices.Backward(table.Entries) {
		switch holder := newName(0, entry.Principal.Realm, entry.Principal.Components...); {
		case !holder.equal(owner):
			// In a damaged file a name may run on into a key.
			if plainName.MatchString(holder.text()) {
				others = append(others, holder.String())
			}
		case !isUsable(entry.Key):
			unusable = append(unusable, enctypeName(entry.Key.KeyType))
		default:
			ring.keys = append(ring.keys, versionedKey{entry.Key, entry.KVNO})
		}
	}
	slices.SortStableFunc(ring.keys, func(a, b versionedKey) int { return cmp.Compare(b.version, a.version) })
	switch {
	case len(ring.keys) > 0:
		return ring, nil
	case len(unusable) > 0:
		return nil, fmt.Errorf("its keys for %s are all of types that klamm does not have (%s): give the principal AES keys", owner, some(unusable))
	case len(others) > 0:
		return nil, fmt.Errorf("it has no key for %s, only for %s", owner, some(others))
	}
	return nil, fmt.Errorf("it has no key for %s", owner)
}

var plainName = regexp.MustCompile(`^[\pL\d_$./@-]+$`)

// some lists the first few different items.
func some(items []string) string {
	items = slices.Compact(slices.Sorted(slices.Values(items)))
	return strings.Join(items[:min(len(items), 5)], ", ")
}

// ofType returns the keys of one encryption type, in the keyring's order.
func (r *keyring) ofType(id int32) []versionedKey {
	return slices.DeleteFunc(slices.Clone(r.keys), func(k versionedKey) bool { return k.KeyType != id })
}

// candidates returns the few keys worth trying on what claims that version. The newest is always among
// them, since keytabs made for Active Directory often have the right key under the wrong version.
func (r *keyring) candidates(id int32, version uint32) (keys []versionedKey) {
	const most = 4
	for i, k := range r.ofType(id) {
		if len(keys) < most && (i == 0 || k.version == version) {
			keys = append(keys, k)
		}
	}
	return keys
}

// keytabFile is a principal's keytab, which is read again when it changes.
type keytabFile struct {
	path   string
	owner  name
	loaded files.Reloader[*keyring]
}

// newKeytabFile looks for the file where Java does.
func newKeytabFile(o Options, c *config) (*keytabFile, error) {
	owner, err := parseName(o.Principal, c.defaultRealm)
	home, _ := os.UserHomeDir() // without one the path is relative
	path := cmp.Or(o.Keytab, c.profile.first("libdefaults", "default_keytab_name"), filepath.Join(home, "krb5.keytab"))
	return &keytabFile{path: keytabPrefix.ReplaceAllString(path, ""), owner: owner}, err
}

var keytabPrefix = regexp.MustCompile(`^(?i:(WR)?FILE:)`)

func (f *keytabFile) String() string { return trouble.Keytab + f.path }

// load returns the last keys that could be read, or nil. It returns an error beside them only if it has
// just tried. The keys are the same pointer until the file changes.
func (f *keytabFile) load(report trouble.Reporter) (*keyring, error) {
	return f.loaded.Get(nil, []string{f.path}, func() (ring *keyring, err error) {
		data, err := files.Read(f.path)
		if err == nil {
			ring, err = parseKeytab(data, f.owner)
		}
		if err != nil {
			report.Report(trouble.Refused, f.String(), err)
			return nil, fmt.Errorf("%s: %w", f, err)
		}
		report.Clear(f.String())
		return ring, nil
	})
}
