package commands

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/integration/internal/harness"
)

func (o operator) servers() string { return strings.Join(o.ZooKeeper.Addrs(), ",") }
func (o operator) chroot() string  { return strings.TrimPrefix(o.ZooKeeper.Connect(), o.servers()) }

func (o operator) createZnode(path, data string, acl []zk.ACL) {
	harness.Check(o.t, o.ZooKeeper.Do(func(conn *zk.Conn) error {
		_, err := conn.Create(o.chroot()+path, []byte(data), 0, acl)
		return err
	}))
}

func (o operator) setZnode(path, data string) {
	harness.Check(o.t, o.ZooKeeper.Do(func(conn *zk.Conn) error {
		_, err := conn.Set(o.chroot()+path, []byte(data), -1)
		return err
	}))
}

var open = zk.WorldACL(zk.PermAll)

func znodes(t *testing.T, o operator) {
	o.CreateTopicOn("mapped", [][]int32{{2, 1}})
	equal(t, "a tree", o.run("zk", "/brokers/topics/mapped/"), `/brokers/topics/mapped  replicas 0:[2,1]
└─ partitions
   └─ 0
      └─ state  leader 2, epoch 0, in sync 2,1
`)
	o.createZnode("/locked", "x", zk.DigestACL(zk.PermAll, "someone", "else"))
	all := o.run("zk")
	says(t, all, "PLAINTEXT://"+o.Brokers[0].Addr()+" (ephemeral)", fmt.Sprintf("broker %d is the controller", o.Controller().ID), "locked its ACL")
	if strings.Contains(all, "malformed") {
		t.Errorf("a broker's own znode is misread:\n%s", all)
	}
	says(t, o.run("zk", "/brokers", "--depth", "1"), "ids (2 below)")
	says(t, o.run("zk", "/controller", "--raw"), `"brokerid":`)
	o.refuses("/nothing: no such znode", "zk", "/nothing")
	o.refuses("no such znode", "zk", "-z", o.ZooKeeper.Connect()+"/typo")
	if _, err := o.ZooKeeper.Get("/typo"); err == nil {
		t.Error("reading created the chroot")
	}
}

func secrets(t *testing.T, o operator) {
	o.createZnode("/config/users/ann", `{"version":1,"config":{"producer_byte_rate":"1024","SCRAM-SHA-256":"salt=S3CRET,stored_key=S3CRET,server_key=S3CRET,iterations=4096"}}`, open)
	o.createZnode("/config/users/torn", `{"version":1,"config":{"x":"S3CRET`, open)
	o.createZnode("/config/brokers/9", `{"version":1,"config":{"log.retention.ms":"5","listener.name.a.ssl.key.password":"encryptedPassword:S3CRET","plugin.token":"S3CRET"}}`, open)
	for _, args := range [][]string{{"/config"}, {"--raw"}, {"--json"}, {"--raw", "-z", o.servers()}, {"--raw", "-z", o.ZooKeeper.Connect() + "/config/users"}} {
		output := o.run(append([]string{"zk"}, args...)...)
		if says(t, output, "[hidden]", "1024"); strings.Contains(output, "S3CRET") {
			t.Errorf("zk %v shows a secret:\n%s", args, output)
		}
	}
	harness.Check(t, o.ZooKeeper.Do(func(conn *zk.Conn) error { return conn.Delete(o.chroot()+"/config/users/torn", -1) }))
}

func watchedZnodes(t *testing.T, o operator) {
	watch := o.spawn("zk", "/later", "--watch")
	awaitOutput(t, watch, "Watching")
	o.createZnode("/later", "", open)
	o.createZnode("/later/a", "", open)
	o.createZnode("/later/a/b", "one", open)
	awaitOutput(t, watch, "created  /later/a/b  one\n")
	o.setZnode("/later/a/b", `{"password":"S3CRET"}`)
	awaitOutput(t, watch, `changed  /later/a/b  {"password":"[hidden]"}`)
	harness.Check(t, o.ZooKeeper.Do(func(conn *zk.Conn) error { return conn.Delete(o.chroot()+"/later/a/b", -1) }))
	awaitOutput(t, watch, "deleted  /later/a/b\n")
	harness.Check(t, watch.Signal(syscall.SIGINT))
	equal(t, "lines", strings.Count(watch.Output(), "  /later"), 5)
}
