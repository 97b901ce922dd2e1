package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/coordinator/internal/proxytest"
	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

const patience = 30 * time.Second

func open(t *testing.T, connect string, timeout time.Duration) (*Keeper, *Session) {
	t.Helper()
	k, err := Open(t.Context(), Config{Connect: connect, SessionTimeout: timeout, ConnectionTimeout: patience})
	must(t, err)
	t.Cleanup(k.Close)
	s, err := k.Session(t.Context())
	must(t, err)
	return k, s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, s *Session, ops ...Op) []Result {
	t.Helper()
	results, err := s.Multi(t.Context(), ops...)
	must(t, err)
	return results
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func await(t *testing.T, what string, happened <-chan struct{}) {
	t.Helper()
	select {
	case <-happened:
	case <-time.After(patience):
		t.Fatalf("still waiting for %s", what)
	}
}

func awaitStale(t *testing.T, w *Watcher, watch Watch) {
	t.Helper()
	for !w.TakeStale()[watch] {
		await(t, fmt.Sprint(watch), w.Changed())
	}
}

func TestConnectString(t *testing.T) {
	for connect, want := range map[string]string{
		"a":                     "[a:2181] ",
		" a:1, b:2 ,[::1]/x/y/": "[a:1 b:2 [::1]:2181] /x/y",
		"a:1/kafka,b:2/kafka":   "[a:1] /kafka,b:2/kafka",
		"a:,::1:7":              "[a:2181 [::1]:7] ",
		"a:1:2":                 "is not host:port",
		"a:1/":                  "[a:1] ",
		"":                      "names no host",
		"/kafka":                "names no host",
		"a:port":                `"a:port" is not host:port`,
		"a:70000":               "is not host:port",
		"a:1/kafka/..":          "not a valid znode path",
		"a:1//kafka":            "not a valid znode path",
		"a:1/\U0001F600":        "not a valid znode path",
	} {
		hosts, chroot, err := ParseConnect(connect)
		if got := fmt.Sprint(hosts, " ", chroot); (err == nil && got != want) || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("%q: got %q, %v; want %q", connect, got, err, want)
		}
	}
}

func TestOpenNamesWhatItCouldNotReach(t *testing.T) {
	address := fmt.Sprint("127.0.0.1:", zktest.FreePort(t))
	_, err := Open(t.Context(), Config{Connect: address, SessionTimeout: patience, ConnectionTimeout: 500 * time.Millisecond})
	wantError(t, err, ErrUnavailable)
	if !strings.Contains(err.Error(), address) || !strings.Contains(err.Error(), "refused") {
		t.Fatal(err)
	}
}

func TestSession(t *testing.T) {
	server := zktest.Start(t).Addr()
	for name, scenario := range map[string]func(t *testing.T, server, chroot string){
		"chroot and a dead host":              chrootAndDeadHost,
		"a failed multi names its culprit":    failedMulti,
		"large writes are refused or split":   largeWrites,
		"watches outlive reconnects":          watchesAcrossReconnects,
		"calls keep their deadline":           frozenServer,
		"no write crosses into a new session": noWriteAfterExpiry,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, server, "/"+t.Name())
		})
	}
}

func chrootAndDeadHost(t *testing.T, server, chroot string) {
	_, s := open(t, fmt.Sprintf("127.0.0.1:%d,%s%s", zktest.FreePort(t), server, chroot), patience)
	must(t, s.EnsurePaths(t.Context(), "/a/b", "/a/c", "/a"))
	if got := write(t, s, CreateSequential("/a/b/n_", []byte("x")))[0].Path; got != "/a/b/n_0000000000" {
		t.Fatalf("created %s", got)
	}
	_, outside := open(t, server, patience)
	node, err := outside.Get(t.Context(), chroot+"/a/b/n_0000000000")
	if err != nil || string(node.Data) != "x" {
		t.Fatalf("from outside the chroot: %q, %v", node.Data, err)
	}
	if tree, err := s.Tree(t.Context(), "/a"); fmt.Sprint(tree) != "[/a/b/n_0000000000 /a/b /a/c /a]" {
		t.Fatalf("tree: %v, %v", tree, err)
	}
}

