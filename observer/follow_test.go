package observer_test

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/observer"
)

var seeds = flag.Int("seeds", 0, "how many random histories to follow, if not 40")

const oneBackup = `{"task": {"processes": [{"name": "run", "logger": {"rotate": {"backups": 1}}}]}}`

func TestFollowLosesAndRepeatsNothing(t *testing.T) {
	pause := func() { time.Sleep(3 * time.Second) }
	for name, test := range map[string]func(r *cluster, write func(string)){
		"a new run":               func(r *cluster, write func(string)) { write("last words"); r.newRun(); write("again\n") },
		"several runs in a poll":  func(r *cluster, write func(string)) { r.newRun(); write("1"); r.newRun(); r.newRun(); write("3") },
		"a character cut by time": func(_ *cluster, write func(string)) { write("\xe2\x82"); pause(); write("\xac\n") },
		"characters cut by size":  func(_ *cluster, write func(string)) { write(strings.Repeat("€", 300_000)) },
		"not UTF-8, and HTML":     func(_ *cluster, write func(string)) { write("\xff\x00<&amp;>\ufffd\r\n") },
		"a rotation":              func(r *cluster, write func(string)) { write("unread\n"); r.rotate(); write("x") },
		"a rotation to a larger file that starts the same": func(r *cluster, write func(string)) {
			r.rotate()
			write("first\nfirst\n")
		},
		"a rotation of a file last seen empty": func(r *cluster, write func(string)) {
			r.rotate()
			pause()
			write("unread\n")
			r.rotate()
		},
		"three rotations in a poll": func(r *cluster, write func(string)) {
			for i := range 3 {
				write(fmt.Sprintln(i))
				r.rotate()
			}
		},
		"an observer's restart": func(r *cluster, write func(string)) {
			r.OK(r.Server.StopObserver(r.task(0).Host))
			write("while it is down\n")
			r.rotate()
			r.newRun()
			time.Sleep(10 * time.Minute)
			r.OK(r.Server.RestartObserver(r.task(0).Host))
			write("before it has noticed\n")
		},
		"a new task on another host": func(r *cluster, write func(string)) {
			old := r.task(0)
			write("dying")
			_, err := r.Client.DrainHosts(r.Context(), old.Host)
			r.OK(err)
			if pause(); r.task(0).Host == old.Host {
				r.Fatal("the task has not moved")
			}
			write("moved\n")
		},
		"a task that comes and goes while there is no scheduler to ask": func(r *cluster, write func(string)) {
			defer r.Server.Inject(auroratest.Fault{Kind: auroratest.Transient})()
			for i := range 3 {
				write(fmt.Sprintln("task", i))
				r.crash()
				time.Sleep(2 * time.Minute)
			}
		},
		"a crash while the observer restarts": func(r *cluster, write func(string)) {
			host := r.task(0).Host
			r.OK(r.Server.StopObserver(host))
			write("last words\n")
			r.crash()
			time.Sleep(10 * time.Second)
			r.OK(r.Server.RestartObserver(host))
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(t *testing.T, r *cluster) {
				var want strings.Builder
				write := func(text string) { r.write(text); want.WriteString(text) }
				r.create(oneProcess, 1)
				write("first\n")
				got := r.follow(observer.Query{Instances: zero})
				test(r, write)
				time.Sleep(2 * time.Minute)
				write("end\n")
				pause()
				got.wantWhole(t, want.String())
			})
		})
	}
}

