package app

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// StopOnSignal ends the context at the first signal. A second one kills the process.
func (a *App) StopOnSignal(ctx context.Context, stop context.CancelCauseFunc) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // so that a closed pipe is an error to report
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		defer signal.Stop(signals)
		for ctx.Err() == nil {
			select {
			case s := <-signals:
				if s != os.Interrupt || !a.handleInterrupt() {
					stop(ErrInterrupted)
				}
			case <-ctx.Done():
			}
		}
	}()
}

// OnInterrupt offers each Ctrl-C to a function, on another goroutine. One that it has handled ends no context.
func (a *App) OnInterrupt(handle func() (handled bool)) { a.onInterrupt.Store(&handle) }

func (a *App) handleInterrupt() bool {
	handle := a.onInterrupt.Load()
	return handle != nil && (*handle)()
}