func failedMulti(t *testing.T, server, chroot string) {
	_, s := open(t, server+chroot, patience)
	for culprit, want := range map[*Op]error{
		new(Check("/a", 5)):          ErrBadVersion,
		new(Create("/a", nil)):       ErrNodeExists,
		new(Set("/b", nil, 0)):       ErrNoNode,
		new(Create("/a/../b", nil)):  ErrInvalidPath,
		new(Delete("/", AnyVersion)): ErrNotEmpty,
	} {
		_, err := s.Multi(t.Context(), Create("/a", nil), *culprit, Create("/c", nil))
		wantError(t, err, want)
		if failed, ok := errors.AsType[*OpError](err); !ok || failed.Index != 1 {
			t.Fatalf("%v does not blame the second operation", err)
		}
	}
	_, err := s.Stat(t.Context(), "/a")
	wantError(t, err, ErrNoNode)
}

func largeWrites(t *testing.T, server, chroot string) {
	_, s := open(t, server+chroot, patience)
	var groups [][]Op
	for i := range 8 {
		groups = append(groups, []Op{Create(fmt.Sprint("/", i), make([]byte, 200<<10))})
	}
	_, err := s.Multi(t.Context(), slices.Concat(groups...)...)
	wantError(t, err, ErrTooLarge)
	wantError(t, s.Batch(t.Context(), []Op{Check("/", 1)}, groups), ErrBadVersion)
	must(t, s.Batch(t.Context(), []Op{Check("/", 0)}, groups))
	if names, err := s.Children(t.Context(), "/"); len(names) != len(groups) {
		t.Fatalf("created %v, %v", names, err)
	}
	write(t, s, Create("/largest", make([]byte, maxRequestBytes-s.Size(Create("/largest", nil)))))
}

// Calls are kept queued throughout, which is when the library would race with itself.
func watchesAcrossReconnects(t *testing.T, server, chroot string) {
	proxy := proxytest.Start(t, server)
	_, s := open(t, proxy.Addr()+chroot, patience)
	_, outside := open(t, server+chroot, patience)
	w := s.NewWatcher()
	defer w.Close()
	for range 8 {
		go func() {
			for t.Context().Err() == nil {
				_, _ = s.Stat(t.Context(), "/")
			}
		}()
	}
	read := func(want bool) {
		for {
			node, err := w.Get(t.Context(), "/n")
			if err == nil && node.Exists == want {
				return
			}
			if err == nil {
				awaitStale(t, w, Watch{Path: "/n"})
			}
		}
	}
	for range 20 {
		read(false)
		proxy.Cut()
		write(t, outside, Create("/n", nil))
		proxy.Heal()
		awaitStale(t, w, Watch{Path: "/n"})
		read(true)
		write(t, outside, Delete("/n", 0))
		awaitStale(t, w, Watch{Path: "/n"})
	}
}

func frozenServer(t *testing.T, server, chroot string) {
	proxy := proxytest.Start(t, server)
	_, s := open(t, proxy.Addr()+chroot, 2*patience)
	proxy.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := s.Get(ctx, "/")
	wantError(t, err, ErrUnavailable)
	wantError(t, err, context.DeadlineExceeded)
}

func noWriteAfterExpiry(t *testing.T, server, chroot string) {
	proxy := proxytest.Start(t, server)
	k, old := open(t, proxy.Addr()+chroot, 1500*time.Millisecond)
	must(t, old.AwaitConnected(t.Context()))
	proxy.Freeze()
	_, err := old.Multi(t.Context(), Create("/during", nil))
	wantError(t, err, ErrUnavailable)
	await(t, "the session to be given up", old.Done())
	proxy.Heal()
	_, err = old.Multi(t.Context(), Create("/after", nil))
	wantError(t, err, ErrUnavailable)

	next, err := k.Session(t.Context())
	must(t, err)
	must(t, next.AwaitConnected(t.Context()))
	if names, err := next.Children(t.Context(), "/"); err != nil || len(names) > 0 || next.ID() == old.ID() {
		t.Fatalf("session %x after %x sees %v, %v", next.ID(), old.ID(), names, err)
	}
}
