package rpc

import (
	"context"
	"fmt"
)

// Guard is asked before each request of a write is sent, a resend included. Its error ends the call. Reads go on, so
// that the effect of a write whose reply was lost can still be looked for.
type Guard func() error

type guardKey struct{}

// WithGuard returns a context whose writes ask the guard, in place of any other. Nil lets all through.
func WithGuard(ctx context.Context, guard Guard) context.Context {
	return context.WithValue(ctx, guardKey{}, guard)
}

// CheckGuard returns an error if a request for the method may not be sent now.
func CheckGuard(ctx context.Context, method string) error {
	guard, _ := ctx.Value(guardKey{}).(Guard)
	if guard == nil || ClassOf(method) == Read {
		return nil
	}
	if err := guard(); err != nil {
		return fmt.Errorf("%s was not sent: %w", method, err)
	}
	return nil
}
