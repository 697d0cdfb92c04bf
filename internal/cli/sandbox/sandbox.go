// Package sandbox is the command that serves a fake scheduler.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/connect"
	"github.com/kiruna-sdk/kiruna/internal/cli/input"
)

type commands struct{ *app.App }

const maxSandboxHosts = 10_000

type sandboxFlags struct {
	listen, advertise, announce []string
	announcePath                string
	hosts                       int
	requireLogin                bool
	failoverEvery, failoverGap  time.Duration
	offerFilter                 time.Duration
}

type sandboxJSON struct {
	Type string   `json:"type"`
	URLs []string `json:"urls"`
}

// Command returns the sandbox command.
func Command(shared *app.App) *cobra.Command {
	a := commands{shared}
	var f sandboxFlags
	cmd := a.Command("sandbox", "Serve a fake scheduler to try things on", 0, 0, func(ctx context.Context, _ []string) error {
		return a.sandbox(ctx, f)
	})
	cmd.Long = `Serve a fake scheduler until Ctrl-C. It keeps its state in memory, and runs no
commands: a task whose command contains CRASH fails, one with FINISH finishes
unless it is a service, and one with SLOWKILL takes 3 s to die. Each process
prints a few lines, for 'kiruna job logs' to show.`
	flags := cmd.Flags()
	flags.StringSliceVar(&f.listen, "listen", []string{"127.0.0.1:8081"}, "an endpoint on each of these `addresses`; port 0 takes a free one")
	flags.StringSliceVar(&f.advertise, "advertise", nil, "the endpoints' `addresses` in redirects and ZooKeeper")
	flags.StringSliceVar(&f.announce, "announce", nil, "announce the leader on these ZooKeeper `servers`")
	flags.StringVar(&f.announcePath, "announce-path", connect.DefaultZooKeeperPath, "under this `node`")
	flags.IntVar(&f.hosts, "hosts", 12, "how many hosts to simulate")
	flags.BoolVar(&f.requireLogin, "require-login", false, "demand the login of AURORA_USER and AURORA_PASSWORD")
	flags.DurationVar(&f.failoverEvery, "failover-every", 0, "change leader after leading this long")
	flags.DurationVar(&f.failoverGap, "failover-gap", time.Second, "time without a leader at each failover")
	flags.DurationVar(&f.offerFilter, "offer-filter", 0, "withhold a host's offer this long after each launch, as Mesos does for 5s")
	return cmd
}

func (a commands) sandbox(ctx context.Context, f sandboxFlags) error {
	opts, err := a.sandboxOptions(ctx, f)
	if err != nil {
		return app.InputError(ctx, err)
	}
	srv, err := input.Await(ctx, func() (*auroratest.Server, error) { return auroratest.Listen(opts...) })
	if err != nil {
		return err
	}
	defer srv.Close()

	a.Out.Emit(sandboxJSON{"sandbox", srv.URLs})
	a.Out.Printf("A fake scheduler with %s is listening on %s", app.Plural(f.hosts, "host"), srv.URL)
	a.Out.Printf("To use it, run this in another shell:")
	a.Out.Printf("")
	a.Out.Printf("  export AURORA_URL=%s", app.JoinCommas(srv.URLs))
	a.Out.Printf("  kiruna leader")
	a.Out.Printf("")
	a.Out.Printf("Ctrl-C stops it, and forgets everything.")

	return a.serveSandbox(ctx, srv, f)
}

// serveSandbox makes the failovers, and restarts a scheduler that the commit of a recovery has stopped.
func (a commands) serveSandbox(ctx context.Context, srv *auroratest.Server, f sandboxFlags) error {
	var failover <-chan time.Time
	if f.failoverEvery > 0 {
		failover = time.After(f.failoverEvery)
	}
	for restart := time.Tick(time.Second); ; {
		select {
		case <-failover:
			a.Out.Notef("Failing over: no leader for %v.", f.failoverGap)
			srv.Failover(f.failoverGap)
			failover = time.After(f.failoverGap + f.failoverEvery)
		case <-restart:
			for i := range srv.URLs {
				if err := srv.Restart(i); err != nil {
					return err
				}
			}
			if failover == nil && srv.Leader() == auroratest.NoLeader { // otherwise the next failover elects one
				srv.Failover(0)
			}
		case <-ctx.Done():
			if errors.Is(context.Cause(ctx), app.ErrInterrupted) {
				return nil
			}
			return context.Cause(ctx)
		}
	}
}

// sandboxOptions takes no address from the environment: AURORA_ZK may be that of a real cluster.
func (a commands) sandboxOptions(ctx context.Context, f sandboxFlags) ([]auroratest.Option, error) {
	if err := f.check(a.Settings); err != nil {
		return nil, err
	}
	opts := []auroratest.Option{
		auroratest.WithListenAddrs(f.listen...),
		auroratest.WithHosts(auroratest.Hosts(f.hosts)...),
		auroratest.WithCallLimit(0),
		auroratest.WithOfferFilter(f.offerFilter),
		auroratest.WithSimulatedOutput(),
		auroratest.WithObserverDelay(0),
	}
	if len(f.advertise) > 0 {
		opts = append(opts, auroratest.WithAdvertisedAddrs(f.advertise...))
	}
	if len(f.announce) > 0 {
		opts = append(opts, auroratest.WithZooKeeper(f.announcePath, f.announce...))
	}
	if !f.requireLogin {
		return opts, nil
	}
	return input.Await(ctx, func() ([]auroratest.Option, error) {
		user, password, err := a.Settings.Credentials()
		return append(opts, auroratest.WithLogin(user, password)), err
	})
}

func (f sandboxFlags) check(settings *connect.Settings) error {
	given := settings.Flags.Changed
	switch {
	case given("url") || given("zk") || given("cluster"):
		return errors.New("the sandbox connects to no scheduler: its addresses are --listen, --advertise and --announce")
	case (given("user") || given("password-file")) && !f.requireLogin:
		return errors.New("--user and --password-file need --require-login")
	case f.hosts < 1 || f.hosts > maxSandboxHosts:
		return fmt.Errorf("--hosts must be from 1 to %d", maxSandboxHosts)
	case len(f.advertise) > 0 && len(f.advertise) != len(f.listen):
		return fmt.Errorf("--advertise needs an address for each of --listen's %d", len(f.listen))
	}
	for _, address := range slices.Concat(f.listen, f.advertise) {
		_, port, err := net.SplitHostPort(address)
		if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
			return fmt.Errorf("%q is not an address such as 127.0.0.1:8081", address)
		}
	}
	return nil
}
