package kerberos

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/cryptobyte"

	"github.com/klamm/klamm/broker/internal/files"
)

var cacheType = regexp.MustCompile(`^[A-Z]+:`)

// ticketCachePath looks where Java does, and also heeds a default_ccache_name that is a file.
func ticketCachePath(o Options, c *config) (string, error) {
	uid := strconv.Itoa(os.Getuid())
	path, fallback := o.TicketCache, "/tmp/krb5cc_"+uid
	if path == "" {
		path = strings.NewReplacer("%{uid}", uid, "%{euid}", uid, "%{USERID}", uid, "%{TEMP}", "/tmp").Replace(c.profile.first("libdefaults", "default_ccache_name"))
	}
	switch kind := cacheType.FindString(path); {
	case path == "":
		return fallback, nil
	case kind == "" || kind == "FILE:":
		return path[len(kind):], nil
	case o.TicketCache == "":
		return fallback, nil
	default:
		return "", fmt.Errorf("the ticket cache is of type %s, and klamm reads only files, as Java does: set KRB5CCNAME=FILE:%s and run kinit again", kind[:len(kind)-1], fallback)
	}
}

// readTicketCache returns the ticket-granting ticket that kinit has stored. It may have expired.
func readTicketCache(o Options, c *config) (t *ticket, err error) {
	path, err := ticketCachePath(o, c)
	if err != nil {
		return nil, err
	}
	data, err := files.Read(path)
	if err == nil {
		t, err = parseTicketCache(data)
	}
	if err == nil && o.Principal != "" {
		var wanted name
		if wanted, err = parseName(o.Principal, c.defaultRealm); err == nil && !wanted.equal(t.client) {
			err = fmt.Errorf("it is that of %s, not of %s", t.client, wanted)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the ticket cache %s: %w; run kinit -c FILE:%[1]s", path, err)
	}
	return t, nil
}

// cacheReader reads the file format of MIT Kerberos. After a field that is cut short, all are zero.
type cacheReader struct {
	rest  cryptobyte.String
	short bool
}

func (r *cacheReader) take(n int) (field []byte) {
	if r.short = r.short || !r.rest.ReadBytes(&field, n); r.short {
		return nil
	}
	return field
}

func (r *cacheReader) number(bytes int) (n int) {
	for _, b := range r.take(bytes) {
		n = n<<8 | int(b)
	}
	return n
}

func (r *cacheReader) counted() []byte { return r.take(r.number(4)) }
func (r *cacheReader) time() time.Time { return time.Unix(int64(r.number(4)), 0) }

func (r *cacheReader) name() name {
	kind, count := r.number(4), r.number(4)
	n := newName(int32(kind), string(r.counted()))
	for ; count > 0 && !r.short; count-- {
		n.NameString = append(n.NameString, string(r.counted()))
	}
	return n
}

// skipList skips addresses or authorization data.
func (r *cacheReader) skipList() {
	for count := r.number(4); count > 0 && !r.short; count-- {
		r.take(2)
		r.counted()
	}
}

// parseTicketCache returns the longest-lived ticket of the cache's owner for their own realm. A last entry
// that is cut short does no harm, since another program may be appending it.
func parseTicketCache(data []byte) (best *ticket, err error) {
	const version3, version4 = 0x503, 0x504
	r := &cacheReader{rest: data}
	version := r.number(2)
	if version == version4 {
		r.take(r.number(2)) // the header
	} else if version != version3 {
		return nil, errors.New("it is not a ticket cache of version 3 or 4")
	}
	for owner := r.name(); !r.short; {
		t := &ticket{client: r.name(), server: r.name()}
		if t.key.KeyType = int32(r.number(2)); version == version3 {
			r.take(2) // the type again
		}
		t.key.KeyValue = r.counted()
		r.take(8) // the times of login and start
		t.end, t.renewTill = r.time(), r.time()
		r.take(5) // flags
		r.skipList()
		r.skipList()
		encoded := r.counted()
		r.counted() // a second ticket
		wanted := !r.short && owner.realm != "" && t.client.equal(owner) && t.server.equal(ticketGranter(owner.realm, owner.realm))
		if wanted && (best == nil || t.end.After(best.end)) && decode(t.sealed.Unmarshal, encoded) == nil {
			best = t
		}
	}
	switch {
	case best == nil:
		return nil, errors.New("it has no ticket-granting ticket")
	case !isUsable(best.key):
		return nil, fmt.Errorf("its session key is not one that klamm can use (%s)", enctypeName(best.key.KeyType))
	}
	return best, nil
}
