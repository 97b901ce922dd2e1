// Package dev runs the cluster of `klamm dev`: one ZooKeeper and some brokers, each a
// child process on loopback, with all their files in one folder.
//
// Nothing is started until the flags, settings, folder and ports are known to be
// good, and no child outlives Run or this process. A folder serves one Run at a time.
package dev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/coordinator/ensemble"
	"github.com/klamm/klamm/coordinator/zkserver"

	"github.com/klamm/klamm/broker/show"
)

const (
	startTimeout = 5 * time.Minute // generous, since a start may have to recover logs
	pollInterval = 25 * time.Millisecond
)

// Options are the flags of `klamm dev`.
type Options struct {
	Dir             string
	Brokers         int
	KeepBrokerCount bool // a folder used before decides the number, not Brokers
	Port            int  // of the first broker
	HTTPPort        int  // likewise; 0 takes free ones
	ZooKeeperPort   int
	Overrides       []string // key=value
}

// cluster holds the running processes. Only Run's goroutine touches it.
type cluster struct {
	plan      plan
	out       io.Writer
	zooKeeper *zkserver.Server
	brokers   []*brokerProcess
	ended     chan *brokerProcess // has room for them all
}

// Run starts the cluster, tells the user about it on out, and stops it when ctx
// ends. It outlasts the death of brokers, but not of ZooKeeper.
func Run(ctx context.Context, options Options, out io.Writer) error {
	p, err := newPlan(options)
	if err != nil {
		return err
	}
	install, err := zkserver.Find()
	if err != nil {
		return err
	}
	if !install.Safe() {
		fmt.Fprintf(out, "The ZooKeeper in %s is not known to be %s or later. That will do for a trial, but not for an ensemble with data: unpack a newer release, and set ZOOKEEPER_HOME.\n",
			install.Source, ensemble.SafeVersion)
	}
	unlock, afterKill, err := lockFolder(p.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	// The children of a killed run take a moment to die and give up their ports.
	for until := time.Now().Add(5 * time.Second); afterKill && p.checkPorts() != nil && time.Now().Before(until); {
		time.Sleep(pollInterval)
	}
	if err := p.checkPorts(); err != nil {
		return err
	}
	for _, note := range p.notes {
		fmt.Fprintln(out, "Note:", note)
	}

	c := &cluster{plan: p, out: out, ended: make(chan *brokerProcess, p.Brokers)}
	fmt.Fprintf(out, "Starting ZooKeeper from %s, and %s...\n", install.Source, show.Count(p.Brokers, "broker"))
	if err = c.start(ctx, install); err == nil {
		c.printBanner()
		err = c.watch(ctx)
	}
	if ctx.Err() != nil {
		err = nil // the user asked for this end
		fmt.Fprintln(out, "\nStopping...")
	}
	if err = errors.Join(err, c.stop()); err == nil {
		fmt.Fprintf(out, "Stopped. The data stays in %s.\n", displayPath(p.Dir))
	}
	return err
}

func (c *cluster) start(ctx context.Context, install zkserver.Install) (err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	c.zooKeeper, err = zkserver.Start(ctx, install, zkserver.Config{Dir: c.plan.zooKeeperDir(), Port: c.plan.ZooKeeperPort, Tick: 500 * time.Millisecond})
	if err != nil {
		return err
	}
	if err := c.plan.chooseHTTPPorts(); err != nil {
		return err
	}
	for id := 1; id <= c.plan.Brokers; id++ {
		b, err := startBroker(c.plan, id)
		if err != nil {
			return fmt.Errorf("cannot start broker %d: %w", id, err)
		}
		c.brokers = append(c.brokers, b)
		go func() {
			<-b.Done()
			c.ended <- b
		}()
	}
	for _, b := range c.brokers {
		for !b.seesBrokers(ctx, c.plan.Brokers) {
			select {
			case dead := <-c.ended:
				return fmt.Errorf("broker %d %s while starting%s", dead.id, dead.ExitDescription(), dead.exitDetails())
			case <-c.zooKeeper.Done():
				return c.zooKeeperDied()
			case <-ctx.Done():
				return fmt.Errorf("broker %d was not ready after %s; see %s", b.id, startTimeout, displayPath(b.logPath))
			case <-time.After(pollInterval):
			}
		}
	}
	return nil
}

// watch reports deaths until ctx ends or ZooKeeper does.
func (c *cluster) watch(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-c.zooKeeper.Done():
			return c.zooKeeperDied()
		case b := <-c.ended:
			fmt.Fprintf(c.out, "\nBroker %d (pid %d) %s%s\nTo bring it back, run this in another terminal, and stop it there:\n  %s broker %s\n",
				b.id, b.Pid(), b.ExitDescription(), b.exitDetails(), ownName(), show.Word(displayPath(c.plan.settingsPath(b.id))))
		}
	}
}

func (c *cluster) zooKeeperDied() error {
	return fmt.Errorf("ZooKeeper (pid %d) %s, so the brokers were stopped too. Its log is %s",
		c.zooKeeper.Pid(), c.zooKeeper.ExitDescription(), displayPath(filepath.Join(c.plan.zooKeeperDir(), "zookeeper.log")))
}

// stop ends the brokers first, since they need ZooKeeper to sign off.
func (c *cluster) stop() error {
	var group errgroup.Group
	for _, b := range c.brokers {
		group.Go(b.stop)
	}
	err := group.Wait()
	if c.zooKeeper != nil {
		err = errors.Join(err, c.zooKeeper.Stop())
	}
	return err
}
