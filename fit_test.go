package kiruna_test

import (
	"context"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func fitJob() kiruna.Job {
	return kiruna.Job{Role: "shop", Environment: "prod", Name: "till", Service: true, CPU: 0.75, RAM: 128, Disk: 100,
		Processes: []kiruna.Process{{Name: "serve", Command: "./till"}}}
}

// fitOffers returns hosts a and b on rack 1 and c on rack 2, each with the CPU for four copies of fitJob.
func fitOffers() []kiruna.Offer {
	offer := func(host, rack string) kiruna.Offer {
		return kiruna.Offer{
			Host:       host,
			Resources:  kiruna.Resources{CPU: 4, RAM: 4096, Disk: 1000, GPU: 2, Ports: 7, IPAddr: 1},
			Attributes: map[string][]string{"host": {host}, "rack": {rack}},
		}
	}
	return []kiruna.Offer{offer("a", "1"), offer("b", "1"), offer("c", "2")}
}

func TestFitTask(t *testing.T) {
	type (
		job    = *kiruna.Job
		offers = []kiruna.Offer
		opts   = *kiruna.FitOptions
	)
	constrain := func(j job, c ...kiruna.Constraint) { j.Constraints = c }
	tests := []struct {
		name      string
		change    func(job, offers, opts)
		want      [3]int
		reason    string // of host a
		uncounted int
	}{
		{"CPU, with Thermos's overhead", func(job, offers, opts) {}, [3]int{4, 4, 4}, "not enough CPU", 0},
		{"no overhead", func(_ job, _ offers, o opts) { o.Overhead = &kiruna.Resources{} }, [3]int{5, 5, 5}, "not enough CPU", 0},
		{"no executor", func(j job, _ offers, _ opts) {
			j.Processes, j.Docker = nil, &kiruna.Docker{Image: "till"}
		}, [3]int{5, 5, 5}, "not enough CPU", 0},
		{"tenths of a core", func(j job, hosts offers, o opts) {
			j.CPU, o.Overhead = 0.1, &kiruna.Resources{CPU: 0.2}
			hosts[0].Resources.CPU, hosts[1].Resources.CPU, hosts[2].Resources.CPU = 0.9, 0.899, 0.3
		}, [3]int{3, 2, 1}, "not enough CPU", 0},
		{"RAM", func(j job, _ offers, _ opts) { j.RAM = 2000 }, [3]int{1, 1, 1}, "not enough RAM", 0},
		{"disk", func(j job, _ offers, _ opts) { j.Disk = 1001 }, [3]int{}, "not enough disk", 0},
		{"GPUs", func(j job, _ offers, _ opts) { j.GPU = 1 }, [3]int{2, 2, 2}, "not enough GPUs", 0},
		{"ports", func(j job, _ offers, _ opts) { j.Ports = []string{"x", "y"} }, [3]int{3, 3, 3}, "not enough ports", 0},
		{"addresses", func(j job, _ offers, _ opts) { j.IPAddr = 1 }, [3]int{1, 1, 1}, "not enough IP addresses", 0},
		{"revocable CPUs are not for ordinary tasks", func(_ job, hosts offers, _ opts) {
			hosts[0].Revocable.CPU = 2
		}, [3]int{4, 4, 4}, "not enough CPU", 0},
		{"revocable tier", func(_ job, hosts offers, o opts) {
			hosts[0].Revocable.CPU, o.Revocable = 2, true
		}, [3]int{2, 0, 0}, "not enough revocable CPU", 0},
		{"maintenance", func(_ job, _ offers, o opts) {
			o.Maintenance = map[string]aurora.MaintenanceMode{"a": aurora.MaintenanceMode_SCHEDULED, "b": aurora.MaintenanceMode_NONE}
		}, [3]int{0, 4, 4}, "in maintenance (SCHEDULED)", 0},
		{"another's dedicated host", func(_ job, hosts offers, _ opts) {
			hosts[0].Attributes["dedicated"] = []string{"shop/db"}
		}, [3]int{0, 4, 4}, "dedicated host", 0},
		{"its own dedicated host", func(j job, hosts offers, _ opts) {
			hosts[0].Attributes["dedicated"], hosts[1].Attributes["dedicated"] = []string{"shop/db"}, []string{"shop/till"}
			constrain(j, kiruna.Constraint{Name: "dedicated", Values: []string{"shop/till"}})
		}, [3]int{0, 4, 0}, "constraint on dedicated not met", 0},
		{"negated, also where the attribute is missing", func(j job, hosts offers, _ opts) {
			delete(hosts[1].Attributes, "rack")
			constrain(j, kiruna.Constraint{Name: "rack", Values: []string{"1", "9"}, Negated: true})
		}, [3]int{0, 4, 4}, "constraint on rack not met", 0},
		{"a limit needs the attribute", func(j job, _ offers, _ opts) {
			constrain(j, kiruna.Constraint{Name: "zone", Limit: 1})
		}, [3]int{}, "constraint on zone not met", 0},
		{"limits together", func(j job, _ offers, _ opts) {
			constrain(j, kiruna.Constraint{Name: "host", Limit: 2}, kiruna.Constraint{Name: "rack", Limit: 3})
		}, [3]int{2, 1, 2}, "limit on host reached", 0},
		{"running tasks count against limits", func(j job, _ offers, o opts) {
			o.Running = []string{"b", "b", "b", "c", "full"}
			constrain(j, kiruna.Constraint{Name: "rack", Limit: 2})
		}, [3]int{0, 0, 1}, "limit on rack reached", 1},
		{"running tasks count on known hosts with no offer", func(j job, _ offers, o opts) {
			o.Running, o.Hosts = []string{"full"}, []kiruna.Host{{Name: "a"}, {Name: "full", Attributes: map[string][]string{"rack": {"1"}}}}
			constrain(j, kiruna.Constraint{Name: "rack", Limit: 2})
		}, [3]int{1, 0, 2}, "limit on rack reached", 0},
		{"a full host does not matter to a limit on hosts", func(j job, _ offers, o opts) {
			o.Running = []string{"b", "full"}
			constrain(j, kiruna.Constraint{Name: "host", Limit: 1})
		}, [3]int{1, 0, 1}, "limit on host reached", 0},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			j, hosts, o := fitJob(), fitOffers(), kiruna.FitOptions{}
			tt.change(&j, hosts, &o)
			config, err := j.Config()
			if err != nil {
				t.Fatal(err)
			}
			fit, err := kiruna.FitTask(config.TaskConfig, hosts, o)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(tt.want, [3]int{fit.Hosts[0].Count, fit.Hosts[1].Count, fit.Hosts[2].Count}); diff != "" {
				t.Errorf("copies on each host (-want +got):\n%s", diff)
			}
			if fit.Count != tt.want[0]+tt.want[1]+tt.want[2] || fit.Hosts[0].Reason != tt.reason || fit.Uncounted != tt.uncounted {
				t.Errorf("got %+v, want reason %q and %d uncounted", fit, tt.reason, tt.uncounted)
			}
		})
	}
}

