package roll_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/roll"
)

func ExampleRun() {
	srv := auroratest.NewServer()
	defer srv.Close()
	c, err := kiruna.NewClient(kiruna.WithURL(srv.URL), kiruna.WithPollInterval(10*time.Millisecond))
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	folder, err := os.MkdirTemp("", "roll")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(folder)

	opts := roll.Options{
		Exec: func(_ context.Context, host string) error {
			fmt.Println("rebooting", host)
			return nil
		},
		StateFile: filepath.Join(folder, "roll.json"),
		Settle:    time.Nanosecond, // since this command takes no host down
		Drain:     drain.Options{MinHealthy: time.Millisecond},
	}
	for range 2 { // the second run finds nothing left to do
		state, err := roll.Run(context.Background(), c, []string{"agent-01", "agent-02"}, opts)
		fmt.Println("done:", state.Names(roll.HostDone), err)
	}
	// Output:
	// rebooting agent-01
	// rebooting agent-02
	// done: [agent-01 agent-02] <nil>
	// done: [agent-01 agent-02] <nil>
}
