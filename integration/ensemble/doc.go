// Package ensemble tests that klamm never harms ZooKeeper, and that no record is lost to it.
package ensemble
