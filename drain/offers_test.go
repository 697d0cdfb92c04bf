package drain_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

var withheld = auroratest.WithOfferFilter(5 * time.Second)

func agents(first, last int) (names []string) {
	for i := first; i <= last; i++ {
		names = append(names, fmt.Sprintf("agent-%02d", i))
	}
	return names
}

// startServices starts services that the scheduler places, and returns how many of their tasks are on the hosts.
func (c *cluster) startServices(n, instances int, hosts []string) int {
	for i := range n {
		c.start(service(fmt.Sprint("job", i)), make([]string, instances)...)
	}
	return len(c.active(func(t auroratest.Task) bool { return slices.Contains(hosts, t.Host) }))
}

// answerPage makes a page of the scheduler answer with a status after a delay, or normally for 0. It counts the requests.
func (c *cluster) answerPage(path string, status int, delay time.Duration) (requests *int) {
	requests = new(int)
	c.around = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.URL.Path == path {
			*requests++
			if time.Sleep(delay); status != 0 {
				return &http.Response{StatusCode: status, Body: http.NoBody}, nil
			}
		}
		return next.RoundTrip(req)
	}
	return requests
}

func TestWithheldOffers(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	for name, test := range map[string]struct {
		hosts, services, instances int
		status                     int // of /offers
		delay                      time.Duration
		movesPerTask               float64
	}{
		"1 of 12 hosts, with a task of each of 14 services": {1, 14, 12, 0, 0, 1.25},
		"4 of 12 hosts, under 16 services":                  {4, 16, 6, 0, 0, 1.25},
		"/offers is slow":                                   {4, 16, 6, 0, 3 * time.Second, 1.25},
		"/offers is not served":                             {1, 14, 12, http.StatusNotFound, 0, 2},
		"/offers keeps failing":                             {1, 14, 12, http.StatusServiceUnavailable, 0, 2},
	} {
		scenario(t, name, func(t *testing.T, c *cluster) {
			hosts := agents(1, test.hosts)
			tasks := c.startServices(test.services, test.instances, hosts)
			c.answerPage("/offers", test.status, test.delay)
			began := time.Now()
			c.Equal("drained", c.drain(drain.Options{}, hosts...).Drained(), hosts)
			moves := c.Count("forceTaskState")
			t.Logf("%d tasks took %d moves and %v", tasks, moves, time.Since(began))
			if tasks < test.services || float64(moves) > float64(tasks)*test.movesPerTask {
				t.Errorf("%d tasks took %d moves", tasks, moves)
			}
		}, withheld)
	}
	scenario(t, "offers of hosts that someone else has marked do not count", func(t *testing.T, c *cluster) {
		tasks := c.startServices(6, 12, []string{hostA})
		c.ok(c.Admin().StartMaintenance(t.Context(), hostSet(agents(2, 10)...)))
		c.drain(drain.Options{}, hostA)
		c.Equal("moves", c.Count("forceTaskState"), tasks)
		c.Equal("tasks on the two hosts in service", len(c.active(func(t auroratest.Task) bool { return t.Host > "agent-10" })), 3*tasks)
	}, withheld)
	scenario(t, "nor do offers that do not suit the task", func(t *testing.T, c *cluster) {
		for i := range 5 {
			c.start(pinned(fmt.Sprint("job", i), hostA, hostB), hostA)
		}
		c.drain(drain.Options{}, hostA)
		c.Equal("moves", c.Count("forceTaskState"), 5)
	}, withheld)
}

func TestARoundStartsABoundedNumberOfMoves(t *testing.T) {
	scenario(t, "with offers for more", func(t *testing.T, c *cluster) {
		job := service("web")
		job.CPU = 0.01
		c.start(job, slices.Repeat([]string{hostA, hostB, hostC}, 40)...)
		c.drain(drain.Options{MaxParallelPercent: 100}, hostA, hostB, hostC)
		moves := c.moves("web")
		c.Equal("moves in the first round, and in all", []int{slices.IndexFunc(moves, moves[0].Before), len(moves)}, []int{100, 120})
	}, auroratest.WithHosts(auroratest.Hosts(130)...))
}

