package broker

import (
	"context"
	"net"
	"strconv"

	"github.com/klamm/klamm/broker/internal/limits"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
)

// listen comes after recovery, so that clients are refused rather than left hanging while it lasts.
func (a *builder) listen(ctx context.Context) error {
	s := a.settings
	connections, err := limits.FollowConnections(ctx, a.live.Broker, a.zooKeeper, a.logger)
	if err != nil {
		return err
	}
	bufferBytes := s.Int64(settings.RequestBufferBytes)
	if affordable := limits.BufferBytes(bufferBytes); !s.IsSet(settings.RequestBufferBytes) {
		bufferBytes = affordable
	}
	// A fixed buffer switches off the kernel's own tuning, so only a chosen one is applied.
	chosen := func(key settings.Number) int {
		if s.IsSet(key) {
			return s.Int(key)
		}
		return 0
	}
	a.server = server.New(server.Config{
		MaxRequestBytes: s.Int(settings.SocketRequestMaxBytes),
		BufferBytes:     bufferBytes,
		Quotas:          connections.Quotas,
		MaxIdle:         s.Duration(settings.ConnectionsMaxIdle),
		SendBuffer:      chosen(settings.SocketSendBufferBytes),
		ReceiveBuffer:   chosen(settings.SocketReceiveBufferBytes),
		Logger:          a.logger,
	})
	a.onClose(a.server.Close)
	bound := map[string]int{}
	for _, l := range s.Listeners() {
		port, err := a.server.Listen(server.Listener{
			Name: l.Name, Host: l.Host, Port: l.Port, Security: a.secured.serverSecurity(l.Name),
			Protected: betweenBrokers(s, l.Name) && len(s.Listeners()) > 1,
		})
		if err != nil {
			return err
		}
		bound[l.Name] = port
	}
	for _, l := range s.AdvertisedListeners() {
		if l.Port == 0 {
			l.Port = bound[l.Name]
		}
		a.endpoints = append(a.endpoints, coordinator.Endpoint{Listener: l.Name, Protocol: l.Protocol, Host: l.Host, Port: int32(l.Port)})
	}
	return nil
}

func address(e coordinator.Endpoint) string {
	return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))
}

func (a *builder) advertised() (listeners []string) {
	for _, e := range a.endpoints {
		listeners = append(listeners, e.Listener+"://"+address(e))
	}
	return listeners
}
