package cluster

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/sched"
)

// AskEach calls ask for each of those brokers concurrently, and returns results and errors by broker.
// It does not retry.
func AskEach[T any](client *kgo.Client, brokers []int32, ask func(id int32, broker kmsg.Requestor) (T, error)) (map[int32]T, map[int32]error) {
	answers, failures := map[int32]T{}, map[int32]error{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, id := range brokers {
		asking.Go(func() {
			answer, err := ask(id, client.Broker(int(id)))
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failures[id] = err
			} else {
				answers[id] = answer
			}
		})
	}
	asking.Wait()
	return answers, failures
}

// Await repeats check until it passes or the timeout ends, and returns its last error.
func Await(ctx context.Context, timeout time.Duration, check func() error) error {
	deadline := time.Now().Add(timeout)
	for delay := 20 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		err := check()
		if err == nil || time.Now().After(deadline) || !sched.Sleep(ctx, delay) {
			return err
		}
	}
}
