package metadata

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/errcode"
)

// The topics in which the brokers keep their own state.
const (
	OffsetsTopic      = "__consumer_offsets"
	TransactionsTopic = "__transaction_state"
)

// MaxTopicName leaves room for a partition number in a file name of 255 bytes.
const MaxTopicName = 249

// IsInternal reports whether a topic is one that only brokers write.
func IsInternal(topic string) bool { return topic == OffsetsTopic || topic == TransactionsTopic }

// CheckTopicName refuses what is unsafe as the name of a folder and of a znode.
func CheckTopicName(name string) error {
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("._-", r)
	}
	switch {
	case name == "" || name == "." || name == "..":
		return errcode.New(kerr.InvalidTopicException, "a topic cannot be named %q", name)
	case len(name) > MaxTopicName:
		return errcode.New(kerr.InvalidTopicException, "a topic name has at most %d characters, not %d", MaxTopicName, len(name))
	case strings.ContainsFunc(name, illegal):
		return errcode.New(kerr.InvalidTopicException, "topic name %q may hold only ASCII letters, digits, '.', '_' and '-'", name)
	}
	return nil
}
