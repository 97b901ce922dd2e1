package session

import "github.com/go-zookeeper/zk"

// Conn is what a Session uses of a *zk.Conn.
type Conn interface {
	SessionID() int64
	Get(path string) ([]byte, *zk.Stat, error)
	GetW(path string) ([]byte, *zk.Stat, <-chan zk.Event, error)
	Exists(path string) (bool, *zk.Stat, error)
	ExistsW(path string) (bool, *zk.Stat, <-chan zk.Event, error)
	Children(path string) ([]string, *zk.Stat, error)
	ChildrenW(path string) ([]string, *zk.Stat, <-chan zk.Event, error)
	GetACL(path string) ([]zk.ACL, *zk.Stat, error)
	Sync(path string) (string, error)
	Create(path string, data []byte, flags int32, acl []zk.ACL) (string, error)
	Multi(ops ...any) ([]zk.MultiResponse, error)
	Close()
}

// Dialer begins a session of the simulator's ZooKeeper. It must not call onEvent before it has returned.
type Dialer func(onEvent func(zk.Event)) Conn
