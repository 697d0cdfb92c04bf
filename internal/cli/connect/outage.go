package connect

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/leader"
	"github.com/kiruna-sdk/kiruna/internal/lease"
)

const (
	outageGrace  = 500 * time.Millisecond // a failure is not reported if the next attempt succeeds
	outageRepeat = 30 * time.Second
)

// ReportOutages returns options under which a client says, through notef, why it is kept waiting.
func ReportOutages(notef func(format string, args ...any)) []kiruna.Option {
	o := &outage{notef: notef}
	return []kiruna.Option{kiruna.WithAttemptHook(o.attempted), kiruna.WithLogger(slog.New(o))}
}

// outage gets failed requests as a hook. As a log handler it also gets slow ones, calls that found no leader, and
// warnings about leases.
type outage struct {
	notef func(format string, args ...any)

	mu    sync.Mutex
	why   string      // the last failure; empty while the scheduler answers
	timer *time.Timer // for the next note
	noted bool
}

func (o *outage) attempted(ctx context.Context, attempt kiruna.Attempt) {
	switch attempt.Outcome {
	case kiruna.OutcomeOK, kiruna.OutcomeRefused:
		o.answered()
	case kiruna.OutcomeUnavailable, kiruna.OutcomeUnknown:
		if ctx.Err() == nil {
			o.failed(attempt.Err.Error(), false)
		}
	}
}

func (o *outage) answered() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.why != "" {
		o.timer.Stop()
	}
	if o.noted {
		o.notef("The scheduler answers again.")
	}
	o.why, o.noted = "", false
}

// failed records a failure, which is reported at once, or after outageGrace unless the scheduler answers first.
func (o *outage) failed(why string, atOnce bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.why == "" {
		o.timer = time.AfterFunc(outageGrace, func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.note()
		})
	}
	o.why = why
	if atOnce && !o.noted {
		o.note()
	}
}

// note needs o.mu.
func (o *outage) note() {
	if o.why != "" {
		o.notef("Waiting for the scheduler: %s", o.why)
		o.noted = true
		o.timer.Reset(outageRepeat)
	}
}

func (o *outage) Handle(_ context.Context, record slog.Record) error {
	record.Attrs(func(attr slog.Attr) bool {
		if warning, ok := attr.Value.Any().(lease.Warning); ok {
			o.notef("warning: %s", warning)
		} else if attr.Key == "error" {
			_, hasWaited := attr.Value.Any().(leader.Silence)
			o.failed(attr.Value.String(), hasWaited)
		}
		return true
	})
	return nil
}

func (o *outage) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (o *outage) WithAttrs([]slog.Attr) slog.Handler               { return o }
func (o *outage) WithGroup(string) slog.Handler                    { return o }
