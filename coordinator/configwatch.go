package coordinator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// WatchConfigs calls apply for every existing entity of those kinds before it
// returns. From then until Close it calls it from one goroutine for each entity
// that is created, changed or removed, the last with an empty config. Changes
// in quick succession may be merged. ctx bounds the first load only.
func (c *Client) WatchConfigs(ctx context.Context, kinds []string, apply func(kind, name string, config map[string]string)) error {
	w := &configWatch{apply: apply, logger: c.logger, applied: map[string]map[string]int64{}}
	for _, kind := range kinds {
		if !slices.Contains(configKinds, kind) {
			return fmt.Errorf("%q is not a kind of config entity", kind)
		}
		w.applied[kind] = map[string]int64{}
	}
	if err := c.retry(ctx, func(s *session.Session) error { return w.refresh(ctx, s) }); err != nil {
		w.close()
		return err
	}
	c.loops.Go(func() { w.run(c.life, c.keeper) })
	return nil
}

// configWatch watches the config znodes themselves, so it depends on no notice being posted or still being there.
type configWatch struct {
	apply  func(kind, name string, config map[string]string)
	logger zerolog.Logger
	// applied holds, by kind and name, the mzxid of what apply was last given.
	applied map[string]map[string]int64
	session *session.Session
	watcher *session.Watcher
	// current is set if everything has been read through the watcher since the last failure.
	current bool
}

func (w *configWatch) run(ctx context.Context, keeper *session.Keeper) {
	defer w.close()
	backoff := session.Backoff{Limit: 2 * time.Second}
	for {
		if w.current {
			backoff.Reset()
			select {
			case <-w.watcher.Changed():
			case <-w.session.Done():
			case <-ctx.Done():
			}
		} else {
			session.Pause(ctx, backoff.Next())
		}
		s, err := keeper.Session(ctx)
		if err != nil || ctx.Err() != nil {
			return
		}
		if err := w.refresh(ctx, s); err != nil && !errors.Is(err, ErrUnavailable) {
			w.logger.Warn().Err(err).Msg("cannot read dynamic configs; trying again")
		}
	}
}

func (w *configWatch) close() {
	if w.watcher != nil {
		w.watcher.Close()
	}
}

func (w *configWatch) refresh(ctx context.Context, s *session.Session) error {
	if s != w.session {
		w.close()
		w.session, w.watcher, w.current = s, s.NewWatcher(), false
	}
	stale, everything := w.watcher.Stale(), !w.current
	w.current = false
	if everything {
		if err := s.Sync(ctx); err != nil {
			return err
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(w.applied)) {
		if err := w.refreshKind(ctx, kind, func(watch session.Watch) bool { return everything || stale[watch] }); err != nil {
			return err
		}
	}
	w.current = true
	return nil
}

func (w *configWatch) refreshKind(ctx context.Context, kind string, isStale func(session.Watch) bool) error {
	applied, parent := w.applied[kind], znode.ConfigsPath+"/"+kind
	var names []string
	if isStale(session.Watch{Path: parent, Children: true}) {
		all, err := w.watcher.Children(ctx, parent)
		if err != nil {
			return err
		}
		names = slices.DeleteFunc(all, func(name string) bool { return applied[name] != 0 })
	}
	for name := range applied {
		if isStale(session.Watch{Path: znode.ConfigPath(kind, name)}) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	nodes := make([]session.Node, len(names))
	err := session.Each(ctx, len(names), func(ctx context.Context, i int) (err error) {
		nodes[i], err = w.watcher.GetExisting(ctx, znode.ConfigPath(kind, names[i]))
		return err
	})
	if err != nil {
		return err
	}
	for i, name := range names {
		if applied[name] == nodes[i].Stat.Mzxid {
			continue
		}
		if applied[name] = nodes[i].Stat.Mzxid; !nodes[i].Exists {
			delete(applied, name)
		}
		if config, malformed := znode.DecodeConfig(nodes[i].Data); malformed != nil {
			w.logger.Error().Str("path", znode.ConfigPath(kind, name)).Err(malformed).Msg("ignoring a malformed znode")
		} else {
			w.apply(kind, name, config)
		}
	}
	return nil
}
