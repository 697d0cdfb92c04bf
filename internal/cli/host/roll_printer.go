package host

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/roll"
)

type rollGroupJSON struct {
	roll.Group
	Warnings []warningJSON `json:"warnings"`
}

type rollPreviewJSON struct {
	Type     string          `json:"type"`
	Groups   []rollGroupJSON `json:"groups"`
	Finished []string        `json:"finished"`
	Marked   []string        `json:"marked"`
	Warnings []warningJSON   `json:"warnings"`
}

type rollEventJSON struct {
	Type string `json:"type"`
	roll.Event
}

type rollResultJSON struct {
	Type  string      `json:"type"`
	Hosts []roll.Host `json:"hosts"`
}

// printRollPreview returns how many hosts the groups have.
func (a commands) printRollPreview(p *roll.Preview, f rollFlags) (hosts int) {
	finished := p.State.Names(roll.HostDone, roll.HostSkipped)
	groups := app.Convert(p.Groups, func(g roll.Group) rollGroupJSON {
		return rollGroupJSON{g, app.Convert(g.Warnings, warningOf)}
	})
	a.Out.Emit(rollPreviewJSON{
		"preview", groups, app.OrEmpty(finished), app.OrEmpty(p.Marked), app.Convert(p.Warnings, warningOf),
	})

	var (
		rows     [][]string
		warnings []drain.Warning // each once, since a job with a task on every host has the same in every group
		groupsOf = map[drain.Warning][]string{}
	)
	for _, g := range p.Groups {
		hosts += len(g.Hosts)
		rows = append(rows, []string{g.Name, strings.Join(g.Hosts, " ")})
		for _, w := range g.Warnings {
			if groupsOf[w] == nil {
				warnings = append(warnings, w)
			}
			groupsOf[w] = append(groupsOf[w], g.Name)
		}
	}
	header := []string{"GROUP", "HOSTS"}
	a.Out.Table(header, a.Out.Cut(header, rows, 1))
	for _, w := range warnings {
		a.Out.Colorf(console.Yellow, "warning: %s (%s)", w, text.List(groupsOf[w], ", "))
	}
	for _, w := range p.Warnings {
		a.Out.Colorf(console.Yellow, "warning: %s", w)
	}
	if len(p.Marked) > 0 {
		a.Out.Colorf(console.Yellow, "warning: in someone else's maintenance, so left out without --include-marked: %s",
			text.List(p.Marked, ", "))
	}
	switch stuck := func(w drain.Warning) bool { return w.Kind == drain.WarningCannotMove }; {
	case f.Deadline > 0:
		a.Out.Printf("Tasks that remain after a group has drained for %v will be forced off.", f.Deadline)
	case slices.ContainsFunc(warnings, stuck):
		a.Out.Printf("Nothing is forced without --deadline, so the roll will wait at a job that cannot move.")
	}

	if len(finished) == len(p.State.Hosts) {
		a.Out.Notef("The roll in %s is finished, so no command is run. For a new one, name another file.", f.StateFile)
	} else if len(finished) > 0 {
		a.Out.Printf("Already finished, by %s: %d of %d hosts.", f.StateFile, len(finished), len(p.State.Hosts))
	}
	if f.dryRun {
		a.Out.Printf("Dry run: %s would be rolled, in %s.", app.Plural(hosts, "host"), app.Plural(len(p.Groups), "group"))
	}
	return hosts
}

// rollPrinter prints a roll's events.
type rollPrinter struct {
	commands
	returned int // hosts that are not done until their whole group has had the command
	warned   map[drain.Warning]bool
}

func (v *rollPrinter) show(e roll.Event) {
	color := console.Plain
	switch e.Kind {
	case roll.EventGroupStarted:
		color = console.Bold
	case roll.EventHostReturned:
		v.returned++
	case roll.EventHostDone:
		color = console.Green
		v.returned = max(v.returned-1, 0) // an earlier run may have returned it
	case roll.EventCommandFailed:
		color = console.Red
	case roll.EventWaiting, roll.EventWarning, roll.EventHostReleased:
		color = console.Yellow
	}
	e.Time = e.Time.UTC()
	v.Out.Emit(rollEventJSON{"roll", e})
	v.Out.Logf(color, "%s", e)
	label := fmt.Sprintf("%d of %s done", e.Finished, app.Plural(e.Total, "host"))
	if v.returned > 0 {
		label += fmt.Sprintf(", %d returned", v.returned)
	}
	if e.Group != "" {
		label += ", at " + e.Group
	}
	v.Out.Progress(label, min(e.Finished+v.returned, e.Total), e.Total)
}

// showDrain leaves each task's steps and the short waits to --json, since they would hide the hosts' steps.
func (v *rollPrinter) showDrain(e drain.Event) {
	shown := v.Out.JSON
	switch e.Kind {
	case drain.EventHostDrained, drain.EventHostHandedOver, drain.EventHostCancelled, drain.EventForced:
		shown = true
	case drain.EventBlocked:
		shown = shown || e.Lasted >= 30*time.Second
	case drain.EventWarning: // which each group's drain may give again
		shown = shown || !v.warned[e.Warning]
		v.warned[e.Warning] = true
	}
	if shown {
		v.printDrainEvent(e)
	}
}

// printRollResult lists the hosts that need attention, and counts the rest.
func (a commands) printRollResult(state roll.State) {
	a.Out.Emit(rollResultJSON{"result", state.Hosts})
	var rows [][]string
	for _, h := range state.Hosts {
		if h.State != roll.HostDone && h.State != roll.HostPending {
			rows = append(rows, []string{h.Name, string(h.State), h.Changed.Local().Format(time.DateTime), h.Error})
		}
	}
	header := []string{"HOST", "STATE", "SINCE", "ERROR"}
	a.Out.Table(header, a.Out.Cut(header, rows, 1))
	line := fmt.Sprintf("%d of %s done", len(state.Names(roll.HostDone)), app.Plural(len(state.Hosts), "host"))
	if pending := len(state.Names(roll.HostPending)); pending > 0 {
		line += fmt.Sprintf(", and %d not begun", pending)
	}
	a.Out.Printf("%s.", line)
}
