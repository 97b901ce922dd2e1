package acl

import (
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A client can be denied at will, so each period logs a denial once, and only so many different ones.
const (
	denialPeriod           = 10 * time.Second
	maxDenials             = 1000
	maxDenialsPerPrincipal = 100
	maxLoggedName          = 300
)

type denial struct {
	principal, host string
	api             kmsg.Key
	operation       kmsg.ACLOperation
	resource        Resource
}

type denialLog struct {
	logger zerolog.Logger

	mu          sync.Mutex
	began       time.Time
	logged      map[denial]bool
	byPrincipal map[string]int
	// unlogged counts those left out since the last line.
	unlogged int
}

func (l *denialLog) log(d denial) {
	d.resource.Name = d.resource.Name[:min(len(d.resource.Name), maxLoggedName)]
	unlogged, due := l.shouldLog(d)
	if !due {
		return
	}
	line := l.logger.Warn().Str("principal", d.principal).Str("client", d.host).Str("request", d.api.Name()).
		Stringer("operation", d.operation).Stringer("resource_type", d.resource.Type).Str("resource", d.resource.Name)
	if unlogged > 0 {
		line.Int("unlogged", unlogged)
	}
	line.Msg("denied by the ACLs")
}

func (l *denialLog) shouldLog(d denial) (unlogged int, due bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.began) >= denialPeriod {
		l.began, l.logged, l.byPrincipal = time.Now(), map[denial]bool{}, map[string]int{}
	}
	if l.logged[d] || len(l.logged) >= maxDenials || l.byPrincipal[d.principal] >= maxDenialsPerPrincipal {
		l.unlogged++
		return 0, false
	}
	d.resource.Name = strings.Clone(d.resource.Name) // it may be part of a frame
	l.logged[d] = true
	l.byPrincipal[d.principal]++
	unlogged, l.unlogged = l.unlogged, 0
	return unlogged, true
}
