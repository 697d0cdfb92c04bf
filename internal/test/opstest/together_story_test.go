package opstest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// A line is one step of a story, or one fault.
type line struct {
	at   time.Time
	text string
}

func (w *world) say(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lines = append(w.lines, line{time.Now(), fmt.Sprintf(format, args...)})
}

func (w *world) fault(at time.Time, format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.faults = append(w.faults, line{at, "FAULT: " + fmt.Sprintf(format, args...)})
}

// tell returns the scene, the faults, and the steps that led to the first. With -v it has every step.
func (w *world) tell(faults []line) string {
	const short = 30
	byTime := func(a, b line) int { return a.at.Compare(b.at) }
	slices.SortStableFunc(faults, byTime)
	story := slices.Concat(w.lines, w.writes(), w.taskLines(), faults)
	slices.SortStableFunc(story, byTime)
	if !testing.Verbose() {
		first := slices.Index(story, faults[0])
		story = append(story[max(first-short, 0):first], faults...)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "till × %d in batches of %d, latency %v; %q\n", w.size, w.batchSize, w.latency, w.actors)
	for _, l := range story {
		fmt.Fprintf(&text, "%8.3f %s\n", l.at.Sub(w.began).Seconds(), l.text)
	}
	return text.String()
}

func (w *world) taskLines() (lines []line) {
	unsaid := []aurora.ScheduleStatus{
		aurora.ScheduleStatus_ASSIGNED, aurora.ScheduleStatus_STARTING, aurora.ScheduleStatus_KILLED,
	}
	for _, c := range w.changes {
		status := c.Status.String()
		if c.Deleted {
			status = "deleted"
		}
		if !c.Time.Before(w.began) && !slices.Contains(unsaid, c.Status) {
			text := fmt.Sprintf("    %s/%d %s %s %s", c.Job.Name, c.Instance, rig.Version(c.Config), status, c.Host)
			lines = append(lines, line{c.Time, text})
		}
	}
	return lines
}

// writes returns those that the scheduler ran, except for the renewals that succeeded.
func (w *world) writes() (lines []line) {
	for _, c := range w.Server.Calls() {
		refused := c.Code != aurora.ResponseCode_OK
		renewal := c.Method == "pauseJobUpdate" || c.Method == "resumeJobUpdate"
		if !c.Applied || readMethod.MatchString(c.Method) || renewal && !refused {
			continue
		}
		text := fmt.Sprintf("  %s: %s %s", c.User, c.Method, subject(c))
		if len(c.Messages) > 0 {
			text += fmt.Sprintf(" (%.40s)", c.Messages[0])
		}
		lines = append(lines, line{c.AppliedAt, text})
	}
	return lines
}

func subject(c auroratest.Call) string {
	switch a := c.Args.(type) {
	case *aurora.AuroraSchedulerManagerStartJobUpdateArgs:
		r := a.Request
		scope := ""
		for _, ids := range r.Settings.UpdateOnlyTheseInstances {
			scope += fmt.Sprintf(" only %d-%d", ids.First, ids.Last)
		}
		return fmt.Sprintf("%s × %d%s %s", r.TaskConfig.Job.Name, r.InstanceCount, scope, a.Message)
	case *aurora.AuroraSchedulerManagerKillTasksArgs:
		return fmt.Sprint(a.Job.Name, a.Instances)
	case *aurora.AuroraSchedulerManagerRestartShardsArgs:
		return fmt.Sprint(a.Job.Name, a.ShardIds)
	case *aurora.AuroraSchedulerManagerAddInstancesArgs:
		return fmt.Sprint(a.Key.JobKey.Name, " + ", a.Count)
	case interface{ GetKey() *aurora.JobUpdateKey }:
		return a.GetKey().Job.Name
	case interface{ GetHosts() *aurora.Hosts }:
		return fmt.Sprint(a.GetHosts().HostNames)
	}
	return ""
}
