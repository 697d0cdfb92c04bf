package cli

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// rule refuses some uses of a command's flags.
type rule func(*pflag.FlagSet) error

// setRules has the rules checked before the command runs, and so before any request.
func setRules(cmd *cobra.Command, rules ...rule) {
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

// excludes refuses a flag together with any of the others.
func excludes(name string, others ...string) rule {
	return func(flags *pflag.FlagSet) error {
		for _, other := range others {
			if given(flags, name) && given(flags, other) {
				return fmt.Errorf("--%s cannot be used with --%s", name, other)
			}
		}
		return nil
	}
}

// oneOf demands at least one of the flags.
func oneOf(names ...string) rule {
	return func(flags *pflag.FlagSet) error {
		if !slices.ContainsFunc(names, func(name string) bool { return given(flags, name) }) {
			return fmt.Errorf("give --%s", strings.Join(names, " or --"))
		}
		return nil
	}
}

// explained adds to a rule's refusal the reason, or the way out.
func explained(check rule, why string) rule {
	return func(flags *pflag.FlagSet) error {
		if err := check(flags); err != nil {
			return fmt.Errorf("%w: %s", err, why)
		}
		return nil
	}
}

// positive refuses a zero that would be taken to mean the default.
func positive(name string) rule {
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
