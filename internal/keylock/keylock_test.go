package keylock

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestOneHolderForEachKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			locks   Map[int]
			callers sync.WaitGroup
		)
		start := time.Now()
		for i := range 10 {
			callers.Go(func() {
				if err := locks.Lock(t.Context(), i%2); err != nil {
					t.Error(err)
				}
				time.Sleep(time.Second)
				locks.Unlock(i % 2)
			})
		}
		callers.Wait()
		if took := time.Since(start); took != 5*time.Second || len(locks.held) > 0 {
			t.Errorf("five callers on each of two keys took %v, and left %d locks", took, len(locks.held))
		}
	})
}

func TestWaitEndsWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks Map[string]
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if first, second := locks.Lock(ctx, "a"), locks.Lock(ctx, "a"); first != nil || !errors.Is(second, context.DeadlineExceeded) {
			t.Fatalf("got %v, then %v", first, second)
		}
		locks.Unlock("a")
		if err := locks.Lock(t.Context(), "a"); err != nil {
			t.Error(err)
		}
	})
}