// With five backups nothing may be lost. With one, whatever is missing must be where a Lost event is.
func TestFollowRandomHistories(t *testing.T) {
	var whole, gaps int
	for seed := range uint64(cmp.Or(*seeds, rig.Seeds(40))) {
		play(t, func(t *testing.T, r *cluster) {
			rnd, lossy := rand.New(rand.NewPCG(seed, 0)), seed%2 == 1
			r.create(map[bool]string{false: `{"task": {"processes": [{"name": "run", "logger": {"rotate": {"backups": 100}}}]}}`, true: oneBackup}[lossy], 1)
			got, want := r.follow(observer.Query{}), ""
			for i := range 60 {
				switch n := rnd.IntN(20); {
				case n < 9:
					text := fmt.Sprintf("<%d€\xff%x>", i, rnd.Uint64())
					r.write(text)
					want += text
				case n < 13:
					r.rotate()
				case n < 14:
					r.newRun()
				case n < 15:
					r.OK(r.Server.RestartObserver(r.task(0).Host))
				case n < 16:
					r.crash()
					time.Sleep(11 * time.Second) // the longest penalty
				default:
					time.Sleep(time.Duration(rnd.IntN(2500)) * time.Millisecond)
				}
			}
			time.Sleep(time.Minute)
			if !lossy {
				got.wantWhole(t, want)
				whole += len(want)
				return
			}
			r.OK(got.err())
			got.mu.Lock()
			defer got.mu.Unlock()
			mayskip := false
			for _, e := range got.events {
				if mayskip = mayskip || e.Kind == observer.Lost; e.Kind != observer.Output {
					continue
				}
				skipped, rest, found := strings.Cut(want, string(e.Data))
				if !found || skipped != "" && !mayskip {
					t.Fatalf("seed %d: got %q where %.60q was next", seed, e.Data, want)
				}
				want, mayskip, gaps = rest, false, gaps+min(len(skipped), 1)
			}
			if want != "" && !mayskip {
				t.Fatalf("seed %d: %q never came", seed, want)
			}
		})
	}
	if whole == 0 || gaps == 0 {
		t.Errorf("the histories had %d bytes and %d gaps, and so prove nothing", whole, gaps)
	}
}

func TestFollowSaysWhenRotationLostOutput(t *testing.T) {
	play(t, func(t *testing.T, r *cluster) {
		r.create(oneBackup, 1)
		r.write("read\n")
		got := r.follow(observer.Query{})
		r.write("kept\n")
		r.rotate()
		time.Sleep(2 * time.Second)
		r.write("more\n")
		time.Sleep(2 * time.Second)
		got.wantWhole(t, "read\nkept\nmore\n")

		for _, text := range []string{"lost\n", "backup\n"} {
			r.write(text)
			r.rotate()
		}
		r.write("new\n")
		time.Sleep(2 * time.Second)
		if text, lost := got.text(0), got.of(observer.Lost); text != "read\nkept\nmore\nbackup\nnew\n" || len(lost) != 1 {
			t.Errorf("got %q, and lost %v", text, lost)
		}
	})
}

func TestFollowGivesUpOnADeadHostOnlyOnceItsTaskHasEnded(t *testing.T) {
	play(t, func(t *testing.T, r *cluster) {
		r.create(oneProcess, 1)
		got, old := r.follow(observer.Query{}), r.task(0)
		r.OK(r.Server.StopObserver(old.Host))
		time.Sleep(time.Hour)
		if waits := got.of(observer.Waiting); len(waits) != 1 || !errors.Is(waits[0].Reason, observer.ErrUnreachable) || got.err() != nil {
			t.Fatalf("waits %v, and error %v", waits, got.err())
		}
		_, err := r.Client.DrainHosts(t.Context(), old.Host)
		r.OK(err)
		time.Sleep(time.Second)
		r.write("moved\n")
		time.Sleep(10 * time.Second)
		if skips := got.of(observer.Skipped); len(skips) != 1 || skips[0].TaskID != old.ID || got.text(0) != "moved\n" {
			t.Errorf("skipped %v, and got %q", skips, got.text(0))
		}
	})
}