func TestFitTaskOnAnotherRolesDedicatedHosts(t *testing.T) {
	for value, want := range map[string]int{"shop": 4, "shop/db": 4, "*/db": 4, "bank/db": 0, "shopping": 0} {
		offers := fitOffers()
		offers[0].Attributes["dedicated"] = []string{value}
		config, _ := compiledJob(t, fitJob())
		config.TaskConfig.Constraints = []*aurora.Constraint{
			{Name: "dedicated", Constraint: &aurora.TaskConstraint{Value: &aurora.ValueConstraint{Values: []string{value}}}},
		}
		if fit, err := kiruna.FitTask(config.TaskConfig, offers, kiruna.FitOptions{}); err != nil || fit.Count != want {
			t.Errorf("%s: got %+v, %v, want %d", value, fit, err, want)
		}
	}
}

func TestFitTaskRefusesNonsense(t *testing.T) {
	cpus := func(n float64) []*aurora.Resource { return []*aurora.Resource{{NumCpus: &n}} }
	for name, task := range map[string]*aurora.TaskConfig{
		"nil":              nil,
		"no resources":     {Resources: cpus(0)},
		"nil resource":     {Resources: []*aurora.Resource{nil}},
		"negative":         {Resources: cpus(-1)},
		"NaN":              {Resources: cpus(math.NaN())},
		"infinite":         {Resources: cpus(math.Inf(1))},
		"empty constraint": {Resources: cpus(1), Constraints: []*aurora.Constraint{{Name: "rack"}}},
	} {
		if fit, err := kiruna.FitTask(task, fitOffers(), kiruna.FitOptions{}); err == nil {
			t.Errorf("%s: got %+v, want an error", name, fit)
		}
	}
	opts := kiruna.FitOptions{Overhead: &kiruna.Resources{RAM: -1}}
	if fit, err := kiruna.FitTask(&aurora.TaskConfig{Resources: cpus(1)}, fitOffers(), opts); err == nil {
		t.Errorf("negative overhead: got %+v, want an error", fit)
	}
}

