package cli

import (
	"context"
	"fmt"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
)

// drainer is drain.Run or drain.Monitor.
type drainer func(context.Context, *kiruna.Client, []string, drain.Options) (drain.Result, error)

// followDrain prints a drain's events and its result, and runs the --post-drain command if there is one.
func (a *app) followDrain(ctx context.Context, run drainer, hosts []string, opts drain.Options, postDrain string) error {
	view := &drainView{app: a, hosts: len(hosts)}
	opts.OnEvent = view.show
	if postDrain != "" {
		opts.PostDrain = func(ctx context.Context, host string) error {
			a.out.Notef("Running --post-drain for %s.", host)
			err := a.runHook(ctx, postDrain, "KIRUNA_HOST="+host)
			if err != nil {
				a.out.Notef("--post-drain failed for %s: %v", host, err)
			}
			return err
		}
	}
	view.showBar()
	result, err := run(ctx, a.client, hosts, opts)
	a.out.EndProgress()
	if len(result.Hosts) > 0 {
		a.printDrainResult(result)
	}
	return err
}

// drainView prints a drain's events.
type drainView struct {
	*app
	hosts, done, migrated int
}

func (v *drainView) show(e drain.Event) {
	switch e.Kind {
	case drain.EventMigrated:
		v.migrated++
	case drain.EventHostDrained, drain.EventHostCleared:
		v.done = min(v.done+1, v.hosts)
	}
	v.printDrainEvent(e)
	v.showBar()
}

func (a *app) printDrainEvent(e drain.Event) {
	color := console.Plain
	switch e.Kind {
	case drain.EventForced, drain.EventHostCancelled:
		color = console.Red
	case drain.EventHostDrained, drain.EventHostCleared:
		color = console.Green
	case drain.EventBlocked, drain.EventWarning, drain.EventTaskStopped:
		color = console.Yellow
	}
	a.out.Emit(drainEvent{"event", e.Time.UTC(), e.Kind, e.Host, drainTaskOf(e.Task), drainTaskOf(e.Replacement), blockerOf(e.Blocker), warningOf(e.Warning)})
	a.out.Logf(color, "%s", e)
}

func (v *drainView) showBar() {
	v.out.Progress(fmt.Sprintf("%d of %s drained, %s migrated", v.done, plural(v.hosts, "host"), plural(v.migrated, "task")), v.done, v.hosts)
}

func (a *app) printDrainResult(result drain.Result) {
	header := []string{"HOST", "STATE", "MODE", "MOVED", "FORCED", "LEFT"}
	if result.Hosts[0].PostDrain != "" {
		header = append(header, "POST-DRAIN")
	}
	var (
		hosts []hostResultJSON
		rows  [][]string
	)
	for _, host := range result.Hosts {
		hosts = append(hosts, hostResultJSON{
			host, convert(host.Remaining, drainTaskOf), convert(host.Blockers, blockerOf), convert(host.Stopped, drainTaskOf), host.PostDrain,
		})
		mode := ""
		if host.Mode != 0 {
			mode = host.Mode.String()
		}
		row := []string{host.Host, string(host.State), mode, fmt.Sprint(host.Moved), fmt.Sprint(host.Forced), fmt.Sprint(len(host.Remaining)), string(host.PostDrain)}
		rows = append(rows, row[:len(header)])
	}
	a.out.Emit(resultEvent{"result", hosts})
	a.out.Table(header, rows)
}

func (a *app) previewDrain(ctx context.Context, hosts []string, opts drain.Options) error {
	p, err := drain.Plan(ctx, a.client, hosts, opts)
	if err != nil {
		return err
	}
	a.out.Emit(previewJSON{
		"preview", p, convert(p.Moves, drainTaskOf), convert(p.Waiting, drainTaskOf), convert(p.Ignored, drainTaskOf),
		convert(p.Blockers, blockerOf), convert(p.Warnings, warningOf), convert(p.Surge, jobText),
	})

	var rows [][]string
	add := func(tasks []drain.Task, plan string) {
		for _, task := range tasks {
			rows = append(rows, []string{task.Host, jobText(task.Job), fmt.Sprint(task.Instance), task.Status.String(), plan})
		}
	}
	if p.Forced {
		add(p.Moves, "force")
	} else {
		add(p.Moves, "move")
	}
	add(p.Waiting, "wait")
	add(p.Ignored, "stay")
	a.out.Table([]string{"HOST", "JOB", "INSTANCE", "STATUS", "PLAN"}, rows)
	for _, job := range p.Surge {
		a.out.Printf("surge: %s gets a spare before its tasks move", jobText(job))
	}
	for _, blocker := range p.Blockers {
		a.out.Colorf(console.Yellow, "blocked: %s", blocker)
	}
	for _, warning := range p.Warnings {
		a.out.Colorf(console.Yellow, "warning: %s", warning)
	}
	a.adviseOnDrain(p)
	a.out.Printf("Dry run: %s would move first, and %d would wait.", plural(len(p.Moves), "task"), len(p.Waiting))
	return nil
}