func TestFollowSaysThatARunningTasksSandboxIsGone(t *testing.T) {
	play(t, func(t *testing.T, r *cluster) {
		r.create(oneProcess, 1)
		got := r.follow(observer.Query{})
		r.OK(r.Server.DeleteSandbox(r.task(0).ID))
		time.Sleep(time.Minute)
		if waits := got.of(observer.Waiting); len(waits) != 2 || !errors.Is(waits[1].Reason, observer.ErrSandboxGone) {
			t.Errorf("waits: %v", waits)
		}
	})
}

func TestFollowTakesInNewInstancesAndEndsWithTheJob(t *testing.T) {
	play(t, func(t *testing.T, r *cluster) {
		r.create(oneProcess, 1)
		r.write("old\n")
		got := r.follow(observer.Query{Tail: new(0)})
		_, err := r.Server.Admin().AddInstances(t.Context(), &aurora.InstanceKey{JobKey: &till}, 1)
		r.OK(err)
		time.Sleep(time.Second)
		r.OK(r.Server.WriteStdout(r.task(1).ID, "run", "a\nb\n"))
		if time.Sleep(time.Minute); got.hasEnded() {
			t.Fatal("it ended while the job ran")
		}
		r.write("bye")
		_, err = r.Client.KillJob(t.Context(), till)
		r.OK(err)
		time.Sleep(5 * time.Second)
		if got.wantWhole(t, "bye"); got.text(1) != "a\nb\n" || !got.hasEnded() {
			t.Errorf("instance 1 gave %q; ended: %v", got.text(1), got.hasEnded())
		}
	})
}

func TestFollowMissesNothingOfATaskKilledBeforeItHadAHost(t *testing.T) {
	play(t, func(t *testing.T, r *cluster) {
		config := jobConfig(oneProcess, 1)
		*config.TaskConfig.Resources[0].NumCpus = 999
		r.OK(r.Client.CreateJob(t.Context(), config))
		got := r.follow(observer.Query{})
		_, err := r.Client.KillJob(t.Context(), till)
		r.OK(err)
		time.Sleep(5 * time.Second)
		if got.wantWhole(t, ""); !got.hasEnded() || len(got.of(observer.Waiting)) != 1 {
			t.Errorf("ended: %v; waits: %v", got.hasEnded(), got.of(observer.Waiting))
		}
	})
}

func TestFollowOutlastsAnUpdatesGap(t *testing.T) {
	play(t, func(t *testing.T, r *cluster) {
		r.create(oneProcess, 1)
		r.write("v1\n")
		got := r.follow(observer.Query{})
		key, err := r.Client.StartJobUpdate(t.Context(), &aurora.JobUpdateRequest{
			TaskConfig: jobConfig(oneProcess+" ", 1).TaskConfig, InstanceCount: 1, Settings: &aurora.JobUpdateSettings{UpdateGroupSize: 1},
		}, "")
		r.OK(err)
		r.OK(r.Client.PauseJobUpdate(t.Context(), key, ""))
		if time.Sleep(time.Minute); r.task(0).Status != aurora.ScheduleStatus_KILLED {
			t.Fatalf("there is no gap: %v", r.task(0))
		}
		r.OK(r.Client.ResumeJobUpdate(t.Context(), key, ""))
		time.Sleep(time.Second)
		r.write("v2\n")
		time.Sleep(10 * time.Second)
		got.wantWhole(t, "v1\nv2\n")
	})
}

func TestBreakingOutLeavesNothingRunning(t *testing.T) {
	for _, follow := range []bool{false, true} {
		play(t, func(t *testing.T, r *cluster) { // synctest fails a test whose goroutines stay blocked
			r.create(oneProcess, 3)
			for _, err := range r.observers.Logs(t.Context(), till, observer.Query{Follow: follow}) {
				r.OK(err)
				break
			}
			time.Sleep(time.Second)
			r.Server.ResetCalls()
			if time.Sleep(time.Minute); r.Server.Count() != 0 {
				t.Errorf("%d calls came after the loop", r.Server.Count())
			}
		})
	}
}
