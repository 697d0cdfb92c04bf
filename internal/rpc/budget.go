package rpc

import (
	"context"
	"time"
)

const (
	retryBurst       = 100                   // retries that may go at once
	retryInterval    = 20 * time.Millisecond // between retries once those are spent
	retriesPerAnswer = 2
)

// Budget keeps a client's callers from overloading a scheduler that is down or recovering. It delays retries and
// never refuses one. Each answer allows two more, so a backlog clears as fast as the scheduler serves it.
type Budget struct {
	tokens chan struct{}
	next   chan struct{} // held by the one caller who is waiting for retryInterval to pass
}

// NewBudget returns a full budget.
func NewBudget() *Budget {
	b := &Budget{tokens: make(chan struct{}, retryBurst), next: make(chan struct{}, 1)}
	for range retryBurst {
		b.tokens <- struct{}{}
	}
	return b
}

// Spend waits until a retry may go, and reports false if ctx ends first.
func (b *Budget) Spend(ctx context.Context) bool {
	select {
	case <-b.tokens:
	case b.next <- struct{}{}:
		select {
		case <-b.tokens:
		case <-time.After(retryInterval):
		case <-ctx.Done():
		}
		<-b.next
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Refill records an answer from the scheduler.
func (b *Budget) Refill() {
	for range retriesPerAnswer {
		select {
		case b.tokens <- struct{}{}:
		default:
		}
	}
}
