package host

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/connect"
	"github.com/kiruna-sdk/kiruna/zklock"
)

// budgetFlags are --max-parallel, --budget, --surge and --lock.
type budgetFlags struct {
	all       budgetValue
	byPattern patternBudgetsValue
	surge     []string
	lock      bool
	locker    drain.Locker // set by openLock
}

func (f *budgetFlags) register(flags *pflag.FlagSet) {
	flags.Var(&f.all, "max-parallel", "instances of a job that may be down at once: a `number`, or a percentage such as 25%")
	flags.Var(&f.byPattern, "budget", "the same for the jobs that match, as `pattern=number`, such as 'shop/*/*=25%'; may be repeated")
	flags.StringArrayVar(&f.surge, "surge", nil, "start a spare before a task moves, for the jobs that match this `pattern`; may be repeated")
	flags.BoolVar(&f.lock, "lock", false, "share the budget with other drains that give --lock, through ZooKeeper")
}

func (f budgetFlags) apply(opts drain.Options) drain.Options {
	opts.MaxParallel, opts.MaxParallelPercent, opts.Budgets = f.all.MaxParallel, f.all.MaxParallelPercent, f.byPattern.budgets
	opts.Surge, opts.Lock = app.Convert(f.surge, func(s string) drain.Pattern { return drain.Pattern(s) }), f.locker
	return opts
}

// openLock finds the lock, if --lock is given. It must come before apply, and makes no request.
func (f *budgetFlags) openLock(settings *connect.Settings) error {
	if !f.lock {
		return nil
	}
	servers, port, path, err := settings.ZooKeeper()
	if err != nil {
		return app.UsageError(err)
	}
	if len(servers) == 0 {
		return app.Usagef("--lock needs the cluster's ZooKeeper: connect with --zk, or with a --cluster that has one")
	}
	lock, err := zklock.New(path, servers, port)
	if err != nil {
		return app.UsageError(err)
	}
	f.locker = lock
	return nil
}

type budgetValue struct {
	drain.Budget
	text string
}

func (v *budgetValue) Type() string { return "budget" }

func (v *budgetValue) String() string { return cmp.Or(v.text, "1") }

// Set reads a number as any int flag does, for which 0x10 is 16 and 010 is 8.
func (v *budgetValue) Set(s string) (err error) {
	v.text = s
	if !strings.HasSuffix(s, "%") {
		n, err := strconv.ParseInt(s, 0, 0)
		if err != nil {
			return fmt.Errorf("%q is neither a number nor a percentage", s)
		}
		s = strconv.FormatInt(n, 10)
	}
	v.Budget, err = drain.ParseBudget(s)
	return err
}

type patternBudgetsValue struct {
	budgets []drain.PatternBudget
	texts   []string
}

func (v *patternBudgetsValue) Type() string { return "budgets" }

func (v *patternBudgetsValue) String() string { return strings.Join(v.texts, " ") }

func (v *patternBudgetsValue) Set(s string) error {
	pattern, amount, ok := strings.Cut(s, "=")
	if !ok {
		return errors.New("want PATTERN=N or PATTERN=N%, such as 'shop/*/*=25%'")
	}
	budget, err := drain.ParseBudget(amount)
	v.budgets, v.texts = append(v.budgets, drain.PatternBudget{Jobs: drain.Pattern(pattern), Budget: budget}), append(v.texts, s)
	return err
}
