package rpc

import "context"

type listenerKey struct{}

// WithListener returns a context whose calls give the listener the outcome of each try, on the caller's goroutine.
func WithListener(ctx context.Context, listener func(error)) context.Context {
	return context.WithValue(ctx, listenerKey{}, listener)
}

// TellListener passes on the outcome of a try, unless the context has ended.
func TellListener(ctx context.Context, err error) {
	if listener, ok := ctx.Value(listenerKey{}).(func(error)); ok && ctx.Err() == nil {
		listener(err)
	}
}
