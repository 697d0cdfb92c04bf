// Maintenance takes a host out of service and puts it back, on a fake scheduler.
//
// DrainHosts moves all of a host's tasks at once. Package drain moves them a few at a time.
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
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: 3, CPU: 0.5, RAM: 256, Disk: 512,
		Processes: []kiruna.Process{{Name: "serve", Command: "./till"}},
	}
	config, err := job.Config()
	if err != nil {
		return err
	}
	if err := c.CreateJob(ctx, config); err != nil {
		return err
	}
	tasks, err := c.MonitorInstances(ctx, job.Key(), job.Instances, kiruna.Timeout(time.Minute))
	if err != nil {
		return err
	}
	return maintain(ctx, c, job, tasks[0].AssignedTask.SlaveHost)
}

func maintain(ctx context.Context, c *kiruna.Client, job kiruna.Job, host string) error {
	if _, err := c.DrainHosts(ctx, host); err != nil {
		return err
	}
	drained := []aurora.MaintenanceMode{aurora.MaintenanceMode_DRAINED}
	if _, err := c.MonitorHostMaintenance(ctx, []string{host}, drained, kiruna.Timeout(time.Minute)); err != nil {
		return err
	}
	fmt.Println("the host is drained")

	// DRAINED says that the old tasks have ended, and nothing about their replacements.
	tasks, err := c.MonitorInstances(ctx, job.Key(), job.Instances, kiruna.Timeout(time.Minute))
	if err != nil {
		return err
	}
	fmt.Println(len(tasks), "instances are running on other hosts")

	modes, err := c.EndMaintenance(ctx, host)
	if err != nil {
		return err
	}
	fmt.Println("the host is back in mode", modes[host])
	return nil
}
