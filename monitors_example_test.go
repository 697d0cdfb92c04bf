package kiruna_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// startExampleUpdate starts a three-instance service, in batches of 1 and 2, on a fake scheduler.
func startExampleUpdate(command string, autoPause bool) (c *kiruna.Client, key kiruna.UpdateKey, stop func()) {
	const quick = 5 * time.Millisecond
	fake := auroratest.NewServer(auroratest.WithTimings(auroratest.Timings{Start: quick, Run: quick, Kill: quick}))
	c, err := kiruna.NewClient(kiruna.WithURL(fake.URL), kiruna.WithPollInterval(quick))
	if err != nil {
		panic(err)
	}
	request, err := kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: 3, CPU: 0.5, RAM: 256, Disk: 512,
		Processes: []kiruna.Process{{Name: "serve", Command: command}},
		Update:    kiruna.Update{Batches: []int{1, 2}, AutoPause: autoPause, Watch: 40 * quick},
	}.UpdateRequest()
	if err != nil {
		panic(err)
	}
	if key, err = c.StartJobUpdate(context.Background(), request, ""); err != nil {
		panic(err)
	}
	return c, key, func() { c.Close(); fake.Close() }
}

func ExampleClient_MonitorJobUpdate() {
	c, key, stop := startExampleUpdate("./till CRASH", false)
	defer stop()

	p, err := c.MonitorJobUpdate(context.Background(), key, kiruna.Timeout(10*time.Minute))
	var ended *kiruna.UpdateError
	switch {
	case errors.As(err, &ended):
		fmt.Println(p.Status, "because instance", p.Problems[0].Instance, p.Problems[0].Status)
	case err != nil:
		fmt.Println("stopped waiting:", err) // the update goes on
	default:
		fmt.Println(p.Updated, "instances updated")
	}
	// Output: ROLLED_BACK because instance 0 FAILED
}

func ExampleClient_MonitorAutoPausedUpdate() {
	c, key, stop := startExampleUpdate("./till", true)
	defer stop()
	ctx := context.Background()

	for {
		p, err := c.MonitorAutoPausedUpdate(ctx, key)
		if err != nil {
			fmt.Println(err)
			return
		}
		if fmt.Println(p); p.Ended() {
			return
		}
		if err := c.ApproveBatch(ctx, p); err != nil {
			fmt.Println(err)
			return
		}
	}
	// Output:
	// ROLL_FORWARD_PAUSED (auto-paused), batch 1/2, 1 of 3 instances updated
	// ROLLED_FORWARD, batch 2/2, 3 of 3 instances updated
}

func ExampleClient_MonitorInstances() {
	c, key, stop := startExampleUpdate("./till", false)
	defer stop()

	tasks, err := c.MonitorInstances(context.Background(), key.Job, 3, kiruna.Timeout(time.Minute))
	fmt.Println(len(tasks), "running, error:", err)
	// Output: 3 running, error: <nil>
}

func ExampleClient_WatchJobUpdate() {
	c, key, stop := startExampleUpdate("./till", false)
	defer stop()

	for p, err := range c.WatchJobUpdate(context.Background(), key) {
		switch {
		case err != nil:
			fmt.Println(err)
		case p.Ended():
			fmt.Println(p)
		default: // draw a progress bar from p.Instances
		}
	}
	// Output: ROLLED_FORWARD, batch 2/2, 3 of 3 instances updated
}

func ExampleClient_Watch() {
	c, key, stop := startExampleUpdate("./till", false)
	defer stop()

	for snapshot, err := range c.Watch(context.Background(), kiruna.Scope{Jobs: []aurora.JobKey{key.Job}}) {
		if err != nil {
			fmt.Println(err)
			continue // the watch goes on after ErrUnavailable, and ends after anything else
		}
		if job := snapshot.Jobs[key.Job]; job.Update == nil {
			fmt.Println("settled at", len(job.Tasks), "tasks")
			break
		}
	}
	// Output: settled at 3 tasks
}
