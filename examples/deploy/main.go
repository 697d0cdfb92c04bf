// Deploy plans and rolls out two versions of a service, with a gate between the batches of the second.
// It runs against a fake scheduler of its own.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
)

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	srv := auroratest.NewServer()
	defer srv.Close()
	c, err := kiruna.NewClient(kiruna.WithURL(srv.URL), kiruna.WithPollInterval(100*time.Millisecond))
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	job := kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: 5,
		CPU: 0.5, RAM: 256, Disk: 512,
		Processes: []kiruna.Process{{Name: "serve", Command: "./till-1.4"}},
		Update:    kiruna.Update{BatchSize: 5, Watch: 300 * time.Millisecond},
	}
	if err := deploy(ctx, c, job, out); err != nil {
		return err
	}

	job.Instances, job.Processes[0].Command = 7, "./till-1.5"
	job.Update = kiruna.Update{Batches: []int{1, 2, 4}, AutoPause: true, Watch: 300 * time.Millisecond}
	return deploy(ctx, c, job, out)
}

func deploy(ctx context.Context, c *kiruna.Client, job kiruna.Job, out io.Writer) error {
	plan, err := c.Plan(ctx, job)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, plan)
	_, err = c.Deploy(ctx, job, kiruna.DeployOptions{
		Plan:       plan,
		OnProgress: func(p kiruna.Progress) { fmt.Fprintln(out, p) },
		// This is where a pipeline would look at its metrics.
		Gate: func(_ context.Context, p kiruna.Progress) (kiruna.Decision, error) {
			if p.Failed > 0 {
				return kiruna.Rollback, nil
			}
			fmt.Fprintf(out, "gate: batch %d looks good\n", p.Batch)
			return kiruna.Continue, nil
		},
	})
	return err
}
