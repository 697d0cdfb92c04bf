package cli

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// many is as many arguments as there are.
const many = math.MaxInt

// group returns a command that only holds others. Left to itself, cobra would answer a misspelt one with help and
// exit code 0.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.ArbitraryArgs, RunE: unknownCommand, SuggestionsMinimumDistance: 2}
	cmd.FParseErrWhitelist.UnknownFlags = true // they are the misspelt command's, and the lesser mistake
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.AddCommand(commands...)
	return cmd
}

func unknownCommand(parent *cobra.Command, args []string) error {
	if len(args) == 0 {
		return fmt.Errorf("name a command: %s", commandNames(parent))
	}
	if near := parent.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %q?", args[0], near[0])
	}
	return fmt.Errorf("unknown command %q; want one of %s", args[0], commandNames(parent))
}

func commandNames(parent *cobra.Command) string {
	var names []string
	for _, cmd := range parent.Commands() {
		if cmd.IsAvailableCommand() {
			names = append(names, cmd.Name())
		}
	}
	return strings.Join(names, ", ")
}

func argumentCount(least, most int) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return errors.New("too few arguments")
		case len(args) > most:
			return errors.New("too many arguments")
		}
		return nil
	}
}

// flagError never repeats what follows an unknown flag, which may be a password.
func flagError(cmd *cobra.Command, err error) error {
	var (
		invalid *pflag.InvalidValueError
		unknown *pflag.NotExistError
	)
	switch {
	case errors.As(err, &invalid) && invalid.GetFlag().Value.Type() == "duration":
		return fmt.Errorf("--%s wants a time with its unit, such as 30s or 1h, not %q", invalid.GetFlag().Name, invalid.GetValue())
	case !errors.As(err, &unknown):
		return err
	case unknown.GetSpecifiedName() == "password":
		return errors.New("a password is never an argument: set AURORA_PASSWORD or use --password-file")
	case cmd.Flags().Lookup(unknown.GetSpecifiedShortnames()) != nil:
		return fmt.Errorf("write --%s, with two dashes", unknown.GetSpecifiedShortnames())
	case len(unknown.GetSpecifiedShortnames()) > 1:
		return fmt.Errorf("unknown flag: -%s (long flags take two dashes, as in --yes)", unknown.GetSpecifiedName())
	}
	return err
}

func (a *app) setUpHelp(root *cobra.Command) {
	root.SetFlagErrorFunc(flagError)
	root.SetUsageFunc(a.printUsage)
	root.SetHelpCommand(&cobra.Command{
		Use:   "help [COMMAND]",
		Short: "Explain a command",
		RunE: func(_ *cobra.Command, args []string) error {
			cmd, rest, err := root.Find(args)
			if err != nil {
				return err
			}
			if len(rest) > 0 {
				return unknownCommand(cmd, rest)
			}
			return cmd.Help()
		},
	})
}

// printUsage lists the connection flags once, for the root, rather than under every command.
func (a *app) printUsage(cmd *cobra.Command) error {
	w := cmd.OutOrStdout()
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintf(w, "Usage:\n  %s COMMAND\n\nCommands:\n", cmd.CommandPath())
		for _, sub := range cmd.Commands() {
			if sub.IsAvailableCommand() {
				fmt.Fprintf(w, "  %-11s %s\n", sub.Name(), sub.Short)
			}
		}
	} else {
		fmt.Fprintf(w, "Usage:\n  %s\n", cmd.UseLine())
	}
	if cmd.HasExample() {
		fmt.Fprintf(w, "\nExamples:\n%s\n", cmd.Example)
	}

	fmt.Fprintf(w, "\nFlags:\n%s\n", a.ownFlags(cmd).FlagUsagesWrapped(80))
	if cmd.HasParent() {
		fmt.Fprintln(w, "Run 'kiruna --help' for the flags that find the scheduler and log in.")
		return nil
	}
	fmt.Fprintf(w, "Connection flags (each has a variable too: AURORA_URL, AURORA_ZK_PATH, ...):\n%s\n%s\n",
		a.settings.Flags.FlagUsagesWrapped(80), exitCodesHelp)
	return nil
}

// ownFlags returns a command's flags, less those of the connection.
func (a *app) ownFlags(cmd *cobra.Command) *pflag.FlagSet {
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	own.SortFlags = false
	for _, flags := range []*pflag.FlagSet{cmd.LocalFlags(), cmd.InheritedFlags()} {
		flags.VisitAll(func(f *pflag.Flag) {
			if f.Name != "help" && a.settings.Flags.Lookup(f.Name) == nil {
				own.AddFlag(f)
			}
		})
	}
	return own
}

// briefUsage returns the lines that follow a refused command line: enough to mend most, without the whole help.
func (a *app) briefUsage(cmd *cobra.Command) []string {
	more := fmt.Sprintf("Run '%s --help' for more.", cmd.CommandPath())
	if cmd.HasSubCommands() {
		return []string{more}
	}
	flags := "Flags:"
	a.ownFlags(cmd).VisitAll(func(f *pflag.Flag) { flags += " --" + f.Name })
	return []string{fmt.Sprintf("Usage: %s %s", cmd.Parent().CommandPath(), cmd.Use), flags, more}
}
