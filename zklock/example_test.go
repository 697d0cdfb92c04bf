package zklock_test

import (
	"context"
	"log"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/zklock"
)

func Example() {
	const path = "/aurora/scheduler"
	servers := []string{"zk1.example.com", "zk2.example.com", "zk3.example.com"}
	lock, err := zklock.New(path, servers, 0)
	if err != nil {
		log.Fatal(err)
	}
	c, err := kiruna.NewClient(kiruna.WithZooKeeper(path, servers...))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	// Every host can run this for itself, at the same time.
	if _, err := drain.Run(context.Background(), c, []string{"agent-01"}, drain.Options{Lock: lock}); err != nil {
		log.Print(err)
	}
}
