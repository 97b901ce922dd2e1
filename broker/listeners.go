package broker

import (
	"context"
	"fmt"
	"net"
	"strconv"

	"github.com/klamm/klamm/broker/internal/accounting"
	"github.com/klamm/klamm/broker/internal/limits"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/upkeep"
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
	a.openLedger()
	a.server = server.New(server.Config{
		MaxRequestBytes: s.Int(settings.SocketRequestMaxBytes),
		BufferBytes:     bufferBytes,
		Quotas:          connections.Quotas,
		MaxIdle:         s.Duration(settings.ConnectionsMaxIdle),
		SendBuffer:      chosen(settings.SocketSendBufferBytes),
		ReceiveBuffer:   chosen(settings.SocketReceiveBufferBytes),
		Ledger:          a.ledger,
		Logger:          a.logger,
	})
	a.onClose(a.server.Close)
	a.listeners = &listenerSet{brokerID: a.id, server: a.server, metadata: a.metadata, users: a.users, trouble: &a.trouble, current: a.live.Broker, logger: a.logger}
	if a.endpoints, err = a.listeners.start(a.securedUnder, a.secured); err != nil {
		return a.explainDynamicListeners(err)
	}
	a.background(func(ctx context.Context) { upkeep.Run(ctx, a.listeners.upkeep) })
	return nil
}

func (a *builder) openLedger() {
	a.ledger = accounting.New(accounting.Options{Timed: a.web != nil, Logger: a.logger, TopicName: func(id [16]byte) string {
		if topic := a.metadata.Image().TopicByID(id); topic != nil {
			return topic.Name
		}
		return ""
	}})
	a.onClose(a.ledger.Close)
	a.every(accounting.CollectInterval, a.ledger.Collect)
}

// explainDynamicListeners adds to a listener's error that the broker's file may not be the place to look.
func (a *builder) explainDynamicListeners(err error) error {
	if err == nil || !a.securedUnder.HasDynamicListeners() {
		return err
	}
	return fmt.Errorf("%w (the listeners are set dynamically, in the znode /config/brokers/%d)", err, a.id)
}

// followListeners applies dynamic changes to the listeners, including those made since they were opened.
func (a *builder) followListeners(context.Context) error {
	a.onClose(a.listeners.stop)
	a.live.OnBrokerChange(func(*settings.Settings) { a.listeners.update(a.member.Advertise) })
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
