package offsets

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestAWriteIsWaitedForItsWholeTimeout(t *testing.T) {
	const timeout = 5 * time.Second
	synctest.Test(t, func(t *testing.T) {
		l := &Ledger{options: Options{Timeout: timeout}}
		l.life, l.stop = context.WithCancel(t.Context())
		deadlines := map[context.Context]bool{}
		for range 1000 {
			w, began := &Write{}, time.Now()
			l.begin(w)
			deadlines[w.deadline] = true
			go func() {
				err := w.Wait(t.Context())
				if took := time.Since(began); !errors.Is(err, errTimeout) || took < timeout || took > timeout+timeout/deadlineSteps {
					t.Errorf("%v after %v", err, took)
				}
			}()
			time.Sleep(timeout / 1000)
		}
		if len(deadlines) > deadlineSteps {
			t.Errorf("%d deadlines within one timeout", len(deadlines))
		}

		time.Sleep(2 * timeout)
		w := &Write{}
		l.begin(w)
		l.stop()
		if err := w.Wait(t.Context()); !errors.Is(err, ErrClosed) {
			t.Errorf("closing gave %v", err)
		}
	})
}
