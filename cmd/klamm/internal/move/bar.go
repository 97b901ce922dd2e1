package move

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/klamm/klamm/broker/show"
)

const (
	barWidth = 20
	// logEvery spaces the lines that go to a file or a pipe.
	logEvery = 10 * time.Second
	// stallAfter is far longer than a throttle holds a replica back.
	stallAfter = time.Minute
)

type progress struct {
	moves, moved  int
	bytes, copied int64
}

// Bar shows progress: on one line of a terminal, and otherwise in a line now and then.
type Bar struct {
	Out      io.Writer
	Terminal bool

	first, best              progress
	began, advanced, printed time.Time
}

func (b *Bar) draw(at progress) {
	now := time.Now()
	if b.began.IsZero() {
		b.first, b.best, b.began, b.advanced = at, at, now, now
	}
	left := at.bytes - at.copied
	if at.moved > b.best.moved || left < b.best.bytes-b.best.copied {
		b.best, b.advanced = at, now
	}
	share := float64(at.moved) / float64(at.moves)
	if at.moved < at.moves && at.bytes > 0 {
		share = min(0.99, float64(at.copied)/float64(at.bytes))
	}
	filled := int(share * barWidth)
	line := fmt.Sprintf("[%s%s] %3d%%  %d/%d moves  %v of %v", strings.Repeat("#", filled), strings.Repeat("-", barWidth-filled),
		int(100*share), at.moved, at.moves, show.Size(at.copied), show.Size(at.bytes))
	switch gained, elapsed := b.first.bytes-b.first.copied-left, now.Sub(b.began); {
	case now.Sub(b.advanced) > stallAfter:
		line += "  stalled: try klamm doctor"
	case left > 0 && gained > 0 && elapsed > 2*time.Second:
		seconds := min(elapsed.Seconds()*float64(left)/float64(gained), 1e9)
		line += "  " + show.Age(time.Duration(seconds+1)*time.Second) + " left"
	}
	b.print(line, at.moved == at.moves)
}

func (b *Bar) showError(err error) {
	b.print(fmt.Sprintf("%.79s", "waiting for the cluster: "+show.Text(err.Error())), false)
}

func (b *Bar) print(line string, last bool) {
	if b.Terminal {
		fmt.Fprint(b.Out, "\r", line, "\x1b[K")
	} else if last || time.Since(b.printed) >= logEvery {
		b.printed = time.Now()
		fmt.Fprintln(b.Out, line)
	}
}

func (b *Bar) end() {
	if b.Terminal {
		fmt.Fprintln(b.Out)
	}
}
