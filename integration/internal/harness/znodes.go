package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
)

// ErrNoNode says that a znode does not exist.
var ErrNoNode = zk.ErrNoNode

// Do runs f with a session of the harness's own, which bypasses proxies and chroot.
func (z *ZooKeeper) Do(f func(*zk.Conn) error) error { return z.reader.do(f) }

// Get returns a znode's current data.
func (z *ZooKeeper) Get(path string) (string, error) {
	data, _, err := z.get(path)
	return string(data), err
}

func (z *ZooKeeper) get(path string) (data []byte, stat *zk.Stat, err error) {
	err = z.read(path, func(conn *zk.Conn) (err error) {
		data, stat, err = conn.Get(z.root + path)
		return err
	})
	return data, stat, err
}

// Children returns the names below a znode, sorted.
func (z *ZooKeeper) Children(path string) (names []string, err error) {
	err = z.read(path, func(conn *zk.Conn) (err error) {
		names, _, err = conn.Children(z.root + path)
		return err
	})
	slices.Sort(names)
	return names, err
}

// catchUp has a quorum confirm the session's server. A sync is not enough: a leader
// that wakes from a freeze answers one before it learns that it was replaced.
func (z *ZooKeeper) catchUp(conn *zk.Conn) (err error) {
	if len(z.servers) > 1 {
		_, err = conn.Multi(&zk.CheckVersionRequest{Path: "/", Version: -1})
	}
	return err
}

func (z *ZooKeeper) read(path string, f func(*zk.Conn) error) error {
	err := z.Do(func(conn *zk.Conn) error {
		if err := z.catchUp(conn); err != nil {
			return err
		}
		return f(conn)
	})
	if err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

// GetJSON decodes a znode's data into value.
func (z *ZooKeeper) GetJSON(path string, value any) error {
	data, _, err := z.get(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("%s holds %q: %w", path, data, err)
	}
	return nil
}

// PartitionState is the content of a partition's state znode.
type PartitionState struct {
	Leader          int32   `json:"leader"`
	LeaderEpoch     int32   `json:"leader_epoch"`
	ControllerEpoch int32   `json:"controller_epoch"`
	ISR             []int32 `json:"isr"`
}

// PartitionState reads a partition's leader and ISR.
func (z *ZooKeeper) PartitionState(topic string, partition int32) (state PartitionState, err error) {
	err = z.GetJSON(fmt.Sprintf("/brokers/topics/%s/partitions/%d/state", topic, partition), &state)
	return state, err
}

// ControllerID reads the id of the controller.
func (z *ZooKeeper) ControllerID() (int32, error) {
	var controller struct{ BrokerID int32 }
	err := z.GetJSON("/controller", &controller)
	return controller.BrokerID, err
}

// BrokerEpoch reads the epoch of a broker's registration. It rises with each new one.
func (z *ZooKeeper) BrokerEpoch(id int32) (int64, error) {
	_, stat, err := z.get(fmt.Sprintf("/brokers/ids/%d", id))
	if err != nil {
		return 0, err
	}
	return stat.Czxid, nil
}

// znodeReader keeps one session, and replaces it when its connection is lost.
type znodeReader struct {
	addrs []string
	mu    sync.Mutex
	conn  *zk.Conn
}

type silentLogger struct{}

func (silentLogger) Printf(string, ...any) {}

func (r *znodeReader) do(f func(*zk.Conn) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conn != nil && r.conn.State() != zk.StateHasSession {
		r.conn.Close()
		r.conn = nil
	}
	if r.conn == nil {
		conn, err := connect(r.addrs)
		if err != nil {
			return err
		}
		r.conn = conn
	}
	return f(r.conn)
}

func connect(addrs []string) (*zk.Conn, error) {
	conn, events, err := zk.Connect(addrs, 30*time.Second, zk.WithLogger(silentLogger{}))
	if err != nil {
		return nil, err
	}
	// The client can wait minutes for a server that accepted it while starting.
	timeout := time.After(10 * time.Second)
	for conn.State() != zk.StateHasSession {
		select {
		case <-events:
		case <-time.After(pollInterval): // the client drops events
		case <-timeout:
			conn.Close()
			return nil, errors.New("ZooKeeper gives no session")
		}
	}
	return conn, nil
}

func (r *znodeReader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conn != nil {
		r.conn.Close()
		r.conn = nil
	}
}
