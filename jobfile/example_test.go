package jobfile_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/kiruna-sdk/kiruna/jobfile"
)

func ExampleLoad() {
	jobs, err := jobfile.Load("../examples/jobs/reports.yaml")
	if err != nil {
		log.Fatal(err)
	}
	for _, job := range jobs {
		fmt.Printf("%s: %d MB at %q\n", job.Name, job.RAM, job.Cron)
	}
	// Output:
	// daily-report: 512 MB at "30 2 * * *"
	// weekly-report: 2048 MB at "0 4 * * MON"
}

func ExampleRead() {
	_, _, err := jobfile.Read(strings.NewReader(`role: shop
instanses: 3
update:
  watch: 30
`), "till.yaml")
	fmt.Println(err)
	// Output:
	// till.yaml:2: unknown key "instanses"; did you mean "instances"?
	// till.yaml:4: update.watch: "30" must be a duration with its unit, such as 500ms, 30s or 1h30m
}
