// Package ensemble assesses ZooKeeper's servers from their replies to four-letter commands: version,
// heap and the size of their files. By default a server answers only srvr, and no command shows
// whether it purges its logs. What cannot be checked is reported as such, never as fine.
//
// The package does no I/O and keeps no state, so it is safe for concurrent use. It is not a public
// API.
package ensemble

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// SafeVersion is the oldest release that keeps what it has committed (ZOOKEEPER-4643, ZOOKEEPER-4925).
const SafeVersion = "3.9.4"

const (
	// A server needs baseHeap, and heapPerZnode for each: twice what they were measured to take, to leave its collector room.
	baseHeap, heapPerZnode = 32 << 20, 1100
	// unpurgedBytes is more than the three snapshots that autopurge keeps, with their logs, usually take.
	unpurgedBytes = 10 << 30
)

// Commands are those whose replies Parse reads.
var Commands = []string{"srvr", "envi", "conf", "dirs"}

// Server is what one server reports. Fields that it does not report are zero.
type Server struct {
	Address                     string
	Version                     string
	Znodes, HeapBytes, LogBytes int64
}

var (
	versionLine = regexp.MustCompile(`(?m)^(?:Zookeeper version: |zookeeper\.version=)(\d+\.\d+\.\d+)`)
	znodesLine  = regexp.MustCompile(`(?m)^Node count: (\d+)`)
	heapLine    = regexp.MustCompile(`(?m)^os\.memory\.max=(\d+)MB`)
	// Snapshots and logs may share a folder, so the larger size counts, not the sum.
	sizeLine = regexp.MustCompile(`(?m)^(?:dataDirSize=|dataLogSize=|datadir_size: |logdir_size: )(\d+)`)
)

// Parse reads a server's replies, joined.
func Parse(address, replies string) Server {
	largest := func(line *regexp.Regexp) (most int64) {
		for _, match := range line.FindAllStringSubmatch(replies, -1) {
			n, _ := strconv.ParseInt(match[1], 10, 64)
			most = max(most, n)
		}
		return most
	}
	s := Server{Address: address, Znodes: largest(znodesLine), HeapBytes: largest(heapLine) << 20, LogBytes: largest(sizeLine)}
	if match := versionLine.FindStringSubmatch(replies); match != nil {
		s.Version = match[1]
	}
	return s
}

// IsSafe reports whether a version, such as "3.9.5", is SafeVersion or later.
func IsSafe(version string) bool {
	return slices.CompareFunc(strings.Split(version, "."), strings.Split(SafeVersion, "."), func(a, b string) int {
		x, _ := strconv.Atoi(a)
		y, _ := strconv.Atoi(b)
		return cmp.Compare(x, y)
	}) >= 0
}

// Fault is a problem that a server's replies show.
type Fault struct{ Kind, Server, Problem, Cause, Cure string }

// Assess returns what is wrong, and what the operator must check because the servers do not tell.
func Assess(servers []Server) (faults []Fault, toCheck []string) {
	var noVersion []string
	var noHeap, unpurged bool
	var need int64 = baseHeap
	for _, s := range servers {
		faults = append(faults, s.faults()...)
		if s.Version == "" {
			noVersion = append(noVersion, s.Address)
		}
		noHeap, unpurged, need = noHeap || s.HeapBytes == 0, unpurged || s.LogBytes > unpurgedBytes, max(need, s.heapNeeded())
	}
	if len(noVersion) > 0 {
		toCheck = append(toCheck, fmt.Sprintf("ZooKeeper at %s does not answer srvr with its version: check that it runs, and is %s or later", strings.Join(noVersion, ", "), SafeVersion))
	}
	if noHeap {
		toCheck = append(toCheck, fmt.Sprintf("ZooKeeper does not tell its heap: check that -Xmx is %d MiB or more, or add envi to its 4lw.commands.whitelist", need>>20))
	}
	if !unpurged {
		toCheck = append(toCheck, "ZooKeeper does not tell whether it purges old logs, which offset commits fill: check that zoo.cfg sets autopurge.purgeInterval")
	}
	return faults, toCheck
}

func (s Server) heapNeeded() int64 { return baseHeap + s.Znodes*heapPerZnode }

func (s Server) faults() (faults []Fault) {
	if s.Version != "" && !IsSafe(s.Version) {
		faults = append(faults, Fault{
			"unsafe-zookeeper", s.Address, fmt.Sprintf("ZooKeeper at %s is version %s, which is unsafe", s.Address, s.Version),
			"Older releases can forget what they have committed when servers fail in quick succession (ZOOKEEPER-4643, ZOOKEEPER-4925).",
			"Upgrade it to " + SafeVersion + " or later.",
		})
	}
	if s.HeapBytes > 0 && s.HeapBytes < s.heapNeeded() {
		faults = append(faults, Fault{
			"zookeeper-heap", s.Address, fmt.Sprintf("ZooKeeper at %s has too little heap: %d MiB for %d znodes", s.Address, s.HeapBytes>>20, s.Znodes),
			"It keeps every znode in memory, and each committed offset and assigned partition has one.",
			fmt.Sprintf("Raise its -Xmx to %d MiB or more.", s.heapNeeded()>>20),
		})
	}
	if s.LogBytes > unpurgedBytes {
		faults = append(faults, Fault{
			"zookeeper-not-purged", s.Address, fmt.Sprintf("ZooKeeper at %s holds %d GiB of transaction logs and snapshots", s.Address, s.LogBytes>>30),
			"As shipped it never purges them, and offset commits fill its disk.",
			"Set autopurge.purgeInterval=1 in its zoo.cfg, and restart it.",
		})
	}
	return faults
}
