package cli

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/input"
)

// completionTimeout is the longest that a press of Tab can take.
const completionTimeout = 1500 * time.Millisecond

func (a *app) completionCommand() *cobra.Command {
	var cmd *cobra.Command
	generators := map[string]func(io.Writer) error{
		"bash":       func(w io.Writer) error { return cmd.Root().GenBashCompletionV2(w, true) },
		"zsh":        func(w io.Writer) error { return cmd.Root().GenZshCompletion(w) },
		"fish":       func(w io.Writer) error { return cmd.Root().GenFishCompletion(w, true) },
		"powershell": func(w io.Writer) error { return cmd.Root().GenPowerShellCompletionWithDesc(w) },
	}
	shells := slices.Sorted(maps.Keys(generators))
	cmd = a.command("completion SHELL", "Print a script that completes commands, jobs and hosts", 1, 1, func(_ context.Context, args []string) error {
		generate, ok := generators[args[0]]
		if !ok {
			return usagef("the shell must be one of %s, not %q", strings.Join(shells, ", "), args[0])
		}
		if !a.out.JSON {
			return generate(a.out)
		}
		var script strings.Builder
		if err := generate(&script); err != nil {
			return err
		}
		a.out.Emit(struct {
			Script string `json:"script"`
		}{script.String()})
		return nil
	})
	cmd.Example = "  source <(kiruna completion bash)\n  source <(kiruna completion zsh)\n  kiruna completion fish | source"
	cmd.ValidArgsFunction = cobra.FixedCompletions(shells, cobra.ShellCompDirectiveNoFileComp)
	return cmd
}

// completeFrom completes a word from a list, or not at all if that fails or is slow. Shells evaluate what they are offered,
// so a name with anything odd in it is left out.
func completeFrom(cmd *cobra.Command, typed string, list func(context.Context) ([]string, error)) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	names, _ := input.Await(ctx, func() ([]string, error) { return list(ctx) })
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) || !shellWord.MatchString(name) })
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

// askScheduler lists names with a separate client, which prints nothing.
func (a *app) askScheduler(ctx context.Context, list func(context.Context, *kiruna.Client) ([]string, error)) ([]string, error) {
	opts, release, err := a.settings.Options()
	if err != nil {
		return nil, err
	}
	defer release()
	client, err := kiruna.NewClient(opts...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return list(ctx, client)
}

func (a *app) completeClusters(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return completeFrom(cmd, typed, func(context.Context) ([]string, error) {
		clusters, err := a.settings.Clusters()
		return slices.Collect(maps.Keys(clusters)), err
	})
}

// useTypedCluster chooses the cluster that a word starts with, and returns that start, or "" if it names none.
func (a *app) useTypedCluster(typed string) string {
	if cluster, _, ok := strings.Cut(typed, "/"); ok && a.settings.IsCluster(cluster) && a.settings.UseCluster(cluster) == nil {
		return cluster + "/"
	}
	return ""
}

// completeJobs offers live jobs as the first argument, behind their cluster if that has been typed.
func (a *app) completeJobs(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return completeFrom(cmd, typed, func(ctx context.Context) ([]string, error) {
		prefix, role := a.useTypedCluster(typed), ""
		if before, _, ok := strings.Cut(strings.TrimPrefix(typed, prefix), "/"); ok {
			role = before
		}
		return a.askScheduler(ctx, func(ctx context.Context, c *kiruna.Client) (keys []string, err error) {
			jobs, err := c.GetJobs(ctx, role)
			for _, job := range jobs {
				keys = append(keys, prefix+kiruna.FormatJobKey(*job.Key))
			}
			return keys, err
		})
	})
}

func (a *app) completeRoles(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return completeFrom(cmd, typed, func(ctx context.Context) ([]string, error) {
		prefix := a.useTypedCluster(typed)
		return a.askScheduler(ctx, func(ctx context.Context, c *kiruna.Client) (roles []string, err error) {
			summaries, err := c.GetRoleSummary(ctx)
			for _, summary := range summaries {
				roles = append(roles, prefix+summary.Role)
			}
			return roles, err
		})
	})
}

func (a *app) completeHosts(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return completeFrom(cmd, typed, func(ctx context.Context) ([]string, error) {
		hosts, err := a.askScheduler(ctx, knownHosts)
		return slices.DeleteFunc(hosts, func(host string) bool { return slices.Contains(args, host) }), err
	})
}
