package cli

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kiruna-sdk/kiruna/drain"
)

// budgetFlags are --max-parallel and --budget.
type budgetFlags struct {
	all       budgetValue
	byPattern patternBudgetsValue
}

func (f *budgetFlags) register(flags *pflag.FlagSet) {
	flags.Var(&f.all, "max-parallel", "instances of a job that may be down at once: a `number`, or a percentage such as 25%")
	flags.Var(&f.byPattern, "budget", "the same for the jobs that match, as `pattern=number`, such as 'shop/*/*=25%'; may be repeated")
}

func (f budgetFlags) apply(opts drain.Options) drain.Options {
	opts.MaxParallel, opts.MaxParallelPercent, opts.Budgets = f.all.MaxParallel, f.all.MaxParallelPercent, f.byPattern.budgets
	return opts
}

type budgetValue struct {
	drain.Budget
	text string
}

func (v *budgetValue) Type() string   { return "budget" }
func (v *budgetValue) String() string { return cmp.Or(v.text, "1") }

func (v *budgetValue) Set(s string) (err error) {
	v.text = s
	v.Budget, err = drain.ParseBudget(s)
	return err
}

type patternBudgetsValue struct {
	budgets []drain.PatternBudget
	texts   []string
}

func (v *patternBudgetsValue) Type() string   { return "budgets" }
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
