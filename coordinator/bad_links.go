package coordinator

import (
	"context"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/sched"
)

const (
	// An abstention is the head start that a broker with a bad link gives the others in an election.
	// One that several peers cannot reach gives a longer one.
	shortAbstention, longAbstention = time.Second, 3 * time.Second
	// A controller with a bad link stands down, and then not again for a pause that doubles
	// between these two, since every other broker may have one too.
	firstYieldPause, lastYieldPause = 10 * time.Second, time.Hour
)

// badLinks is what a broker has done about peers that it cannot reach.
type badLinks struct {
	isolated, hasAbstained bool
	nextYield              time.Time
	yieldPause             time.Duration
	// term is the last election seen, and elections counts those since a link went bad.
	term      int64
	elections int
}

// noteElection makes a winner that has a bad link stay for longer, the more brokers have tried before it.
// Otherwise one unreachable broker would have all the others pass the role around.
func (c *badLinks) noteElection(term int64, badLink, mayStay bool, now time.Time) {
	isNew := term != c.term
	c.term = term
	if !badLink {
		c.elections = 0
	}
	if !badLink || !isNew {
		return
	}
	c.elections++
	if until := now.Add(min(firstYieldPause<<min(c.elections-1, 10), lastYieldPause)); mayStay && until.After(c.nextYield) {
		c.nextYield = until
	}
}

func (m *Member) setIsolated(isolated bool) {
	if m.badLinks.isolated == isolated {
		return
	}
	m.badLinks.isolated = isolated
	if isolated {
		m.client.logger.Error().Msg("this broker reaches no other, and they cannot reach it; it leaves the cluster and turns clients away until that heals")
	} else {
		m.client.logger.Warn().Msg("this broker is no longer cut off, and returns to the cluster")
	}
	if m.options.OnIsolated != nil {
		m.options.OnIsolated(isolated)
	}
}

// yieldController lets a broker take over that may reach all the others.
func (m *Member) yieldController(ctx context.Context, s *session.Session) error {
	c, now := &m.badLinks, sched.Now(ctx)
	if m.controller.active() == nil || now.Before(c.nextYield) {
		return nil
	}
	if now.Sub(c.nextYield) > c.yieldPause {
		c.yieldPause = 0
	}
	c.yieldPause = min(max(2*c.yieldPause, firstYieldPause), lastYieldPause)
	c.nextYield = now.Add(c.yieldPause)
	m.client.logger.Warn().Msg("the controller and a live broker cannot reach each other; standing down")
	m.controller.resign()
	return m.registrar.Resign(ctx, s)
}

func (m *Member) abstention() time.Duration {
	if m.links.Unreachable() {
		return longAbstention
	}
	return shortAbstention
}
