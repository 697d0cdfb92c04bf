package host

import (
	"errors"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/connect"
	"github.com/kiruna-sdk/kiruna/zklock"
)

// budgetFlags are --max-parallel, --budget, --surge and --lock.
type budgetFlags struct {
	all       drain.Budget
	byPattern []drain.PatternBudget
	surge     []string
	lock      bool
	locker    drain.Locker // set by openLock
}

func (f *budgetFlags) register(flags *pflag.FlagSet) {
	flags.Var(&parsedFlag{"1", f.setMaxParallel}, "max-parallel",
		"instances of a job that may be down at once: a `number`, or a percentage such as 25%")
	flags.Var(&parsedFlag{"", f.addBudget}, "budget",
		"the same for the jobs that match, as `pattern=number`, such as 'shop/*/*=25%'; may be repeated")
	flags.StringArrayVar(&f.surge, "surge", nil,
		"start a spare before a task moves, for the jobs that match this `pattern`; may be repeated")
	flags.BoolVar(&f.lock, "lock", false,
		"take turns with other drains through ZooKeeper, where the scheduler refuses leases")
}

func (f budgetFlags) apply(opts drain.Options) drain.Options {
	opts.MaxParallel = f.all.MaxParallel
	opts.MaxParallelPercent = f.all.MaxParallelPercent
	opts.Budgets = f.byPattern
	opts.Surge = app.Convert(f.surge, func(s string) drain.Pattern { return drain.Pattern(s) })
	opts.Lock = f.locker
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

// parsedFlag is a flag that a function reads. It keeps its text, so that it is not taken for an empty one.
type parsedFlag struct {
	text  string
	parse func(string) error
}

func (v *parsedFlag) Type() string   { return "budget" }
func (v *parsedFlag) String() string { return v.text }

func (v *parsedFlag) Set(s string) error {
	v.text = s
	return v.parse(s)
}

func (f *budgetFlags) setMaxParallel(s string) (err error) {
	f.all, err = drain.ParseBudget(s)
	return err
}

func (f *budgetFlags) addBudget(s string) error {
	pattern, amount, ok := strings.Cut(s, "=")
	if !ok {
		return errors.New("want PATTERN=N or PATTERN=N%, such as 'shop/*/*=25%'")
	}
	budget, err := drain.ParseBudget(amount)
	f.byPattern = append(f.byPattern, drain.PatternBudget{Jobs: drain.Pattern(pattern), Budget: budget})
	return err
}
