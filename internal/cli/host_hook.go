package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// hookOutcome is what became of one host's --post-drain command.
type hookOutcome string

const (
	hookOK      hookOutcome = "ok"
	hookFailed  hookOutcome = "failed"
	hookSkipped hookOutcome = "skipped"
)

// postDrain runs the --post-drain command for one host at a time, beside the drain, so that neither a slow command nor
// a stuck host holds up the others. A host's turn comes when it is drained and its tasks are healthy elsewhere.
type postDrain struct {
	*app
	command string // empty for none

	hosts map[string]*hostMoves
	queue chan string

	// These are the worker's until it closes idle.
	idle     chan struct{}
	outcomes map[string]hookOutcome
}

type hostMoves struct {
	underway        map[movedInstance]bool
	drained, queued bool
}

type movedInstance struct {
	job aurora.JobKey
	id  int32
}

func (a *app) startPostDrain(ctx context.Context, command string, hosts int) *postDrain {
	p := &postDrain{app: a, command: command}
	if command == "" {
		return p
	}
	p.hosts, p.outcomes = map[string]*hostMoves{}, map[string]hookOutcome{}
	p.queue, p.idle = make(chan string, hosts), make(chan struct{})
	go func() {
		defer close(p.idle)
		for host := range p.queue {
			p.outcomes[host] = p.run(ctx, host)
		}
	}()
	return p
}

func (p *postDrain) observe(e drain.Event) {
	if p.command == "" || e.Host == "" {
		return
	}
	moves, instance := p.movesOf(e.Host), movedInstance{e.Task.Job, e.Task.Instance}
	switch e.Kind {
	case drain.EventTaskMarked, drain.EventForced, drain.EventReplaced:
		moves.underway[instance] = true
	case drain.EventMigrated:
		delete(moves.underway, instance)
	case drain.EventHostDrained, drain.EventHostCancelled:
		moves.drained = e.Kind == drain.EventHostDrained
	}
	if moves.drained && len(moves.underway) == 0 {
		p.enqueue(e.Host)
	}
}

// hasTaken reports whether a host's turn has come.
func (p *postDrain) hasTaken(host string) bool { return p.hosts[host] != nil && p.hosts[host].queued }

func (p *postDrain) movesOf(host string) *hostMoves {
	if p.hosts[host] == nil {
		p.hosts[host] = &hostMoves{underway: map[movedInstance]bool{}}
	}
	return p.hosts[host]
}

func (p *postDrain) enqueue(host string) {
	if moves := p.movesOf(host); !moves.queued {
		moves.queued = true
		p.queue <- host
	}
}

// run looks at the host once more, since it may have been returned to service while it waited its turn.
func (p *postDrain) run(ctx context.Context, host string) hookOutcome {
	if ctx.Err() != nil {
		return hookSkipped
	}
	hosts, err := p.describeHosts(ctx, []string{host})
	if err == nil && (hosts[0].Mode != aurora.MaintenanceMode_DRAINED || len(hosts[0].Tasks) > 0) {
		err = fmt.Errorf("it is now %s, with %s", hosts[0].Mode, plural(len(hosts[0].Tasks), "task"))
	}
	if err != nil {
		p.out.Notef("Not running --post-drain for %s: %v", host, err)
		return hookSkipped
	}
	p.out.Notef("Running --post-drain for %s.", host)
	if err := p.runHook(ctx, p.command, "KIRUNA_HOST="+host); err != nil {
		p.out.Notef("--post-drain failed for %s: %v", host, err)
		return hookFailed
	}
	return hookOK
}

// finish runs the command for the drained hosts that have not had it, and fails unless it has succeeded for every
// host. A command may well end by returning its host to service, so such a host stays drained in the result.
func (p *postDrain) finish(ctx context.Context, result *drain.Result) error {
	if p.command == "" {
		return nil
	}
	for _, host := range result.Hosts {
		if host.State == drain.HostDrained && len(host.Blockers) == 0 {
			p.enqueue(host.Host)
		}
	}
	close(p.queue)
	<-p.idle

	var missed []string
	for i, host := range result.Hosts {
		outcome := cmp.Or(p.outcomes[host.Host], hookSkipped)
		if p.outcomes[host.Host] = outcome; outcome != hookOK {
			missed = append(missed, fmt.Sprintf("%s for %s", outcome, host.Host))
		}
		if outcome != hookSkipped && host.State == drain.HostCancelled {
			result.Hosts[i].State, result.Hosts[i].Blockers = drain.HostDrained, nil
		}
	}
	switch {
	case len(missed) == 0:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%w: --post-drain %s", context.Cause(ctx), listSome(missed))
	}
	return fmt.Errorf("--post-drain %s", listSome(missed))
}
