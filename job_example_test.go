package kiruna_test

import (
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/kiruna-sdk/kiruna"
)

func ExampleJob() {
	job := kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: 7,
		CPU: 0.5, RAM: 256, Disk: 512,
		Processes: []kiruna.Process{{Name: "serve", Command: "./till -p {{thermos.ports[http]}}"}},
		Update:    kiruna.Update{Batches: []int{1, 2, 4}, AutoPause: true, Watch: 30 * time.Second},
	}
	request, err := job.UpdateRequest()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("batches:", request.Settings.UpdateStrategy.VarBatchStrategy.GroupSizes)
	for _, resource := range request.TaskConfig.Resources {
		if resource.IsSetNamedPort() {
			fmt.Println("port:", resource.GetNamedPort())
		}
	}
	// Output:
	// batches: [1 2 4]
	// port: http
}

func ExampleJob_Validate() {
	job := kiruna.Job{
		Role: "shop", Name: "report", CPU: 1, Disk: 512,
		Processes: []kiruna.Process{{Name: "export", Command: "./export"}},
		Order:     [][]string{{"export", "mail"}},
		Cron:      "0 0 30 FEB *",
	}
	if invalid, ok := errors.AsType[*kiruna.ValidationError](job.Validate()); ok {
		for _, problem := range invalid.Fields {
			fmt.Println(problem)
		}
	}
	// Output:
	// environment: is required
	// ram: must be at least 1 MB, not 0
	// order[0][1]: no process is named "mail"
	// cron: would never run: none of its months has such a day
}
