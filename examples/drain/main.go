// Command drain empties hosts for a reboot, one task of each job at a time, and prints those that are safe to reboot.
//
//	go run ./examples/drain -url localhost:8081 -deadline 1h agent-01 agent-02
//
// It logs in as $AURORA_USER with $AURORA_PASSWORD, if they are set. After Ctrl-C, run it again to carry on.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
)

func main() {
	url := flag.String("url", "localhost:8081", "the scheduler's address")
	deadline := flag.Duration("deadline", 0, "force the tasks that remain after this long (default never)")
	flag.Parse()

	opts := drain.Options{OnEvent: func(e drain.Event) { log.Print(e) }}
	if *deadline > 0 {
		opts.Deadline = time.Now().Add(*deadline)
	}
	if err := run(*url, flag.Args(), opts); err != nil {
		log.Fatal(err)
	}
}

func run(url string, hosts []string, opts drain.Options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	options := []kiruna.Option{kiruna.WithURL(url)}
	if user := os.Getenv("AURORA_USER"); user != "" {
		options = append(options, kiruna.WithBasicAuth(user, os.Getenv("AURORA_PASSWORD")))
	}
	c, err := kiruna.NewClient(options...)
	if err != nil {
		return err
	}
	defer c.Close()

	preview, err := drain.Plan(ctx, c, hosts, opts)
	if err != nil {
		return err
	}
	for _, warning := range preview.Warnings {
		log.Print("warning: ", warning)
	}

	// One stuck host does not stop the others, so there may be hosts to reboot even with an error.
	result, err := drain.Run(ctx, c, hosts, opts)
	for _, host := range result.Drained() {
		fmt.Println(host)
	}
	return err
}
