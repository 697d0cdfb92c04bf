package app

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/input"
)

// completionTimeout is the longest that a press of Tab can take.
const completionTimeout = 1500 * time.Millisecond

// completeFrom completes a word from a list, or not at all if that fails or is slow. Shells evaluate what they are offered,
// so a name with anything odd in it is left out.
func completeFrom(cmd *cobra.Command, typed string, list func(context.Context) ([]string, error)) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	names, _ := input.Await(ctx, func() ([]string, error) { return list(ctx) })
	names = slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasPrefix(name, typed) || shellescape.Quote(name) != name
	})
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

// askScheduler lists names with a separate client, which prints nothing.
func (a *App) askScheduler(ctx context.Context, list func(context.Context, *kiruna.Client) ([]string, error)) ([]string, error) {
	opts, release, err := a.Settings.Options()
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

// CompleteClusters offers the names in clusters.json.
func (a *App) CompleteClusters(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return completeFrom(cmd, typed, func(context.Context) ([]string, error) {
		clusters, err := a.Settings.Clusters()
		return slices.Collect(maps.Keys(clusters)), err
	})
}

// useTypedCluster chooses the cluster that a word starts with, and returns that start, or "" if it names none.
func (a *App) useTypedCluster(typed string) string {
	if cluster, _, ok := strings.Cut(typed, "/"); ok && a.Settings.IsCluster(cluster) && a.Settings.UseCluster(cluster) == nil {
		return cluster + "/"
	}
	return ""
}

// CompleteJobs offers live jobs as the first argument, behind their cluster if that has been typed.
func (a *App) CompleteJobs(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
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

// CompleteRoles offers the roles that have jobs, as the first argument.
func (a *App) CompleteRoles(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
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

// CompleteHosts offers the hosts that have not been named yet.
func (a *App) CompleteHosts(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return completeFrom(cmd, typed, func(ctx context.Context) ([]string, error) {
		hosts, err := a.askScheduler(ctx, KnownHosts)
		return slices.DeleteFunc(hosts, func(host string) bool { return slices.Contains(args, host) }), err
	})
}

// HostNames returns the names of hosts.
func HostNames(hosts []kiruna.Host) []string {
	return Convert(hosts, func(h kiruna.Host) string { return h.Name })
}

// KnownHosts returns the names of all hosts, sorted.
func KnownHosts(ctx context.Context, c *kiruna.Client) ([]string, error) {
	hosts, err := c.Hosts(ctx)
	return HostNames(hosts), err
}
