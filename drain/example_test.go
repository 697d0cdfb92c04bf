package drain_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
)

// exampleCluster returns a client of a fake cluster, where a service runs on agent-01, agent-02 and agent-03.
func exampleCluster(ctx context.Context) (c *kiruna.Client, stop func()) {
	srv := auroratest.NewServer(auroratest.WithPlacement(func(t auroratest.Task) string {
		if t.AncestorID != "" {
			return "agent-12"
		}
		return fmt.Sprintf("agent-%02d", t.Instance+1)
	}))
	c, err := kiruna.NewClient(kiruna.WithURL(srv.URL), kiruna.WithPollInterval(10*time.Millisecond))
	if err != nil {
		log.Fatal(err)
	}
	job := service("till")
	job.Instances = 3
	config, err := job.Config()
	if err == nil {
		err = c.CreateJob(ctx, config)
	}
	if err == nil {
		_, err = c.MonitorInstances(ctx, job.Key(), job.Instances)
	}
	if err != nil {
		log.Fatal(err)
	}
	return c, func() { c.Close(); srv.Close() }
}

func ExampleRun() {
	ctx := context.Background()
	c, stop := exampleCluster(ctx)
	defer stop()

	result, err := drain.Run(ctx, c, []string{"agent-01"}, drain.Options{
		MinHealthy: 50 * time.Millisecond,
		Deadline:   time.Now().Add(time.Hour),
		OnEvent: func(e drain.Event) {
			if e.Kind == drain.EventTaskMarked || e.Kind == drain.EventMigrated {
				fmt.Println(e)
			}
		},
	})
	fmt.Println("safe to reboot:", result.Drained(), err)

	modes, err := drain.Cancel(ctx, c, result.Drained(), drain.CancelOptions{})
	fmt.Println("back in service:", modes, err)
	// Output:
	// agent-01: shop/prod/till/0 marked for migration
	// agent-01: shop/prod/till/0 migrated to agent-12
	// safe to reboot: [agent-01] <nil>
	// back in service: map[agent-01:NONE] <nil>
}

func ExamplePlan() {
	ctx := context.Background()
	c, stop := exampleCluster(ctx)
	defer stop()

	preview, err := drain.Plan(ctx, c, []string{"agent-01", "agent-02", "agent-03"}, drain.Options{MaxParallel: 2, MinHealthy: time.Nanosecond})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(len(preview.Moves), "move first, and", len(preview.Waiting), "waits:", preview.Blockers[0].Reason)
	// Output: 2 move first, and 1 waits: budget
}
