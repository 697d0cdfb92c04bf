package host

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/input"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// hostChoice is the ways of naming hosts.
type hostChoice struct {
	args  []string
	file  string
	self  bool
	where []string // ATTRIBUTE=VALUE

	// confirmPrefix, if set, lets an argument be the start of a host's name.
	confirmPrefix func(ctx context.Context, prefix, host string) error
}

// hostsCommand returns a command that takes hosts as arguments, from a file, as --self, or by --where.
func (a commands) hostsCommand(use, short string, run func(context.Context, hostChoice) error) *cobra.Command {
	var choice hostChoice
	cmd := a.Command(use, short, 0, app.Many, func(ctx context.Context, args []string) error {
		for _, arg := range args {
			choice.args = append(choice.args, strings.Split(arg, ",")...)
		}
		if choice.self && (len(args) > 0 || choice.file != "") {
			return app.Usagef("--self cannot be used with other hosts")
		}
		return run(ctx, choice)
	})
	cmd.Flags().StringVar(&choice.file, "hosts-file", "", "read hosts from this `file`, or from standard input for -")
	cmd.Flags().BoolVar(&choice.self, "self", false, "the host that this command runs on")
	cmd.Flags().StringArrayVar(&choice.where, "where", nil,
		"only the hosts with this `attribute=value`, such as rack=rack-1; may be repeated")
	cmd.ValidArgsFunction = a.CompleteHosts
	return cmd
}

// named reports whether any host was given by name.
func (c hostChoice) named() bool { return len(c.args) > 0 || c.file != "" || c.self }

// names returns the hosts as they were given.
func (c hostChoice) names(ctx context.Context) (names []string, err error) {
	switch {
	case !c.named():
		return nil, errors.New("name hosts, or give --hosts-file, --self or --where")
	case c.self:
		name, err := os.Hostname()
		return []string{name}, err
	case c.file != "":
		names, err = input.Await(ctx, func() ([]string, error) { return input.Hosts(c.file) })
	}
	for _, arg := range c.args {
		err = cmp.Or(err, input.CheckHost(arg))
	}
	return append(names, c.args...), err
}

// connectToHosts connects, and returns the scheduler's own names for the chosen hosts, sorted.
func (a commands) connectToHosts(ctx context.Context, choice hostChoice) ([]string, error) {
	if len(choice.where) == 0 {
		return a.connectToNamedHosts(ctx, choice)
	}
	hosts, err := a.selectHosts(ctx, choice)
	if err == nil && len(hosts) == 0 {
		err = app.NotFoundf("no host matches --where %s", strings.Join(choice.where, " --where "))
	}
	return app.HostNames(hosts), err
}

// selectHosts connects, and returns the hosts that match --where, out of those named or else of all.
func (a commands) selectHosts(ctx context.Context, choice hostChoice) ([]kiruna.Host, error) {
	selector, err := drain.ParseSelector(choice.where...)
	if err != nil {
		return nil, app.Usagef("--where: %w", err)
	}
	var names []string
	if choice.named() {
		names, err = a.connectToNamedHosts(ctx, choice)
	} else {
		err = a.Connect(ctx)
	}
	if err != nil {
		return nil, err
	}
	hosts, err := a.Client.Hosts(ctx)
	return slices.DeleteFunc(hosts, func(h kiruna.Host) bool {
		_, named := slices.BinarySearch(names, h.Name)
		return choice.named() && !named || !selector.Match(h)
	}), err
}

func (a commands) connectToNamedHosts(ctx context.Context, choice hostChoice) ([]string, error) {
	names, err := choice.names(ctx)
	if err != nil {
		return nil, app.InputError(ctx, err)
	}
	if err := a.Connect(ctx); err != nil {
		return nil, err
	}
	// A name that the scheduler knows is never taken for the start of another.
	modes, err := a.Client.MaintenanceStatus(ctx, names...)
	if !errors.Is(err, kiruna.ErrNotFound) {
		return slices.Sorted(maps.Keys(modes)), err
	}
	known, err := app.KnownHosts(ctx, a.Client)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	names = slices.Compact(names)
	for i, name := range names {
		if _, exact := modes[name]; !exact {
			if names[i], err = choice.resolve(ctx, name, known); err != nil {
				return nil, err
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// resolve finds the one known host that a name stands for.
func (c hostChoice) resolve(ctx context.Context, name string, known []string) (string, error) {
	matching := func(match func(host, name string) bool) []string {
		return slices.DeleteFunc(slices.Clone(known), func(host string) bool {
			return !match(strings.ToLower(host), strings.ToLower(name))
		})
	}
	same := matching(func(host, name string) bool {
		// A machine and Mesos may differ on whether its name has the domain.
		return host == name || c.self && (strings.HasPrefix(host, name+".") || strings.HasPrefix(name, host+"."))
	})
	longer := matching(strings.HasPrefix)
	mayBePrefix := c.confirmPrefix != nil && slices.Contains(c.args, name)
	switch {
	case len(same) == 1:
		return same[0], nil
	case len(same) > 1:
		return "", app.Usagef("%q could be any of %s", name, text.List(same, ", "))
	case len(longer) == 0:
		return "", app.NotFoundf("the scheduler knows no host %q", name)
	case !mayBePrefix:
		return "", app.NotFoundf("the scheduler knows no host %q; give a full name, such as %s",
			name, text.List(longer, ", "))
	case len(longer) > 1:
		return "", app.Usagef("%q is the start of %d hosts: %s", name, len(longer), text.List(longer, ", "))
	}
	return longer[0], c.confirmPrefix(ctx, name, longer[0])
}
