package roll

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

const defaultSettle = 2 * time.Minute

// Options says how to roll. [Run] needs Exec and StateFile.
type Options struct {
	// Exec is the command. It is called for a host that is drained. Calls for the hosts of one group may run at once.
	//
	// An error means that it failed, and may be tried again. But if ctx has ended, or the error matches
	// kiruna.ErrOutcomeUnknown, nobody knows whether it did its work: see [UnknownError].
	Exec func(ctx context.Context, host string) error
	// StateFile is the path of the file that holds the [State]. Its lock is the same path with ".lock" added.
	StateFile string
	// Settle is how long a host may take to go down after its command has returned. It stays drained for that long,
	// unless it is seen to go down and come back. Zero means two minutes. For a command that takes no host down, give a
	// nanosecond, which also skips the minute for which the first tasks on rolled hosts are watched.
	Settle time.Duration

	// Gate, if set, is asked before each group is drained, and may take as long as it likes. An error is a no: the roll
	// stops there, with an error that matches the gate's and kiruna.ErrHeld, and a rerun asks again.
	Gate func(ctx context.Context, next Group) error
	// IgnoreCrashes names the jobs whose crashes don't stop the roll: see [ErrCrashing].
	IgnoreCrashes []drain.Pattern

	// GroupBy is an attribute, such as "rack". Hosts with the same value are taken together, and a host with no value or
	// several is taken alone. Without it, every host is.
	GroupBy string
	// IncludeMarked also rolls the hosts that someone else has in maintenance, and so returns them to service. Without it
	// they are left as they are, and the roll ends with [ErrMarked].
	IncludeMarked bool

	// Drain has the budgets, spares and lock of each group's drain, and its OnEvent gets the drain's events. Its
	// MinHealthy also applies to the pinned jobs of a host that has returned. It cannot have Deadline, PostDrain or
	// IgnoreSystem.
	Drain drain.Options
	// Deadline is how long each group may drain before the tasks that remain are forced off. Zero means for ever.
	Deadline time.Duration
	// ReturnTimeout is how long a host may be down after its command, and how long a group's pinned jobs may then take
	// to be healthy. After either, the roll stops with [ErrNotBack]. Zero means for ever.
	ReturnTimeout time.Duration

	// Succeeded and Failed say what became of commands whose end was never seen. The first hosts go on as after a
	// success, and may also be failed hosts that were mended by hand. The second get the command again.
	Succeeded, Failed []string
	// Skip names hosts that the roll gives up for good, and leaves as they are, drained or not.
	Skip []string

	// OnEvent, if set, gets every event in order. No two calls of it and Drain.OnEvent overlap, and the roll waits for
	// both.
	OnEvent func(Event)
}

// Validate reports what is wrong with the options. [Run] and [Plan] call it before any request.
func (o Options) Validate() error {
	switch {
	case !o.Drain.Deadline.IsZero() || o.Drain.PostDrain != nil:
		return usagef("a roll sets the drain's Deadline and PostDrain itself: give it Deadline and Exec")
	case o.Drain.IgnoreSystem:
		return usagef("a roll cannot ignore system jobs, since it runs the command only on an empty host")
	case min(o.Deadline, o.ReturnTimeout, o.Settle) < 0:
		return usagef("a time is negative: Deadline %v, ReturnTimeout %v, Settle %v",
			o.Deadline, o.ReturnTimeout, o.Settle)
	}
	if err := task.CheckPatterns(o.IgnoreCrashes...); err != nil {
		return usagef("%w", err)
	}
	for _, host := range slices.Concat(o.Succeeded, o.Failed) {
		if slices.Contains(o.Skip, host) || slices.Contains(o.Succeeded, host) && slices.Contains(o.Failed, host) {
			return usagef("%s can be only one of succeeded, failed and skipped", text.Escape(host))
		}
	}
	return o.Drain.Validate()
}

func (o Options) minHealthy() time.Duration {
	return cmp.Or(o.Drain.MinHealthy, availability.DefaultMinAge)
}

func (o Options) settle() time.Duration { return cmp.Or(o.Settle, defaultSettle) }

// drainOptions returns the options for the drain of a group that begins now.
func (o Options) drainOptions() drain.Options {
	opts := o.Drain
	opts.StopPinned = true
	if o.Deadline > 0 {
		opts.Deadline = time.Now().Add(o.Deadline)
	}
	return opts
}
