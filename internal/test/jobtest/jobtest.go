// Package jobtest makes jobs for property tests.
package jobtest

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/kiruna-sdk/kiruna"
)

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// orZero returns v or, half of the time, the zero value.
func orZero[T any](r *rand.Rand, v T) T { return oneOf(r, v, *new(T)) }

func upToThree[T any](r *rand.Rand, item func(i int) T) (items []T) {
	for i := range r.IntN(4) {
		items = append(items, item(i))
	}
	return items
}

// Random returns a job that any release accepts. The root package's test of compiled bytes depends on every call that it
// makes to r.
func Random(r *rand.Rand) kiruna.Job {
	flip := func() bool { return r.IntN(2) == 0 }
	word := func(int) string { return oneOf(r, "a", "b", "B", "web-1", "x.y") }
	text := func() string {
		return oneOf(r, "run", `a && b > "c"`, "é😀\u2028", "\t\\x\n", "{{role}} {{thermos.task_id}}")
	}
	pair := func(i int) kiruna.KeyValue { return kiruna.KeyValue{Key: word(i), Value: orZero(r, text())} }
	seconds := func() *time.Duration { return orZero(r, new(time.Duration(r.IntN(40))*time.Second)) }
	millis := func() time.Duration { return orZero(r, time.Duration(r.IntN(1e7))*time.Microsecond) }
	count := func() *int { return orZero(r, new(r.IntN(4))) }

	j := kiruna.Job{
		Role: word(0), Environment: word(0), Name: word(0), Service: flip(), Instances: orZero(r, 10+r.IntN(90)),
		MaxTaskFailures: r.IntN(4) - 1, CPU: float64(1+r.IntN(4000)) / 1000, RAM: 1 + r.Int64N(1e5), Disk: 1 + r.Int64N(1e7),
		GPU: r.IntN(2), IPAddr: r.IntN(2), Ports: append(upToThree(r, word), "health"),
		Tier: orZero(r, word(0)), Production: flip(), Priority: r.IntN(5) - 2,
		Constraints: upToThree(r, func(i int) kiruna.Constraint {
			return oneOf(r, kiruna.Constraint{Name: word(i), Limit: 1 + r.IntN(2)},
				kiruna.Constraint{Name: word(i), Values: append(upToThree(r, word), "a"), Negated: flip()})
		}),
		SLA: oneOf(r, nil, &kiruna.SLAPolicy{Count: new(r.IntN(9)), Duration: time.Minute},
			&kiruna.SLAPolicy{Percentage: new(r.Float64() * 90)}, &kiruna.SLAPolicy{Coordinator: "http://c.invalid", StatusKey: orZero(r, "k")}),
		Partition: orZero(r, &kiruna.PartitionPolicy{Reschedule: flip(), Delay: orZero(r, time.Minute)}),
		URIs: upToThree(r, func(i int) kiruna.FetchURI {
			return kiruna.FetchURI{URI: oneOf(r, "u", "v"), Extract: flip(), Cache: flip(), OutputFile: orZero(r, "f")}
		}),
		Owner: oneOf(r, nil, new(""), new("ada")), Contact: orZero(r, text()), Metadata: upToThree(r, pair),
		Links:  orZero(r, map[string]string{word(0): text()}),
		Update: oneOf(r, kiruna.Update{Queue: r.IntN(4)}, kiruna.Update{BatchSize: r.IntN(4), AutoPause: flip()}, kiruna.Update{Batches: []int{1, 1 + r.IntN(1e9)}}),
	}
	j.Update.Watch, j.Update.Pulse, j.Update.NoRollback, j.Update.Metadata = millis(), millis(), flip(), upToThree(r, pair)
	j.Update.Only = upToThree(r, func(int) kiruna.InstanceRange { return kiruna.InstanceRange{First: r.IntN(9), Last: 8 + r.IntN(4000)} })
	if !j.Service {
		j.Cron = orZero(r, "*/5 1,2 * * MON-FRI")
	}
	if flip() {
		j.Docker = &kiruna.Docker{Image: oneOf(r, "till", "r.invalid:5000/shop/till:1.4", "till@sha256:0a"), Parameters: upToThree(r, pair)}
	} else {
		j.Image = oneOf(r, nil, &kiruna.Image{Name: "shop/till", Tag: word(0)}, &kiruna.Image{Name: "till", AppcID: "sha512-0a"})
		j.Volumes = upToThree(r, func(i int) kiruna.Volume {
			return kiruna.Volume{HostPath: word(i), ContainerPath: "/x", ReadOnly: flip()}
		})
	}
	j.Processes = upToThree(r, func(i int) kiruna.Process {
		return kiruna.Process{
			Name: fmt.Sprint("p", i), Command: text() + orZero(r, " {{thermos.ports["+word(i)+"]}}"),
			Daemon: i > 0 && flip(), Ephemeral: i > 0 && flip(), Final: i > 1 && flip(), MaxFailures: count(), MinDuration: seconds(),
			Logs: oneOf(r, nil, &kiruna.ProcessLogs{Destination: oneOf(r, "", "none", "both")},
				&kiruna.ProcessLogs{Rotate: true, MaxBytes: orZero(r, r.Int64N(1e9)), Backups: orZero(r, new(1+r.IntN(9)))}),
		}
	})
	if len(j.Processes) == 0 {
		j.Executor = &kiruna.Executor{Name: "compose", Data: orZero(r, text())}
		return j
	}
	if len(j.Processes) > 1 {
		j.Order = oneOf(r, nil, [][]string{{"p0", "p1"}}, [][]string{{"p1"}, {"p0"}})
	}
	j.MaxFailedProcesses, j.MaxConcurrency, j.FinalizationWait = count(), r.IntN(3), seconds()
	j.HealthCheck = oneOf(r, nil, &kiruna.HealthCheck{Command: text() + " {{thermos.ports[rpc]}}"},
		&kiruna.HealthCheck{Endpoint: orZero(r, "/up"), ExpectedResponse: oneOf(r, nil, new(""), new("Fine")), ExpectedStatus: orZero(r, 200)})
	if h := j.HealthCheck; h != nil {
		h.InitialInterval, h.Interval, h.Timeout, h.MaxFailures, h.MinSuccesses = seconds(), millis(), millis(), r.IntN(3), count()
	}
	j.Lifecycle = oneOf(r, nil, &kiruna.Lifecycle{Disabled: true}, &kiruna.Lifecycle{
		Port: orZero(r, j.Ports[0]), GracefulEndpoint: orZero(r, "/a"), GracefulWait: seconds(), ShutdownEndpoint: orZero(r, "/b"), ShutdownWait: seconds(),
	})
	j.Announce = orZero(r, &kiruna.Announce{
		PrimaryPort: oneOf(r, "", "aurora", "a"), ZKPath: orZero(r, "/"+text()),
		Portmap: orZero(r, map[string]string{"http": oneOf(r, "80", "a"), "www": "http"}),
	})
	return j
}
