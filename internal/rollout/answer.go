package rollout

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/kiruna-sdk/kiruna/internal/effect"
)

// gateRejected starts the message of a rollback that a gate has decided by itself. Later releases read it, so it
// cannot change.
const gateRejected = "The gate rejected batch "

// NoStrategyMessage goes on the rollback of an update whose scheduler knows no strategies. It is no person's.
const NoStrategyMessage = gateRejected + "1: this scheduler can neither pause between batches nor vary their size"

// Answer is what a gate says besides its decision. It travels in the gate's context.
type Answer struct {
	mu       sync.Mutex
	who, why string
	expires  bool
}

type answerKey struct{}

// WithAnswer returns the context for one call of a gate, and the answer that the gate may fill in.
func WithAnswer(ctx context.Context) (context.Context, *Answer) {
	a := new(Answer)
	return context.WithValue(ctx, answerKey{}, a), a
}

// useAnswer does nothing outside a gate.
func useAnswer(ctx context.Context, use func(*Answer)) {
	if a, ok := ctx.Value(answerKey{}).(*Answer); ok {
		a.mu.Lock()
		defer a.mu.Unlock()
		use(a)
	}
}

// Decided records who decided, and why.
func Decided(ctx context.Context, who, why string) {
	useAnswer(ctx, func(a *Answer) { a.who, a.why = who, why })
}

// Decider returns whom a gate has named so far.
func Decider(ctx context.Context) (who string) {
	useAnswer(ctx, func(a *Answer) { who = a.who })
	return who
}

// AskAgainIfLate makes a gate's Continue count only for the moment. If the resume cannot be sent at once, or the
// scheduler pauses again at the same point, the gate is asked again.
func AskAgainIfLate(ctx context.Context) {
	useAnswer(ctx, func(a *Answer) { a.expires = true })
}

// Expires reports whether the gate has called [AskAgainIfLate].
func (a *Answer) Expires() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.expires
}

// Approval returns the message for the resume after a batch.
func (a *Answer) Approval(batch int) string {
	return a.message("Batch approved", fmt.Sprintf("Batch %d approved by ", batch))
}

// Rejection returns the message for the rollback after a batch.
func (a *Answer) Rejection(batch int) string {
	return a.message(fmt.Sprint(gateRejected, batch), fmt.Sprintf("Batch %d rejected by ", batch))
}

func (a *Answer) message(unnamed, named string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	message := unnamed
	if a.who != "" {
		message = named + a.who
	}
	if a.why != "" {
		message += ": " + a.why
	}
	return message
}

// GateReason reports whether a rollback's message is that of a gate which named no person, and returns its reason.
func GateReason(message string) (why string, byGate bool) {
	rest, byGate := strings.CutPrefix(effect.WithoutToken(message), gateRejected)
	if byGate {
		_, why, _ = strings.Cut(rest, ": ")
	}
	return why, byGate
}
