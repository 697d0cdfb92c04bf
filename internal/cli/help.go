package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kiruna-sdk/kiruna/internal/cli/app"
)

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

func setUpHelp(a *app.App, root *cobra.Command) {
	root.SetFlagErrorFunc(flagError)
	root.SetUsageFunc(func(cmd *cobra.Command) error { return printUsage(a, cmd) })
	root.SetHelpCommand(&cobra.Command{
		Use:   "help [COMMAND]",
		Short: "Explain a command",
		RunE: func(_ *cobra.Command, args []string) error {
			cmd, rest, err := root.Find(args)
			if err != nil {
				return err
			}
			if len(rest) > 0 {
				return app.UnknownCommand(cmd, rest)
			}
			return cmd.Help()
		},
	})
}

// printUsage lists the connection flags once, for the root, rather than under every command.
func printUsage(a *app.App, cmd *cobra.Command) error {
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

	fmt.Fprintf(w, "\nFlags:\n%s\n", ownFlags(a, cmd).FlagUsagesWrapped(80))
	if cmd.HasParent() {
		fmt.Fprintln(w, "Run 'kiruna --help' for the flags that find the scheduler and log in.")
		return nil
	}
	fmt.Fprintf(w, "Connection flags (each has a variable too: AURORA_URL, AURORA_ZK_PATH, ...):\n%s\n%s\n",
		a.Settings.Flags.FlagUsagesWrapped(80), app.ExitCodesHelp)
	return nil
}

// ownFlags returns a command's flags, less those of the connection.
func ownFlags(a *app.App, cmd *cobra.Command) *pflag.FlagSet {
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	own.SortFlags = false
	for _, flags := range []*pflag.FlagSet{cmd.LocalFlags(), cmd.InheritedFlags()} {
		flags.VisitAll(func(f *pflag.Flag) {
			if f.Name != "help" && a.Settings.Flags.Lookup(f.Name) == nil {
				own.AddFlag(f)
			}
		})
	}
	return own
}

// briefUsage returns the lines that follow a refused command line: enough to mend most, without the whole help.
func briefUsage(a *app.App, cmd *cobra.Command) []string {
	more := fmt.Sprintf("Run '%s --help' for more.", cmd.CommandPath())
	if cmd.HasSubCommands() {
		return []string{more}
	}
	flags := "Flags:"
	ownFlags(a, cmd).VisitAll(func(f *pflag.Flag) { flags += " --" + f.Name })
	return []string{fmt.Sprintf("Usage: %s %s", cmd.Parent().CommandPath(), cmd.Use), flags, more}
}
