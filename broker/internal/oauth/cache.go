package oauth

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/trouble"
)

const (
	// defaultPause is the least time between the starts of two requests to one endpoint.
	defaultPause = time.Second
	// slowAfter is when the doctor calls an issuer slow.
	slowAfter = 3 * time.Second
	// recheckAfter is how soon an issuer that was slow, or had another time, is asked again.
	recheckAfter = 30 * time.Second
	// rereadAfter is how often a file is read.
	rereadAfter = 2 * time.Second
)

var errStopped = errors.New("the listener's settings have changed, or it is closing")

// fetched is a value with its times.
type fetched[T any] struct {
	value     T
	refreshAt time.Time
	expires   time.Time // zero for never
}

// source says where a cache's value comes from.
type source[T any] struct {
	// what is the value's name in messages.
	what     string
	endpoint endpoint
	// identity differs for sources whose values cannot stand in for each other, and tuning for those that
	// only fetch differently. Both hold secrets.
	identity, tuning string
	// fetch may return a value beside an error, if the old one must not be used any more.
	fetch func(context.Context) (_ *fetched[T], skew, err error)
	// A failed fetch is repeated after backoff, doubling up to maxBackoff, but never sooner than pause.
	pause, backoff, maxBackoff time.Duration
	warnings                   []string
}

// cache holds the last value that was fetched, and runs one fetch at a time for all who want another.
// It has a goroutine only during a fetch.
type cache[T any] struct {
	source[T]
	logger  zerolog.Logger
	trouble trouble.Reporter
	warned  sync.Once

	mu     sync.Mutex
	latest *fetched[T]
	// started counts fetches. flight is closed when the latest one ends, and is nil after that.
	started int
	began   time.Time
	flight  chan struct{}
	cancel  context.CancelFunc
	stopped bool
	// These describe the last fetch that ended.
	ended     int
	took      time.Duration
	err, skew error
	retryIn   time.Duration
	notBefore time.Time
}

// keep returns the cache that the listener's previous build had for this source, or a new one. That starts
// from the old one's value if it can, since the issuer may be away.
func keep[T any](s Setup, from source[T]) (*cache[T], error) {
	from.tuning = fmt.Sprint(from.tuning, from.endpoint.fingerprint(), from.pause, from.backoff, from.maxBackoff, from.warnings)
	old, _ := s.Kept.Previous(from.what).(*cache[T])
	if old != nil && old.identity == from.identity && old.tuning == from.tuning {
		s.Kept.Put(from.what, old)
		return old, nil
	}
	if err := from.endpoint.checkStores(s); err != nil {
		return nil, err
	}
	c := &cache[T]{source: from, logger: s.Logger, trouble: s.Trouble}
	if from.endpoint.url == "" { // nothing to wait for, so a fault shows at once
		var err error
		if c.latest, _, err = from.fetch(context.Background()); err != nil {
			return nil, c.explain(err)
		}
	} else if old != nil && old.identity == from.identity {
		old.mu.Lock()
		if old.latest != nil {
			c.latest = &fetched[T]{value: old.latest.value, expires: old.latest.expires}
		}
		old.mu.Unlock()
	}
	s.Kept.Put(from.what, c)
	return c, nil
}

// explain does not wrap, so that no caller retries or gives up because of an error's type.
func (c *cache[T]) explain(err error) error {
	return fmt.Errorf("cannot get %s from %s: %s", c.what, c.peer(), err.Error())
}

func (c *cache[T]) peer() string {
	if c.endpoint.url == "" && c.endpoint.file == "" {
		return "the JAAS entry"
	}
	return c.endpoint.String()
}

// get returns once suits accepts a value, at once if that is the one at hand. Otherwise it hastens a fetch.
// If even one that began after the call gives nothing that suits, the error is nil.
func (c *cache[T]) get(ctx context.Context, suits func(T) bool) (suited bool, err error) {
	var tried *fetched[T]
	for needed := 0; ; {
		c.mu.Lock()
		if needed == 0 {
			needed = c.started + 1
			c.startIfDueLocked()
		}
		latest, ended := c.latest, c.ended
		c.mu.Unlock()

		if latest != nil && latest != tried && (latest.expires.IsZero() || time.Now().Before(latest.expires)) && suits(latest.value) {
			return true, nil
		}
		tried = latest
		if done, err := c.hasten(ctx, ended, needed); err != nil {
			return false, c.explain(err)
		} else if done {
			return false, nil
		}
	}
}

