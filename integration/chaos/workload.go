package main

import (
	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
)

// A workload runs clients on goroutines of its own from its start until Verify,
// and stops them in a Cleanup too. Its methods are called on the driver's goroutine.
type workload interface {
	// WaitForProgress returns once work begun after the call has succeeded. It is
	// called between faults, with everything healed.
	WaitForProgress()
	// Verify stops the clients and reports each broken promise with Errorf.
	Verify()
}

// workloads all start on a healthy cluster and run side by side. The first must also make progress during some faults.
var workloads = []func(harness.T, *harness.Cluster) workload{
	startLedger,
	startGroups,
	startTransactions,
	startMembers,
}

const (
	ledgerTopic      = "ledger"
	ledgerPartitions = 3
)

func startLedger(t harness.T, c *harness.Cluster) workload {
	c.CreateTopic(ledgerTopic, ledgerPartitions, 3, "segment.bytes=262144")
	return ledger.Start(t, c, ledgerTopic)
}
