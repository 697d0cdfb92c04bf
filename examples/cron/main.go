// Cron schedules a nightly job, runs it once straight away, and removes it, on a fake scheduler.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	fake := auroratest.NewServer()
	defer fake.Close()
	c, err := kiruna.NewClient(kiruna.WithURL(fake.URL), kiruna.WithPollInterval(100*time.Millisecond))
	if err != nil {
		return err
	}
	defer c.Close()

	job := kiruna.Job{
		Role: "shop", Environment: "prod", Name: "report", Cron: "30 2 * * *", CPU: 0.5, RAM: 256, Disk: 512,
		Processes: []kiruna.Process{{Name: "report", Command: "echo FINISH"}}, // the fake ends a task that says FINISH
	}
	config, err := job.Config()
	if err != nil {
		return err
	}
	if err := c.ScheduleCronJob(ctx, config); err != nil {
		return err
	}
	fmt.Printf("scheduled %s for %q, GMT\n", kiruna.FormatJobKey(job.Key()), job.Cron)

	// This is the job's first run. Until a later run's tasks appear, the monitor would see the run before.
	if err := c.StartCronJob(ctx, job.Key()); err != nil {
		return err
	}
	ended := []aurora.ScheduleStatus{aurora.ScheduleStatus_FINISHED, aurora.ScheduleStatus_FAILED}
	tasks, err := c.MonitorScheduleStatus(ctx, job.Key(), 1, ended, kiruna.Timeout(time.Minute))
	if err != nil {
		return err
	}
	fmt.Println("ran it now:", tasks[0].Status)

	if err := c.DescheduleCronJob(ctx, job.Key()); err != nil {
		return err
	}
	fmt.Println("descheduled")
	return nil
}
