package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/coordinator/internal/proxytest"
	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

func TestApply(t *testing.T) {
	server := zktest.Start(t).Addr()
	for name, scenario := range map[string]func(t *testing.T, server, chroot string){
		"it does what Multi does":         applyAgreesWithMulti,
		"replies keep to their calls":     applyAmongOtherCalls,
		"a lost reply is not a success":   applyLosesItsReply,
		"a late multi keeps its body":     applyOutlivesItsCaller,
		"an unopened envelope is refused": envelopeReachesTheServer,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, server, "/"+t.Name())
		})
	}
}

func applyAgreesWithMulti(t *testing.T, server, chroot string) {
	_, bulk := open(t, server+chroot+"/bulk", patience)
	_, plain := open(t, server+chroot+"/slow", patience)
	paths := []string{"/", "/a", "/größe"}
	state := func(s *Session) (all []string) {
		nodes, err := s.GetAll(t.Context(), paths)
		must(t, err)
		for _, n := range nodes {
			all = append(all, fmt.Sprintf("%.20q of %d, nil %v, version %d", n.Data, len(n.Data), n.Data == nil, n.Stat.Version))
		}
		return all
	}
	set := Set("/a", []byte("1"), AnyVersion)
	for i, c := range []struct {
		ops  []Op
		want error
	}{
		{[]Op{Check("/", 0), Create("/a", nil), Create("/größe", nil)}, nil},
		{[]Op{Check("/a", 0), Set("/a", []byte("12"), 0), Set("/größe", []byte{}, AnyVersion)}, nil},
		{[]Op{Set("/", []byte("root"), 0), Set("/a", nil, 1)}, nil},
		{[]Op{Check("/a", 2)}, nil},
		{slices.Repeat([]Op{set}, 5000), nil},
		{[]Op{Set("/a", make([]byte, maxRequestBytes-bulk.Size(Set("/a", nil, 0))), AnyVersion)}, nil},
		{[]Op{Check("/a", 0), set}, ErrBadVersion},
		{[]Op{set, set, Set("/a", nil, 0)}, ErrBadVersion},
		{[]Op{set, Set("/missing", nil, AnyVersion), set}, ErrNoNode},
		{[]Op{set, Set("", nil, AnyVersion)}, ErrInvalidPath},
		{[]Op{Set("/a", make([]byte, maxRequestBytes/2), AnyVersion), Set("/a", make([]byte, maxRequestBytes/2), AnyVersion)}, ErrTooLarge},
		{nil, nil},
	} {
		half := len(c.ops) / 2
		got := bulk.Apply(t.Context(), c.ops[:half], nil, c.ops[half:])
		_, want := plain.Multi(t.Context(), c.ops...)
		wantError(t, got, c.want)
		if a, ok := errors.AsType[*OpError](want); ok {
			if b, ok := errors.AsType[*OpError](got); !ok || a.Index != b.Index || a.Path != b.Path {
				t.Fatalf("case %d: %#v, but Multi gives %#v", i, got, want)
			}
		}
		if got, want := state(bulk), state(plain); !slices.Equal(got, want) {
			t.Fatalf("case %d left %v, but Multi left %v", i, got, want)
		}
	}
}

func applyAmongOtherCalls(t *testing.T, server, chroot string) {
	_, s := open(t, server+chroot, patience)
	w := s.NewWatcher()
	defer w.Close()
	failures := make(chan error)
	const callers = 8
	for i := range callers {
		path := fmt.Sprint("/", i)
		write(t, s, Create(path, nil))
		go func() {
			var err error
			for version := int32(0); version < 200 && err == nil; version += 2 {
				err = s.Apply(t.Context(), []Op{Set(path, nil, version)})
				if stale := s.Apply(t.Context(), []Op{Set(path, nil, version)}); !errors.Is(stale, ErrBadVersion) {
					err = errors.Join(err, fmt.Errorf("a stale set gave %w", stale))
				}
				node, failure := w.Get(t.Context(), path)
				results, other := s.Multi(t.Context(), Set(path, nil, node.Stat.Version))
				if err = errors.Join(err, failure, other); err == nil && results[0].Stat.Version != version+2 {
					err = fmt.Errorf("%s has version %d after %d", path, results[0].Stat.Version, version)
				}
			}
			failures <- err
		}()
	}
	for range callers {
		if err := <-failures; err != nil {
			t.Error(err)
		}
	}
}

