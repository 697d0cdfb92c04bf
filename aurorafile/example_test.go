package aurorafile_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kiruna-sdk/kiruna/aurorafile"
)

func ExampleLoad() {
	jobs, _, err := aurorafile.Load(context.Background(), "testdata/shop.aurora", aurorafile.Options{
		Jobs:     []string{"shop/prod/till"},
		Bindings: map[string]string{"release": "1.4"},
	})
	if err != nil {
		log.Fatal(err)
	}
	till := jobs[0]
	fmt.Println(till.Cluster, till.Instances, till.Processes[0].Command)
	// Output: west 12 curl -O https://example.com/till-1.4.jar
}
