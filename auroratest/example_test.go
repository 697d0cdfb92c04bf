package auroratest_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

var till = kiruna.Job{
	Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: 2, CPU: 0.5, RAM: 256, Disk: 512,
	Processes: []kiruna.Process{{Name: "serve", Command: "./till"}},
}

// createTill is the code under test.
func createTill(urls ...string) {
	c, err := kiruna.NewClient(kiruna.WithURL(urls...))
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	config, err := till.Config()
	if err != nil {
		log.Panic(err)
	}
	if err := c.CreateJob(context.Background(), config); err != nil {
		log.Panic(err)
	}
}

func Example() {
	srv := auroratest.NewServer() // in a test: auroratest.Start(t)
	defer srv.Close()

	createTill(srv.URL)

	for _, task := range srv.Tasks() {
		fmt.Println(task.Job.Name, task.Instance)
	}
	// Output:
	// till 0
	// till 1
}

func ExampleServer_Inject() {
	srv := auroratest.NewServer()
	defer srv.Close()
	srv.Inject(auroratest.Fault{Method: "createJob", Kind: auroratest.Transient, Times: 1})

	createTill(srv.URL)

	for _, call := range srv.Calls("createJob") {
		fmt.Println("applied:", call.Applied)
	}
	// Output:
	// applied: false
	// applied: true
}

func ExampleServer_Failover() {
	srv := auroratest.NewServer(auroratest.WithEndpoints(3))
	defer srv.Close()
	srv.Stop(srv.Leader())
	srv.Failover(50 * time.Millisecond)

	createTill(srv.URLs...)

	fmt.Println("leader:", srv.Leader(), "tasks:", len(srv.Tasks()))
	// Output: leader: 1 tasks: 2
}

func ExampleWithOutcomes() {
	crashed := make(chan auroratest.Task, 1)
	srv := auroratest.NewServer(
		auroratest.WithOutcomes(func(task auroratest.Task) auroratest.Outcome {
			if task.Instance == 1 && task.AncestorID == "" {
				return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: time.Millisecond}
			}
			return auroratest.Outcome{}
		}),
		auroratest.WithTaskHook(func(change auroratest.TaskChange) {
			if change.Status == aurora.ScheduleStatus_FAILED {
				crashed <- change.Task
			}
		}),
	)
	defer srv.Close()

	createTill(srv.URL)

	fmt.Println("instance", (<-crashed).Instance, "crashed")
	// Output: instance 1 crashed
}