// hasten takes one step towards the end of fetch number needed, unless one has ended since the caller looked.
func (c *cache[T]) hasten(ctx context.Context, seen, needed int) (done bool, err error) {
	c.mu.Lock()
	switch {
	case c.ended != seen:
		c.mu.Unlock()
		return false, nil
	case c.stopped:
		done, err = true, errStopped
	case c.ended >= needed, c.err != nil && c.flight == nil:
		done, err = true, c.err
	default:
		c.startLocked()
	}
	flight, pause := c.flight, time.Until(c.notBefore)
	c.mu.Unlock()
	if done {
		return true, err
	}
	var paused <-chan time.Time
	if flight == nil {
		paused = time.After(pause)
	}
	select {
	case <-flight:
	case <-paused:
	case <-ctx.Done():
		return true, errors.New("it has not answered yet")
	}
	return false, nil
}

// refreshIfOlder starts a fetch, unless one began within that time.
func (c *cache[T]) refreshIfOlder(age time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.began) >= age {
		c.startLocked()
	}
}

func (c *cache[T]) startIfDueLocked() {
	doubtful := (c.skew != nil || c.took > slowAfter) && time.Since(c.began) > recheckAfter
	if c.latest == nil || c.err != nil || doubtful || !time.Now().Before(c.latest.refreshAt) {
		c.startLocked()
	}
}

func (c *cache[T]) startLocked() {
	if c.stopped || c.flight != nil || time.Now().Before(c.notBefore) {
		return
	}
	var ctx context.Context
	ctx, c.cancel = context.WithCancel(context.Background())
	c.started, c.began, c.flight = c.started+1, time.Now(), make(chan struct{})
	go func() { c.finish(c.fetch(ctx)) }()
}

func (c *cache[T]) finish(result *fetched[T], skew, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.stopped:
	case err != nil && (c.err == nil || errors.Is(err, errRefused) != errors.Is(c.err, errRefused)):
		c.logger.Warn().Str("from", c.peer()).Err(err).Msgf("cannot get %s; trying again", c.what)
	case err == nil && c.err != nil:
		c.logger.Info().Str("from", c.peer()).Msgf("got %s again", c.what)
	}
	if result != nil {
		c.latest = result
	}
	c.ended, c.took, c.err, c.skew = c.started, time.Since(c.began), err, skew
	if c.notBefore = c.began.Add(c.pause); err == nil {
		c.retryIn = 0
	} else {
		c.retryIn = min(max(2*c.retryIn, c.backoff), c.maxBackoff)
		c.notBefore = time.Now().Add(max(c.retryIn, time.Until(c.notBefore)))
	}
	c.cancel()
	close(c.flight)
	c.flight = nil
}

// Maintain starts a fetch if one is due, and tells the doctor how things stand.
func (c *cache[T]) Maintain() {
	c.warned.Do(func() {
		for _, warning := range c.warnings {
			c.logger.Warn().Msg(warning)
		}
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.startIfDueLocked()
	now := map[trouble.Kind]error{trouble.ClockSkew: c.skew}
	switch waited := time.Since(c.began); {
	case errors.Is(c.err, errRefused):
		now[trouble.Refused] = fmt.Errorf("asked for %s, %w", c.what, c.err)
	case c.err != nil:
		now[trouble.Away] = fmt.Errorf("cannot get %s: %w", c.what, c.err)
	case c.flight != nil && waited > slowAfter:
		now[trouble.Slow] = fmt.Errorf("a request for %s has been waiting for %s", c.what, waited.Round(time.Second))
	case c.took > slowAfter:
		now[trouble.Slow] = fmt.Errorf("the last request for %s took %s", c.what, c.took.Round(time.Second))
	}
	for _, kind := range trouble.Kinds {
		if cause := now[kind]; cause != nil {
			c.trouble.Report(kind, c.peer(), cause)
		} else {
			c.trouble.Clear(c.peer(), kind)
		}
	}
}

// Check makes a request of its own, and returns what is wrong with the issuer.
func (c *cache[T]) Check(ctx context.Context) error {
	_, skew, err := c.fetch(ctx)
	if err != nil {
		return c.explain(err)
	} else if skew != nil {
		return fmt.Errorf("%s: %w", c.peer(), skew)
	}
	return nil
}

// Stop ends the fetch in progress, and allows no other.
func (c *cache[T]) Stop() {
	c.mu.Lock()
	c.stopped = true
	flight := c.flight
	if flight != nil {
		c.cancel()
	}
	c.mu.Unlock()
	if flight != nil && c.endpoint.url != "" { // the reading of a file cannot be cut short
		<-flight
	}
	c.trouble.Clear(c.peer())
}