func applyLosesItsReply(t *testing.T, server, chroot string) {
	proxy := proxytest.Start(t, server)
	_, s := open(t, proxy.Addr()+chroot, patience)
	proxy.LoseReplyTo("unanswered")
	wantError(t, s.Apply(t.Context(), []Op{Set("/", []byte("unanswered"), 0)}), ErrUnavailable)
	for {
		if err := s.Apply(t.Context(), []Op{Check("/", 1)}); !errors.Is(err, ErrUnavailable) {
			must(t, err)
			return
		}
	}
}

// The bodies overfill the socket, so most are still in the library's queue when their callers give up.
func applyOutlivesItsCaller(t *testing.T, server, chroot string) {
	proxy := proxytest.Start(t, server)
	_, s := open(t, proxy.Addr()+chroot, patience)
	var paths []string
	for i := range 40 {
		paths = append(paths, fmt.Sprint("/", i))
		write(t, s, Create(paths[i], nil))
	}
	proxy.Stall(func() {
		for _, path := range paths {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
			wantError(t, s.Apply(ctx, []Op{Set(path, make([]byte, maxRequestBytes/2), AnyVersion)}), ErrUnavailable)
			cancel()
		}
	})
	for _, path := range paths {
		node, err := s.Get(t.Context(), path)
		must(t, err)
		if node.Stat.Version > 1 {
			t.Errorf("%s was set once and has version %d", path, node.Stat.Version)
		}
	}
}

func envelopeReachesTheServer(t *testing.T, server, chroot string) {
	_, s := open(t, server+chroot, patience)
	bare, _, err := zk.Connect([]string{server}, patience, zk.WithLogger(&libraryLogger{}))
	must(t, err)
	defer bare.Close()
	body, _ := s.encodeBulk(nil, [][]Op{{Set("/", nil, AnyVersion)}})
	_, err = bare.Multi(&zk.SetDataRequest{Data: body})
	wantError(t, translate(err), ErrInvalidPath)
}

type cannedConn struct {
	net.Conn
	replies io.Reader
}

func (c cannedConn) Read(p []byte) (int, error) { return c.replies.Read(p) }

func TestOnlyAWholeSuccessIsShortened(t *testing.T) {
	reply := func(xid, code uint32, results ...[]byte) []byte {
		head := big.AppendUint32(big.AppendUint64(big.AppendUint32(nil, xid), 77), code)
		return sized(nil, string(slices.Concat(head, slices.Concat(results...))))
	}
	set, failed := append(appendOpHead(nil, codeSetData), make([]byte, 68)...), append(appendOpHead(nil, codeFailure), 0, 0, 0, 0)
	success := reply(1, 0, set, set, endOfMulti)
	others := slices.Concat(reply(2, 0, failed, failed, endOfMulti), reply(3, 112), reply(4, 112, set, endOfMulti), reply(9, 0, set, endOfMulti))
	read := func(stream []byte) []byte {
		c := newBulkConn(cannedConn{replies: iotest.OneByteReader(bytes.NewReader(stream))})
		c.opened = map[uint32]bool{1: true, 2: true, 3: true, 4: true}
		got, _ := io.ReadAll(c)
		return got
	}
	if got, want := read(slices.Concat(others, success, others)), slices.Concat(others, reply(1, 0, endOfMulti), others); !bytes.Equal(got, want) {
		t.Errorf("read\n% x, not\n% x", got, want)
	}
	for cut := range len(success) {
		if got := read(success[:cut]); len(got) > 0 {
			t.Errorf("the first %d bytes of a reply were read as % x", cut, got)
		}
	}
}

func TestPaths(t *testing.T) {
	for valid, paths := range map[bool]string{
		true:  "/|/a|/a/b|/a b/.../.x/é",
		false: "|a|a/b|//|/a/|//a|/a//b|/.|/..|/./a|/a/../b|/a/.|/\x00|/a\x7f|/\xff|/a\xc3|/\ue000|/\U0001F600",
	} {
		for path := range strings.SplitSeq(paths, "|") {
			if err := checkPath(path); (err == nil) != valid {
				t.Errorf("%q: %v", path, err)
			}
		}
	}
}
