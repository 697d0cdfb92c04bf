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
	"io"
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

	var opts drain.Options
	if *deadline > 0 {
		opts.Deadline = time.Now().Add(*deadline)
	}
	if err := run(os.Stdout, *url, flag.Args(), opts); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, url string, hosts []string, opts drain.Options) error {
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
	opts.OnEvent = func(e drain.Event) {
		if log.Print(e); e.Kind == drain.EventHostSafe {
			fmt.Fprintln(out, e.Host)
		}
	}
	_, err = drain.Run(ctx, c, hosts, opts)
	return err
}
