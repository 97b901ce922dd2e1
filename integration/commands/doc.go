// Package commands tests the operator's commands, such as klamm status and klamm
// doctor, by running the binary against real clusters of klamm and Java brokers.
package commands
