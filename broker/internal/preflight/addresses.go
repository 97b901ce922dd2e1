package preflight

import (
	"net"

	"github.com/klamm/klamm/broker/internal/settings"
)

// checkAddresses tries to bind what the broker would. A registered predecessor holds the listeners' ports,
// so then only their hosts are tried. If it is a klamm, it holds the HTTP port too.
func (r *Report) checkAddresses(s *settings.Settings, registered bool) {
	for _, l := range s.Listeners() {
		if registered {
			l.Port = 0
		}
		if err := tryToBind(hostPort(l.Host, l.Port)); err != nil {
			r.Block(Settings, "listener %s cannot be opened (%v): correct listeners, or run this on the broker's machine", l.Name, err)
		}
	}
	klammIsRunning := registered && !r.running
	if address := s.String(settings.HTTPAddress); address != "" && !klammIsRunning {
		if err := tryToBind(address); err != nil {
			r.Block(Settings, "the HTTP port cannot be opened (%v): choose another %s", err, settings.HTTPAddress.Name())
		}
	}
}

func tryToBind(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return listener.Close()
}
