package session

import (
	"context"
	"io"
	"net"
	"time"
)

const (
	commandTimeout = 2 * time.Second
	// maxCommandReply is several times the longest reply, that to envi with a long class path.
	maxCommandReply = 256 << 10
)

// Server is one address of one of the ensemble's host names.
type Server struct{ Host, Address string }

// Servers lists every address of every host. A host that does not resolve stands for itself.
func (k *Keeper) Servers(ctx context.Context) (servers []Server) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	for _, host := range k.hosts {
		addresses, err := resolve(ctx, host)
		if err != nil {
			addresses = []string{host}
		}
		for _, address := range addresses {
			servers = append(servers, Server{host, address})
		}
	}
	return servers
}

// Command sends one of ZooKeeper's four-letter commands, which need no session, and returns the reply.
func (k *Keeper) Command(ctx context.Context, server Server, command string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", server.Address)
	if err != nil {
		return "", err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	conn := socket
	if encrypt := k.config.Security.Encrypt; encrypt != nil {
		if conn, err = encrypt(ctx, socket, server.Host); err != nil {
			return "", err
		}
	}
	if _, err := io.WriteString(conn, command); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(io.LimitReader(conn, maxCommandReply))
	if len(reply) > 0 { // a server may reset the connection once it has replied
		err = nil
	}
	return string(reply), err
}
