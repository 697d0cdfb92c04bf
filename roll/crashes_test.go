package roll_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/roll"
)

var twelveHosts = auroratest.WithHosts(auroratest.Hosts(12)...)

// startServices gives each of twelve hosts a task of two services, which have run for five minutes.
func (f *fleet) startServices() {
	f.start(service("web"), agents(12)...)
	f.start(service("api"), agents(12)...)
	time.Sleep(5 * time.Minute)
}

func (f *fleet) setPatch(patch func(auroratest.Task) auroratest.Outcome) {
	f.locked(func() { f.patch = patch })
}

func TestBadPatch(t *testing.T) {
	for _, after := range []time.Duration{time.Second, 30 * time.Second, 59 * time.Second} {
		scenario(t, fmt.Sprint("tasks crash after ", after), func(f *fleet) {
			f.startServices()
			f.setPatch(func(auroratest.Task) auroratest.Outcome { return crashAfter(after) })
			state, err := f.run(time.Hour, agents(12)...)
			f.Fails(err, roll.ErrCrashing, "on agent-01", "shop/prod/", "FAILED: segmentation fault")
			kind, _ := kiruna.Classify(err)
			f.Equal("kind", kind, kiruna.KindFailed)
			rolled := len(f.commands)
			if rolled > 3 {
				f.Errorf("%d hosts had the command", rolled)
			}
			f.Equal("hosts in maintenance", len(f.marked()), 0)
			f.Equal("hosts half way", state.Names(roll.HostDraining, roll.HostRunning, roll.HostSucceeded), []string{})

			f.setPatch(nil)
			time.Sleep(time.Hour)
			_, err = f.run(time.Hour, agents(12)...)
			f.Fails(err, roll.ErrCrashing)
			f.Equal("commands after a rerun", len(f.commands), rolled)

			f.opts.IgnoreCrashes = []drain.Pattern{"shop/*/*"}
			f.finish(agents(12)...)
		}, twelveHosts, auroratest.WithClockSkew(-3*time.Hour))
	}
	scenario(t, "after a stray crash elsewhere", func(f *fleet) {
		f.start(service("web"), append(agents(12), agents(12)...)...)
		time.Sleep(time.Hour)
		f.OK(f.Server.ReportTask(f.tasksOf("web")[7].ID, aurora.ScheduleStatus_FAILED, "a stray"))
		time.Sleep(5 * time.Minute)
		f.setPatch(func(auroratest.Task) auroratest.Outcome { return crashAfter(45 * time.Second) })
		_, err := f.run(time.Hour, agents(12)...)
		f.Fails(err, roll.ErrCrashing)
		f.Equal("whether more than four hosts had the command", len(f.commands) > 4, false)
	}, twelveHosts)
	scenario(t, "on the last host", func(f *fleet) {
		f.start(pinned("db", hostA), hostA)
		f.start(pinned("cache", hostA), hostA)
		f.start(pinned("queue", hostA), hostA)
		time.Sleep(5 * time.Minute)
		f.setPatch(func(auroratest.Task) auroratest.Outcome { return crashAfter(45 * time.Second) })
		for range 2 {
			_, err := f.run(time.Hour, hostA)
			f.Fails(err, roll.ErrCrashing)
		}
	})
	scenario(t, "crashes while the roll is stopped, or its gate waits", func(f *fleet) {
		f.startServices()
		f.setPatch(func(auroratest.Task) auroratest.Outcome { return crashAfter(4 * time.Minute) })
		f.opts.Gate = func(ctx context.Context, next roll.Group) error {
			if next.Name == hostC {
				<-ctx.Done()
			}
			return ctx.Err()
		}
		_, err := f.run(time.Hour, agents(12)...)
		f.Fails(err, roll.ErrCrashing)
		kind, _ := kiruna.Classify(err)
		f.Equal("kind", kind, kiruna.KindFailed)
	}, twelveHosts)
}

func TestCrashesThatAreNotThePatch(t *testing.T) {
	rig.Long(t)
	scenario(t, "two strays, and another much later", func(f *fleet) {
		f.startServices()
		lives := []time.Duration{time.Second, time.Second, 11 * time.Minute}
		f.setPatch(func(auroratest.Task) (o auroratest.Outcome) {
			if len(lives) > 0 {
				o, lives = crashAfter(lives[0]), lives[1:]
			}
			return o
		})
		f.opts.Gate = func(context.Context, roll.Group) error {
			time.Sleep(time.Minute)
			return nil
		}
		f.finish(agents(12)...)
	}, twelveHosts)
	scenario(t, "a job that was crashing on the same host before", func(f *fleet) {
		f.crashing["db"] = true
		f.start(pinned("db", hostA), hostA)
		time.Sleep(time.Minute)
		f.finish(agents(6)...)
	})
	scenario(t, "a job that begins to crash everywhere", func(f *fleet) {
		f.startServices()
		f.opts.Gate = func(_ context.Context, next roll.Group) error {
			if next.Name != "agent-06" {
				return nil
			}
			for _, task := range f.tasksOf("web") {
				f.OK(f.Server.ReportTask(task.ID, aurora.ScheduleStatus_FAILED, "the database is down"))
			}
			return nil
		}
		f.finish(agents(12)...)
	}, twelveHosts)
	scenario(t, "a job that has just been deployed, and crashes on rolled hosts alone", func(f *fleet) {
		job := service("new", kiruna.Constraint{Name: "host", Values: []string{hostA, hostB}})
		f.start(job, hostA, hostB)
		time.Sleep(time.Hour)
		f.opts.Gate = func(_ context.Context, next roll.Group) error {
			if next.Name == hostC {
				f.setPatch(func(auroratest.Task) auroratest.Outcome { return crashAfter(20 * time.Second) })
				job.Instances, job.RAM, job.Update.Watch = 2, 128, time.Second
				f.Deploy(job)
				time.Sleep(5 * time.Minute)
			}
			return nil
		}
		f.finish(agents(6)...)
		if !slices.ContainsFunc(f.Server.Tasks(), func(t auroratest.Task) bool { return t.Status == aurora.ScheduleStatus_FAILED }) {
			f.Error("nothing crashed")
		}
	})
}
