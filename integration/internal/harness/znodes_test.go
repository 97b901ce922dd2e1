package harness

import (
	"slices"
	"syscall"
	"testing"

	"github.com/go-zookeeper/zk"
)

func TestAReadIsNotServedByAReplacedLeader(t *testing.T) {
	z := startZooKeeper(t, Dir(t), Options{ZooKeepers: 3})
	old := z.Leader()
	z.reader.close()
	z.reader.addrs = z.Addrs()[old : old+1]
	Eventually(t, "a session on the leader", func() error { _, err := z.Get("/"); return err })

	z.Signal(old, syscall.SIGSTOP)
	others := &znodeReader{addrs: slices.Delete(z.Addrs(), old, old+1)}
	defer others.close()
	Eventually(t, "a write under the next leader", func() error {
		return others.do(func(conn *zk.Conn) error { _, err := conn.Set("/", []byte("new"), -1); return err })
	})

	z.Signal(old, syscall.SIGCONT)
	var data string
	Eventually(t, "a read", func() (err error) { data, err = z.Get("/"); return err })
	if data != "new" {
		t.Errorf("read %q after a write of %q", data, "new")
	}
}
