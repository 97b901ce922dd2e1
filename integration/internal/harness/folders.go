package harness

import (
	"fmt"
	"os"
	"slices"
)

// WaitForFolders waits until exactly those brokers have the partition on disk.
func (c *Cluster) WaitForFolders(topic string, partition int32, want ...int32) {
	c.t.Helper()
	Eventually(c.t, fmt.Sprintf("%s-%d is on %v", topic, partition, want), func() error {
		for _, b := range c.Brokers {
			if _, err := os.Stat(b.PartitionDir(topic, partition)); (err == nil) != slices.Contains(want, b.ID) {
				return fmt.Errorf("%s has its folder: %v", b, err == nil)
			}
		}
		return nil
	})
}
