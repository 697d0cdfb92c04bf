package scale_test

import (
	"context"
	"fmt"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/scale"
)

func ExampleTarget() {
	ctx := context.Background()
	srv := auroratest.NewServer()
	defer srv.Close()
	c, err := kiruna.NewClient(kiruna.WithURL(srv.URL))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer c.Close()
	job := kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: 2, CPU: 0.5, RAM: 256, Disk: 512,
		Processes: []kiruna.Process{{Name: "serve", Command: "./till"}},
		Update:    kiruna.Update{Queue: 2, NoWatch: true},
	}
	if _, err := c.Deploy(ctx, job, kiruna.DeployOptions{}); err != nil {
		fmt.Println(err)
		return
	}

	target := scale.NewTarget(c)
	defer target.Close()
	fmt.Println(target.Scale(ctx, job.Key(), scale.Action{Count: 5, Reason: "load"}))
	status, err := target.Status(ctx, job.Key())
	fmt.Println(status.Count, err)
	// Output:
	// <nil>
	// 5 <nil>
}
