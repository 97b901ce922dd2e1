package main

import (
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestOneFaultOfEachKind(t *testing.T) {
	o, err := newOptions(1, len(faults), "klamm,klamm,klamm", "")
	harness.Check(t, err)
	run(t, o)
}