func TestReturnedTasks(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	scenario(t, "get a bounded number of further tries", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA)
		c.setLanding("web", hostA)
		_, err := c.run(30*time.Minute, drain.Options{}, hostA)
		c.Fails(err, nil, "no longer moved")
		c.wantMoves("web", 6, minHealthy)
	}, withheld)
	scenario(t, "wait for a new offer if the one that suits is banned, and then go", func(t *testing.T, c *cluster) {
		c.ok(c.Admin().DrainHosts(t.Context(), hostSet(hostA)))
		c.place(pinned("web", hostA, hostB), "", "") // the second waits for an offer, and is refused the first host's
		time.Sleep(time.Minute)
		c.ok(c.Admin().EndMaintenance(t.Context(), hostSet(hostA)))
		c.drain(drain.Options{}, hostB)
		c.wantMoves("web", 3, minHealthy)
		c.Says(fmt.Sprint(c.blocked(drain.ReasonReturned)), "no other host has made a new offer")
	}, withheld)
	scenario(t, "do not arise on a full cluster, where no move can help", func(t *testing.T, c *cluster) {
		job := service("web")
		job.CPU = 8
		c.start(job, hostA, hostB)
		_, err := c.run(5*time.Minute, drain.Options{}, hostA)
		c.Fails(err, context.DeadlineExceeded, "no host in service has an offer that suits it (agent-02: not enough CPU)")
		c.wantMoves("web", 0, 0)
	}, auroratest.WithHosts(auroratest.Host{Name: hostA, CPU: 10}, auroratest.Host{Name: hostB, CPU: 10}))
	scenario(t, "are moved once there is room, and offers are seldom read till then", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.ok(c.Admin().DrainHosts(t.Context(), hostSet(agents(2, 12)...)))
		time.AfterFunc(10*time.Minute, func() { c.ok(c.Admin().EndMaintenance(t.Context(), hostSet(hostB))) })
		reads := c.answerPage("/offers", 0, 0)
		c.drain(drain.Options{}, hostA)
		c.wantMoves("web", 1, 0)
		if *reads > 60 {
			t.Errorf("/offers was read %d times", *reads)
		}
	})
	scenario(t, "are forced again from a host that ignored system jobs keep SCHEDULED", func(t *testing.T, c *cluster) {
		c.start(service("logs"), hostA)
		c.startServices(14, 12, nil)
		result := c.drain(drain.Options{System: []string{"*/*/logs"}, IgnoreSystem: true, Deadline: time.Now()}, hostA)
		c.Equal("states", states(result), []drain.HostState{drain.HostCleared})
	}, withheld)
	scenario(t, "that are healthy on another of the hosts do not delay the first one's reboot", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.start(oneOff("batch"), hostB)
		c.setLanding("web", hostB)
		result, _ := c.run(5*time.Minute, drain.Options{PostDrain: noHook}, hostA, hostB)
		c.Equal("the first host's hook", outcomes(result)[0], drain.HookOK)
	})
	scenario(t, "of a cancelled drain do not hold a later one that is run again", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA)
		c.setLanding("web", hostA)
		_, _ = c.run(10*time.Second, drain.Options{}, hostA)
		c.ok(c.Admin().EndMaintenance(t.Context(), hostSet(hostA)))
		c.setLanding("web", hostC)
		time.Sleep(time.Hour)
		_, _ = c.run(500*time.Millisecond, drain.Options{}, hostA)
		c.Equal("forced", c.drain(drain.Options{Deadline: time.Now().Add(10 * time.Minute)}, hostA).Hosts[0].Forced, 0)
		c.wantMoves("web", 3, minHealthy)
	})
}

func TestReadsFollowTheWork(t *testing.T) {
	scenario(t, "while only a one-off task is waited for", func(t *testing.T, c *cluster) {
		c.start(service("web"), append(slices.Repeat([]string{hostC}, 200), hostA)...)
		c.start(oneOff("batch"), append(slices.Repeat([]string{hostC}, 200), hostA)...)
		began, most := time.Now(), 0
		c.editTasks(func(tasks []*aurora.ScheduledTask) []*aurora.ScheduledTask {
			if time.Since(began) > 30*time.Second {
				most = max(most, len(tasks))
			}
			return tasks
		})
		_, _ = c.run(time.Minute, drain.Options{}, hostA)
		c.Equal("most tasks in a read", most, 1)
	})
	scenario(t, "offers are read only before moves", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA, hostA)
		reads := c.answerPage("/offers", 0, 0)
		c.drain(drain.Options{}, hostA)
		c.Equal("reads of /offers", *reads, 3)
	})
}
