package lastseen

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// runFile holds a coordinator.RunCounter, in a fixed size so that it can be written on a full disk.
const runFile = "klamm.run"

// Run returns the lowest run counter of any log dir, since any one of them may have been restored from
// an older copy.
func (s *Store) Run() (lowest int64) {
	for i, content := range s.logs.ReadFileFromEachDir(runFile) {
		// The number is there twice, so that damage cannot raise it.
		first, second, _ := strings.Cut(strings.TrimSpace(string(content)), " ")
		run, err := strconv.ParseInt(first, 10, 63)
		if err != nil || first != second {
			run = 0
		}
		if i == 0 || run < lowest {
			lowest = run
		}
	}
	return lowest
}

// SetRun writes the number in every log dir.
func (s *Store) SetRun(run int64) error {
	return errors.Join(s.logs.OverwriteNote(runFile, fmt.Appendf(nil, "%019d %019[1]d\n", run)), s.logs.SyncNote(runFile))
}
