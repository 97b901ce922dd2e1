package coordinator

import (
	"context"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/sched"
)

const (
	// An election delay is the head start that a broker with a bad link gives the others in an election.
	// One that several peers cannot reach gives a longer one.
	shortElectionDelay, longElectionDelay = time.Second, 3 * time.Second
	// A controller with a bad link resigns, and then not again for a pause that doubles
	// between these two, since every other broker may have one too.
	firstResignationPause, lastResignationPause = 10 * time.Second, time.Hour
)

// connectivity is what a broker has done about peers that it cannot reach.
type connectivityState struct {
	isolated, electionDelayElapsed bool
	nextResignation                time.Time
	resignationPause               time.Duration
	// electionZxid is the last election seen, and elections counts those since a link went bad.
	electionZxid int64
	elections    int
}

// noteElection delays this controller's resignation, doubling the delay for each election since a link failed.
// Otherwise one unreachable broker would have all the others pass the role around.
func (c *connectivityState) noteElection(electionZxid int64, badLink, mayStay bool, now time.Time) {
	isNew := electionZxid != c.electionZxid
	c.electionZxid = electionZxid
	if !badLink {
		c.elections = 0
	}
	if !badLink || !isNew {
		return
	}
	c.elections++
	if until := now.Add(min(firstResignationPause<<min(c.elections-1, 10), lastResignationPause)); mayStay && until.After(c.nextResignation) {
		c.nextResignation = until
	}
}

func (m *Membership) setIsolated(isolated bool) {
	if m.connectivity.isolated == isolated {
		return
	}
	m.connectivity.isolated = isolated
	if isolated {
		m.client.logger.Error().Msg("this broker is cut off from all peers; deregistering and rejecting clients until it reconnects")
	} else {
		m.client.logger.Warn().Msg("this broker is no longer cut off, and returns to the cluster")
	}
	if m.options.OnIsolated != nil {
		m.options.OnIsolated(isolated)
	}
}

// resignForConnectivity lets a broker take over that may reach all the others.
func (m *Membership) resignForConnectivity(ctx context.Context, s *session.Session) error {
	c, now := &m.connectivity, sched.Now(ctx)
	if m.controller.active() == nil || now.Before(c.nextResignation) {
		return nil
	}
	if now.Sub(c.nextResignation) > c.resignationPause {
		c.resignationPause = 0
	}
	c.resignationPause = min(max(2*c.resignationPause, firstResignationPause), lastResignationPause)
	c.nextResignation = now.Add(c.resignationPause)
	m.client.logger.Warn().Msg("the controller and a live broker cannot reach each other; resigning as controller")
	m.controller.stop()
	return m.registrar.DeleteControllerZnode(ctx, s)
}

func (m *Membership) electionDelay() time.Duration {
	if m.links.SuspectedBySeveral() {
		return longElectionDelay
	}
	return shortElectionDelay
}