// The estimate is checked by asking the fake for more than it says.
func TestFitAgreesWithPlacement(t *testing.T) {
	hosts := auroratest.Hosts(6)
	for i := range hosts {
		hosts[i].CPU = 4.5
	}
	hosts = append(hosts, auroratest.Host{Name: "lender", RevocableCPU: 4.5}) // in no rack
	synctest.Test(t, func(t *testing.T) {
		srv := auroratest.Start(t, auroratest.WithInMemory(), auroratest.WithHosts(hosts...))
		c, err := kiruna.NewClient(kiruna.WithURL(srv.URL), kiruna.WithHTTPClient(srv.Client()))
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		must(err)
		defer c.Close()
		_, err = c.DrainHosts(t.Context(), "agent-01", "agent-02")
		must(err)
		job := fitJob()
		job.Instances, job.Constraints = 3, []kiruna.Constraint{{Name: "rack", Limit: 7}}
		config, err := job.Config()
		must(err)
		must(c.CreateJob(t.Context(), config))
		time.Sleep(time.Second)

		fit, err := c.Fit(t.Context(), job, nil)
		must(err)
		must(c.AddInstances(t.Context(), aurora.InstanceKey{JobKey: config.Key}, 20))
		time.Sleep(time.Minute)
		running := slices.DeleteFunc(srv.Tasks(), func(task auroratest.Task) bool { return task.Host == "" })
		if fit.Count != 4+7-3 || len(running) != 3+fit.Count {
			t.Errorf("got %+v, and %d were placed beside the first 3", fit, len(running)-3)
		}

		job.Tier, job.Constraints = "revocable", nil
		if fit, err := c.Fit(t.Context(), job, nil); err != nil || fit.Count != 4 || fit.Hosts[5].Reason != "not enough revocable CPU" {
			t.Errorf("revocable: got %+v, %v", fit, err)
		}
		job.Tier = "gold"
		if fit, err := c.Fit(t.Context(), job, nil); err == nil {
			t.Errorf("unknown tier: got %+v, want an error", fit)
		}
	})
}

// withoutAgents answers for /agents with a status, as a proxy may.
type withoutAgents struct {
	http.RoundTripper
	status int
}

func (w withoutAgents) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Path == "/agents" {
		return &http.Response{StatusCode: w.status, Body: http.NoBody, Request: r}, nil
	}
	return w.RoundTripper.RoundTrip(r)
}

func TestFitDoesWithoutTheListOfHosts(t *testing.T) {
	for _, status := range []int{http.StatusForbidden, http.StatusNotFound, http.StatusServiceUnavailable} {
		synctest.Test(t, func(t *testing.T) {
			srv := auroratest.Start(t, auroratest.WithInMemory())
			c, err := kiruna.NewClient(kiruna.WithURL(srv.URL), kiruna.WithHTTPClient(&http.Client{Transport: withoutAgents{srv.Client().Transport, status}}))
			if err != nil {
				t.Fatal(err)
			}
			defer c.Close()
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			if fit, err := c.Fit(ctx, fitJob(), nil); err != nil || fit.Count == 0 || ctx.Err() != nil {
				t.Errorf("with status %d: got %+v, %v, and the context has %v", status, fit, err, ctx.Err())
			}
		})
	}
}

func TestFitLeavesOutHostsThatMesosIsAboutToTakeDown(t *testing.T) {
	const skew = 3 * time.Hour // it is the scheduler's clock that counts
	synctest.Test(t, func(t *testing.T) {
		hosts := auroratest.Hosts(3)
		hosts[0].UnavailableFrom = time.Now().Add(skew + 5*time.Minute)
		hosts[1].UnavailableFrom = time.Now().Add(skew + 7*time.Minute)
		r := rig.New(t, auroratest.WithHosts(hosts...), auroratest.WithClockSkew(skew))
		job := rig.Till(3, "v1")
		job.Constraints = []kiruna.Constraint{{Name: "host", Limit: 1}}

		fit, err := r.Client.Fit(r.Ctx, job, nil)
		r.OK(err)
		r.Equal("room", fit.Count, 2)
		r.Equal("the first host", fit.Hosts[0], kiruna.HostFit{Host: "agent-01", Reason: "about to be unavailable"})
		r.Create(job)
		r.Equal("tasks that the scheduler cannot place", strings.Count(r.State(rig.TillKey), "PENDING"), 1)
	})
}
