// Scale is a small autoscaler that sizes a service to a made-up load. It runs against a fake scheduler of its own.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/scale"
)

// capacity is how many requests a second one instance can serve.
const capacity = 100

func main() {
	srv := auroratest.NewServer()
	err := run(srv, os.Stdout)
	srv.Close()
	if err != nil {
		log.Fatal(err)
	}
}

func run(srv *auroratest.Server, out io.Writer) error {
	c, err := kiruna.NewClient(kiruna.WithURL(srv.URL), kiruna.WithHTTPClient(srv.Client()), kiruna.WithPollInterval(100*time.Millisecond))
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	job := kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", Service: true,
		CPU: 0.5, RAM: 256, Disk: 512,
		Processes: []kiruna.Process{{Name: "serve", Command: "./till"}},
		Update:    kiruna.Update{Watch: 100 * time.Millisecond},
	}
	if _, err := c.Deploy(ctx, job, kiruna.DeployOptions{KeepCount: true}); err != nil {
		return err
	}

	target := scale.NewTarget(c)
	defer target.Close()
	for _, load := range []float64{80, 450, 820, 790, 260, 0} {
		if err := adjust(ctx, out, target, job.Key(), load); err != nil {
			return err
		}
		time.Sleep(500 * time.Millisecond)
	}
	return nil
}

func adjust(ctx context.Context, out io.Writer, target *scale.Target, job aurora.JobKey, load float64) error {
	status, err := target.Status(ctx, job)
	if err != nil {
		return err
	}
	want := max(1, int(math.Ceil(load/capacity)))
	fmt.Fprintf(out, "load %3.0f: %d of %d running, want %d\n", load, status.Running, status.Count, want)
	if !status.Ready || want == status.Count {
		return nil
	}
	err = target.Scale(ctx, job, scale.Action{Count: want, Reason: fmt.Sprintf("%.0f requests a second", load)})
	if errors.Is(err, scale.ErrSkipped) {
		return nil // a deploy has just begun, or the instances to keep are down: try again next time
	}
	return err
}
