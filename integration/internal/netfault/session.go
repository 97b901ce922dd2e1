package netfault

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net"
	"time"
)

// ZooKeeper's reply to a handshake: length, protocol, timeout, session id, and
// the session's 16-byte token behind its length.
const (
	sessionAt      = 12
	handshakeBytes = sessionAt + 8 + 4 + 16
	closeSessionOp = 0xfffffff5 // -11
)

// identity is what a client presents to resume a ZooKeeper session.
type identity [handshakeBytes - sessionAt]byte

type session struct {
	server   string
	identity identity
}

func (n *Network) noteSession(broker int32, server string, replies *bufio.Reader) {
	reply, err := replies.Peek(handshakeBytes)
	isText := err == nil && reply[0] != 0 // the answer to a four-letter command
	if err != nil || isText || binary.BigEndian.Uint64(reply[sessionAt:]) == 0 {
		return
	}
	s := session{server: server}
	copy(s.identity[:], reply[sessionAt:])
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.sessions[broker] == nil {
		n.sessions[broker] = map[identity]string{}
	}
	n.sessions[broker][s.identity] = server
}

// ExpireSession ends a broker's ZooKeeper sessions at once, by resuming and closing
// each. The broker hears that they expired when it next reaches ZooKeeper.
func (n *Network) ExpireSession(broker int32) error {
	n.mu.Lock()
	sessions := maps.Clone(n.sessions[broker])
	out := link{broker, ZooKeeper}
	before := n.links[out]
	n.mu.Unlock()
	if len(sessions) == 0 {
		return fmt.Errorf("broker %d has had no ZooKeeper session", broker)
	}
	// Keep the broker from taking its sessions back in between.
	n.CutOneWay(broker, ZooKeeper)
	defer n.update(func() { n.links[out] = before })
	defer n.Reset(broker, ZooKeeper)
	for id, server := range sessions {
		if err := (session{server, id}).end(); err != nil {
			return fmt.Errorf("end a ZooKeeper session of broker %d: %w", broker, err)
		}
		n.mu.Lock()
		delete(n.sessions[broker], id)
		n.mu.Unlock()
	}
	return nil
}

func (s session) end() error {
	const timeout = 10 * time.Second
	conn, err := net.DialTimeout("tcp", s.server, timeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	handshake := binary.BigEndian.AppendUint32(make([]byte, 12), uint32(timeout.Milliseconds())) // protocol 0, last zxid 0
	reply, err := exchange(conn, append(handshake, s.identity[:]...))
	if err != nil {
		return err
	}
	if len(reply) < sessionAt+4 || binary.BigEndian.Uint64(reply[sessionAt-4:]) == 0 {
		return nil // it had ended already
	}
	_, err = exchange(conn, binary.BigEndian.AppendUint32([]byte{0, 0, 0, 1}, closeSessionOp))
	return err
}

// exchange sends one frame and reads one.
func exchange(conn net.Conn, request []byte) ([]byte, error) {
	frame := append(binary.BigEndian.AppendUint32(nil, uint32(len(request))), request...)
	if _, err := conn.Write(frame); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(conn, int64(size)))
}
