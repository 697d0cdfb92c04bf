package app

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Rule refuses some uses of a command's flags.
type Rule func(*pflag.FlagSet) error

// SetRules has the rules checked before the command runs, and so before any request.
func SetRules(cmd *cobra.Command, rules ...Rule) {
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		for _, check := range rules {
			if err := check(cmd.Flags()); err != nil {
				return err
			}
		}
		return nil
	}
}

// given reports whether a flag is on the command line, and not as --flag=false.
func given(flags *pflag.FlagSet, name string) bool {
	f := flags.Lookup(name)
	return f.Changed && (f.Value.Type() != "bool" || f.Value.String() == "true")
}

// Excludes refuses a flag together with any of the others.
func Excludes(name string, others ...string) Rule {
	return func(flags *pflag.FlagSet) error {
		for _, other := range others {
			if given(flags, name) && given(flags, other) {
				return fmt.Errorf("--%s cannot be used with --%s", name, other)
			}
		}
		return nil
	}
}

// OneOf demands at least one of the flags.
func OneOf(names ...string) Rule {
	return func(flags *pflag.FlagSet) error {
		if !slices.ContainsFunc(names, func(name string) bool { return given(flags, name) }) {
			return fmt.Errorf("give --%s", strings.Join(names, " or --"))
		}
		return nil
	}
}

// Explained adds to a rule's refusal the reason, or the way out.
func Explained(check Rule, why string) Rule {
	return func(flags *pflag.FlagSet) error {
		if err := check(flags); err != nil {
			return fmt.Errorf("%w: %s", err, why)
		}
		return nil
	}
}

// Positive refuses a zero that would be taken to mean the default.
func Positive(name string) Rule {
	return func(flags *pflag.FlagSet) error {
		if f := flags.Lookup(name); f.Changed && slices.Contains([]string{"0", "0s"}, f.Value.String()) {
			return fmt.Errorf("--%s must be more than 0", name)
		}
		return nil
	}
}

// checkValues is the rule of every command. It refuses numbers that can be no amount, and the empty value that an
// unset shell variable leaves: were that taken as absent, --url "$URL" would act on the environment's cluster.
func checkValues(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(f *pflag.Flag) {
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		numeric := slices.Contains([]string{"duration", "int", "int32", "float64"}, f.Value.Type())
		switch {
		case len(values) == 0 || slices.ContainsFunc(values, func(v string) bool { return strings.TrimSpace(v) == "" }):
			err = fmt.Errorf("--%s is empty", f.Name)
		case numeric && !unicode.IsDigit(rune(values[0][0])): // "-1", "NaN" or "+Inf"
			err = fmt.Errorf("--%s must be 0 or more, not %s", f.Name, values[0])
		}
	})
	return err
}

// Literally keeps a flag's 0s from meaning the SDK's default.
func Literally(d time.Duration) time.Duration { return max(d, time.Nanosecond) }

// Megabytes is the value of a flag that takes a size as a job file does.
type Megabytes int64

func (m *Megabytes) String() string { return fmt.Sprint(int64(*m)) }

// Type names the value in the flag's help.
func (m *Megabytes) Type() string { return "size" }

// Set reads a size.
func (m *Megabytes) Set(written string) error {
	n, err := text.ParseSize(written, "MB")
	if n < 0 {
		return errors.New("must be 0 or more")
	}
	*m = Megabytes(n)
	return err
}
