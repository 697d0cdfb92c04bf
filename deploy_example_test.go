package kiruna_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
)

// clusterWithTill starts a fake scheduler that runs three instances of a service.
func clusterWithTill() (c *kiruna.Client, job kiruna.Job, stop func()) {
	srv := auroratest.NewServer(auroratest.WithTimings(auroratest.Timings{Start: time.Millisecond, Kill: time.Millisecond}))
	c, err := kiruna.NewClient(kiruna.WithURL(srv.URL), kiruna.WithPollInterval(10*time.Millisecond))
	if err != nil {
		log.Fatal(err)
	}
	job = kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: 3, CPU: 0.5, RAM: 256, Disk: 512,
		Processes: []kiruna.Process{{Name: "serve", Command: "./till-1.4"}},
		Update:    kiruna.Update{Batches: []int{1, 2}, AutoPause: true, Watch: 10 * time.Millisecond},
	}
	if _, err := c.Deploy(context.Background(), job, kiruna.DeployOptions{}); err != nil {
		log.Fatal(err)
	}
	return c, job, func() { c.Close(); srv.Close() }
}

func ExampleClient_Plan() {
	c, job, stop := clusterWithTill()
	defer stop()

	job.Instances, job.Processes[0].Command = 4, "./till-1.5"
	plan, err := c.Plan(context.Background(), job)
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(plan)
	// Output:
	// shop/prod/till: 1 to add, 3 to update, 0 to remove
	//   add        3
	//   update     0-2
	//   batches    [3] [0-1] [2], pausing between them
	//   changes    to 0-2
	//     ~ executorConfig.data.task.processes.serve.cmdline: "./till-1.4" -> "./till-1.5"
}

func ExampleClient_Deploy() {
	c, job, stop := clusterWithTill()
	defer stop()

	job.Processes[0].Command = "./till-1.5"
	p, err := c.Deploy(context.Background(), job, kiruna.DeployOptions{
		Gate: func(_ context.Context, p kiruna.Progress) (kiruna.Decision, error) {
			fmt.Println(p)
			return kiruna.Continue, nil
		},
	})
	fmt.Println(p, err)
	// Output:
	// ROLL_FORWARD_PAUSED (auto-paused), batch 1/2, 1 of 3 instances updated
	// ROLLED_FORWARD, batch 2/2, 3 of 3 instances updated <nil>
}

func ExampleClient_Restart() {
	c, job, stop := clusterWithTill()
	defer stop()

	p, err := c.Restart(context.Background(), job.Key(), kiruna.RestartOptions{BatchSize: 2, Watch: 20 * time.Millisecond})
	fmt.Println(p, err)
	// Output: batch 2/2, 3 of 3 instances restarted <nil>
}
