package cli

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna/internal/cli/app"
)

func completionCommand(a *app.App) *cobra.Command {
	var cmd *cobra.Command
	generators := map[string]func(io.Writer) error{
		"bash":       func(w io.Writer) error { return cmd.Root().GenBashCompletionV2(w, true) },
		"zsh":        func(w io.Writer) error { return cmd.Root().GenZshCompletion(w) },
		"fish":       func(w io.Writer) error { return cmd.Root().GenFishCompletion(w, true) },
		"powershell": func(w io.Writer) error { return cmd.Root().GenPowerShellCompletionWithDesc(w) },
	}
	shells := slices.Sorted(maps.Keys(generators))
	cmd = a.Command("completion SHELL", "Print a script that completes commands, jobs and hosts", 1, 1, func(_ context.Context, args []string) error {
		generate, ok := generators[args[0]]
		if !ok {
			return app.Usagef("the shell must be one of %s, not %q", strings.Join(shells, ", "), args[0])
		}
		if !a.Out.JSON {
			return generate(a.Out)
		}
		var script strings.Builder
		if err := generate(&script); err != nil {
			return err
		}
		a.Out.Emit(struct {
			Script string `json:"script"`
		}{script.String()})
		return nil
	})
	cmd.Example = "  source <(kiruna completion bash)\n  source <(kiruna completion zsh)\n  kiruna completion fish | source"
	cmd.ValidArgsFunction = cobra.FixedCompletions(shells, cobra.ShellCompDirectiveNoFileComp)
	return cmd
}
