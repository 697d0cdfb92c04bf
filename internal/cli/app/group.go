package app

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"
)

// Many is as many arguments as there are.
const Many = math.MaxInt

// Group returns a command that only holds others. Left to itself, cobra would answer a misspelt one with help and
// exit code 0.
func Group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.ArbitraryArgs, RunE: UnknownCommand, SuggestionsMinimumDistance: 2}
	cmd.FParseErrWhitelist.UnknownFlags = true // they are the misspelt command's, and the lesser mistake
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.AddCommand(commands...)
	return cmd
}

// UnknownCommand returns the error for a command that is missing or misspelt.
func UnknownCommand(parent *cobra.Command, args []string) error {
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
