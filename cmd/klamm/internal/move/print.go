package move

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
)

const planRows = 20

// Print writes the moves that copy or drop data, each broker's share, and a summary.
func (p *Plan) Print(out io.Writer) {
	copies := slices.DeleteFunc(slices.Clone(p.Moves), func(s Step) bool { return len(s.To) == len(s.From) && len(cluster.Without(s.To, s.From)) == 0 })
	slices.SortStableFunc(copies, func(a, b Step) int { return cmp.Compare(b.Bytes, a.Bytes) })
	if len(copies) > 0 {
		moves := show.NewTable("PARTITION", "FROM", "TO", "COPIES")
		for _, s := range copies[:min(len(copies), planRows)] {
			moves.Row(s.ID, s.From, s.To, s.Bytes)
		}
		moves.Write(out)
		if len(copies) > planRows {
			fmt.Fprintf(out, "and %d more, none larger; --json lists them\n", len(copies)-planRows)
		}
		fmt.Fprintln(out)
	}
	headings := []string{"BROKER", "RACK", "REPLICAS", "LEADERS", "SIZE", "TRAFFIC/S"}
	if p.basis.traffic == nil {
		headings = headings[:len(headings)-1]
	}
	brokers := show.NewTable(headings...)
	for _, s := range p.Brokers {
		brokers.Row([]any{
			s.Broker, s.Rack, change(s.Before.Replicas, s.After.Replicas), change(s.Before.Leaders, s.After.Leaders),
			change(s.Before.Bytes, s.After.Bytes), change(s.Before.Traffic, s.After.Traffic),
		}[:len(headings)]...)
	}
	brokers.Write(out)
	fmt.Fprintln(out)
	if len(p.Dirs) > 0 {
		dirs := show.NewTable("BROKER", "LOG DIR", "SIZE")
		for _, d := range p.Dirs {
			dirs.Row(d.Broker, d.Dir, change(d.Before, d.After))
		}
		dirs.Write(out)
		fmt.Fprintln(out)
	}
	p.printSummary(out, copies)
}

func (p *Plan) printSummary(out io.Writer, copies []Step) {
	speed := "with no throttle"
	if p.Throttle > 0 {
		speed = fmt.Sprintf("at up to %v/s for each broker", p.Throttle)
	}
	started, dropped, withinBrokers := 0, 0, show.Size(0)
	for _, s := range copies {
		if dropped += max(0, len(s.From)-len(s.To)); s.Started {
			started++
		}
	}
	for _, s := range p.DirMoves {
		if withinBrokers += s.Bytes; s.Started {
			started++
		}
	}
	if moved := slices.DeleteFunc(slices.Clone(copies), func(s Step) bool { return len(cluster.Without(s.To, s.From)) == 0 }); len(moved) > 0 {
		fmt.Fprintf(out, "Move %s, copying %v %s.\n", show.Count(len(moved), "partition"), p.Bytes, speed)
	}
	if dropped > 0 {
		fmt.Fprintf(out, "Delete %s.\n", show.Count(dropped, "replica"))
	}
	if len(p.DirMoves) > 0 {
		fmt.Fprintf(out, "Move %s between log dirs, copying %v %s.\n", show.Count(len(p.DirMoves), "replica"), withinBrokers, speed)
	}
	if started > 0 {
		fmt.Fprintf(out, "Already under way: %d.\n", started)
	}
	if p.resuming {
		fmt.Fprintln(out, "No new move is planned until those have finished.")
	}
	if leaders := len(p.Moves) - len(copies) + len(p.Elections); leaders > 0 {
		fmt.Fprintf(out, "Change the leader of %s, which copies nothing.\n", show.Count(leaders, "partition"))
	}
	if p.OldThrottle {
		fmt.Fprintln(out, "Remove the replication throttle that is set now.")
	}
	if p.Empty() {
		fmt.Fprintln(out, "Nothing to move.")
	}
}

func change[T comparable](before, after T) string {
	if before == after {
		return fmt.Sprint(before)
	}
	return fmt.Sprint(before, " -> ", after)
}
