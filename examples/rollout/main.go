// Rollout deploys a service of seven instances, and then updates it in batches of 1, 2 and 4, approving each.
//
// It runs against a fake scheduler unless AURORA_URL is set, with AURORA_USER and AURORA_PASSWORD if the scheduler
// asks for a login. On a real scheduler it leaves the job www-data/devel/kiruna-rollout running.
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
	log.SetFlags(0)
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()

	url := os.Getenv("AURORA_URL")
	if url == "" {
		fake := auroratest.NewServer()
		defer fake.Close()
		url = fake.URL
		fmt.Fprintln(out, "using the embedded fake scheduler; set AURORA_URL to use a real one")
	}
	opts := []kiruna.Option{kiruna.WithURL(url), kiruna.WithPollInterval(100 * time.Millisecond)}
	if user := os.Getenv("AURORA_USER"); user != "" {
		opts = append(opts, kiruna.WithBasicAuth(user, os.Getenv("AURORA_PASSWORD")))
	}
	c, err := kiruna.NewClient(opts...)
	if err != nil {
		return err
	}
	defer c.Close()

	v1 := service("v1", kiruna.Update{Queue: 7})
	if _, err := c.Deploy(ctx, v1, kiruna.DeployOptions{Message: "rollout example"}); err != nil {
		return err
	}
	fmt.Fprintf(out, "%s: %d instances of v1 running\n", kiruna.FormatJobKey(v1.Key()), v1.Instances)
	return rollOut(ctx, c, out)
}

func service(version string, update kiruna.Update) kiruna.Job {
	update.Watch = 200 * time.Millisecond // how long a new task must stay up; a real service wants longer
	return kiruna.Job{
		Role: "www-data", Environment: "devel", Name: "kiruna-rollout", Service: true, Instances: 7,
		CPU: 0.1, RAM: 32, Disk: 32,
		Processes: []kiruna.Process{{Name: "serve", Command: "while true; do echo " + version + "; sleep 60; done"}},
		Update:    update,
	}
}

// rollOut updates to version 2, a batch at a time, with the calls that Deploy is made of.
func rollOut(ctx context.Context, c *kiruna.Client, out io.Writer) error {
	request, err := service("v2", kiruna.Update{Batches: []int{1, 2, 4}, AutoPause: true}).UpdateRequest()
	if err != nil {
		return err
	}
	key, err := c.StartJobUpdate(ctx, request, "rollout example")
	if err != nil {
		return err
	}
	for {
		p, err := c.MonitorAutoPausedUpdate(ctx, key)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "batch %d/%d: %d of %d instances updated\n", p.Batch, p.Batches, p.Updated, p.Total)
		if p.Ended() { // there is no pause after the last batch
			fmt.Fprintf(out, "v2 is out: %s\n", p.Status)
			return nil
		}
		// This is the place to look at your dashboards, and to call RollbackJobUpdate if you don't like them.
		if err := c.ApproveBatch(ctx, p); err != nil {
			return err
		}
	}
}
