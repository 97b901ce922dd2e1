// Package cli tests the klamm binary as a user meets it: flags, settings, messages,
// signals, exit status, and the cluster of `klamm dev`.
package cli
