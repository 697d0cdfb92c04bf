package host

import (
	"context"
	"fmt"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
)

// drainer is drain.Run or drain.Monitor.
type drainer func(context.Context, *kiruna.Client, []string, drain.Options) (drain.Result, error)

// followDrain prints a drain's events and its result, and runs the --post-drain command if there is one.
func (a commands) followDrain(
	ctx context.Context, run drainer, hosts []string, opts drain.Options, postDrain string,
) error {
	done, migrated := 0, 0
	showBar := func() {
		line := fmt.Sprintf("%d of %s drained, %s migrated",
			done, app.Plural(len(hosts), "host"), app.Plural(migrated, "task"))
		a.Out.Progress(line, done, len(hosts))
	}
	opts.OnEvent = func(e drain.Event) {
		switch e.Kind {
		case drain.EventMigrated:
			migrated++
		case drain.EventHostDrained, drain.EventHostCleared:
			done = min(done+1, len(hosts))
		}
		a.printDrainEvent(e)
		showBar()
	}
	if postDrain != "" {
		opts.PostDrain = func(_ context.Context, host string) error {
			a.Out.Notef("Running --post-drain for %s.", host)
			err := a.RunHook(ctx, postDrain, "KIRUNA_HOST="+host) // runForAnHour must not cut a reboot short
			if err != nil {
				a.Out.Notef("--post-drain failed for %s: %v", host, err)
			}
			return err
		}
	}
	showBar()
	result, err := run(ctx, a.Client, hosts, opts)
	a.Out.EndProgress()
	if len(result.Hosts) > 0 {
		a.printDrainResult(result)
	}
	return err
}

func (a commands) printDrainEvent(e drain.Event) {
	color := console.Plain
	switch e.Kind {
	case drain.EventForced, drain.EventHostCancelled:
		color = console.Red
	case drain.EventHostDrained, drain.EventHostCleared:
		color = console.Green
	case drain.EventBlocked, drain.EventWarning, drain.EventTaskStopped:
		color = console.Yellow
	}
	e.Time = e.Time.UTC()
	a.Out.Emit(drainEvent{
		"event", e, drainTaskOf(e.Task), drainTaskOf(e.Replacement), blockerOf(e.Blocker), warningOf(e.Warning),
	})
	a.Out.Logf(color, "%s", e)
}

func (a commands) printDrainResult(result drain.Result) {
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
			host, app.Convert(host.Remaining, drainTaskOf), app.Convert(host.Blockers, blockerOf),
			app.Convert(host.Stopped, drainTaskOf),
		})
		mode := ""
		if host.Mode != 0 {
			mode = host.Mode.String()
		}
		row := []string{host.Host, string(host.State), mode,
			fmt.Sprint(host.Moved), fmt.Sprint(host.Forced), fmt.Sprint(len(host.Remaining)), string(host.PostDrain)}
		rows = append(rows, row[:len(header)])
	}
	a.Out.Emit(resultEvent{"result", hosts})
	a.Out.Table(header, rows)
}

func (a commands) previewDrain(ctx context.Context, hosts []string, opts drain.Options) error {
	p, err := drain.Plan(ctx, a.Client, hosts, opts)
	if err != nil {
		return err
	}
	a.Out.Emit(previewJSON{
		"preview", p, app.Convert(p.Moves, drainTaskOf), app.Convert(p.Waiting, drainTaskOf),
		app.Convert(p.Ignored, drainTaskOf),
		app.Convert(p.Blockers, blockerOf), app.Convert(p.Warnings, warningOf), app.Convert(p.Surge, jobText),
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
	a.Out.Table([]string{"HOST", "JOB", "INSTANCE", "STATUS", "PLAN"}, rows)
	for _, job := range p.Surge {
		a.Out.Printf("surge: %s gets a spare before its tasks move", jobText(job))
	}
	for _, blocker := range p.Blockers {
		a.Out.Colorf(console.Yellow, "blocked: %s", blocker)
	}
	for _, warning := range p.Warnings {
		a.Out.Colorf(console.Yellow, "warning: %s", warning)
	}
	a.adviseIfNoHostsLeft(p)
	a.Out.Printf("Dry run: %s would move first, and %d would wait.", app.Plural(len(p.Moves), "task"), len(p.Waiting))
	return nil
}
