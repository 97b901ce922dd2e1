package accounting

import (
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/clients"
)

// requestLog writes a line for each request of some clients, until its time or its lines run out.
type requestLog struct {
	ledger *Ledger
	filter clients.Filter
	until  time.Time

	mu    sync.Mutex
	timer *time.Timer
	ended bool
	lines int
	// thisSecond counts the lines since secondBegan, and skipped the requests left out since the last line.
	secondBegan         time.Time
	thisSecond, skipped int
}

// OrderLog carries out an order that has been checked. It returns the request log before and after, or nil for none.
func (l *Ledger) OrderLog(order clients.LogOrder) (before, after *clients.RequestLog) {
	var next *requestLog
	reason := "it was stopped"
	if !order.Stop {
		next, reason = &requestLog{ledger: l, filter: order.Filter, until: time.Now().Add(order.Duration)}, "another took its place"
		next.mu.Lock()
		next.timer = time.AfterFunc(order.Duration, func() { next.end("its time is up") })
		next.mu.Unlock()
	}
	after = next.state()
	old := l.requestLog.Swap(next)
	before = old.state()
	if old != nil {
		old.end(reason)
	}
	return before, after
}

// Close ends the request log.
func (l *Ledger) Close() { l.OrderLog(clients.LogOrder{Stop: true}) }

func (r *requestLog) state() *clients.RequestLog {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return nil
	}
	return &clients.RequestLog{Filter: r.filter, Until: r.until, Lines: r.lines}
}

// event passes any log level, since an operator has asked for it.
func (r *requestLog) event() *zerolog.Event {
	return r.ledger.options.Logger.Log().Stringer(zerolog.LevelFieldName, zerolog.InfoLevel)
}

func (r *requestLog) end(reason string) {
	r.ledger.requestLog.CompareAndSwap(r, nil)
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.ended {
		r.ended = true
		r.timer.Stop()
		r.event().Str("reason", reason).Int("lines", r.lines).Int("skipped", r.skipped).Msg("the request log has ended")
	}
}

// admit reports whether there is room for one more line, and how many requests were left out before it.
func (r *requestLog) admit() (skipped int, room, last bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := time.Now(); now.Sub(r.secondBegan) >= time.Second {
		r.secondBegan, r.thisSecond = now, 0
	}
	if r.ended || r.lines >= clients.MaxLogLines || r.thisSecond >= clients.MaxLogLinesPerSecond {
		r.skipped++
		return 0, false, false
	}
	r.lines++
	r.thisSecond++
	skipped, r.skipped = r.skipped, 0
	return skipped, true, r.lines == clients.MaxLogLines
}

// maxLoggedNames bounds each list of names in a line.
const maxLoggedNames = 10

// logLine is what is kept of a request until its response.
type logLine struct {
	log            *requestLog
	id             clients.Identity
	version        int16
	correlationID  int32
	bytes, skipped int

	topics, groups, transactionalIDs []string
}

// begin returns nil if the line is left out.
func (l *logLine) begin(r Request) *logLine {
	skipped, room, last := l.log.admit()
	if !room {
		return nil
	}
	if last {
		l.log.end("it has reached its limit of lines")
	}
	l.version, l.correlationID, l.bytes, l.skipped = r.Body.GetVersion(), r.CorrelationID, r.Bytes, skipped
	l.gather(reflect.ValueOf(r.Body), "")
	return l
}

// gather takes names out of a message. It reads only the fields listed here, so never a record or a secret.
func (l *logLine) gather(v reflect.Value, field string) {
	add := func(names *[]string, name string) {
		if name = clean(name); name != "" && len(*names) < maxLoggedNames && !slices.Contains(*names, name) {
			*names = append(*names, name)
		}
	}
	switch v.Kind() {
	case reflect.Pointer:
		l.gather(v.Elem(), field)
	case reflect.Struct:
		for i := range v.NumField() {
			if f := v.Type().Field(i); f.IsExported() && f.Name != "Partitions" {
				l.gather(v.Field(i), f.Name)
			}
		}
	case reflect.Slice:
		for i := range min(v.Len(), maxLoggedNames) {
			l.gather(v.Index(i), field)
		}
	case reflect.Array:
		if id, ok := v.Interface().([16]byte); ok && field == "TopicID" && id != [16]byte{} {
			add(&l.topics, l.log.ledger.options.TopicName(id))
		}
	case reflect.String:
		switch field {
		case "Topic", "TopicNames":
			add(&l.topics, v.String())
		case "Group", "Groups":
			add(&l.groups, v.String())
		case "TransactionID", "TransactionalID", "TransactionalIDs":
			add(&l.transactionalIDs, v.String())
		}
	}
}

func (l *logLine) write(t *Ticket, response kmsg.Response, bytes int, code int16, took time.Duration) {
	if t.kind == FetchConsumer || t.kind == FetchFollower { // a request in a session may name no topic
		l.gather(reflect.ValueOf(response), "")
	}
	event := l.log.event().Stringer("request", t.kind).Int16("version", l.version).Int32("correlation_id", l.correlationID).
		Str("principal", l.id.Principal).Str("client_id", l.id.ClientID).Str("address", l.id.Address).
		Int("bytes_in", l.bytes).Int("bytes_out", bytes).Float64("took_ms", float64(took.Microseconds())/1000)
	for i, names := range [][]string{l.topics, l.groups, l.transactionalIDs} {
		if len(names) > 0 {
			event.Strs([...]string{"topics", "groups", "transactional_ids"}[i], names)
		}
	}
	if code != 0 {
		event.Str("error", ErrorName(code))
	}
	if t.Throttle > 0 {
		event.Int64("throttled_ms", t.Throttle.Milliseconds())
	}
	if l.skipped > 0 {
		event.Int("skipped", l.skipped)
	}
	event.Msg("served a request")
}
