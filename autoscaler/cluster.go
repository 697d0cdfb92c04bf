package main

import (
	"slices"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/scale"
)

// cluster is the connection that one configuration describes. All policies share it, and so share its polls.
type cluster struct {
	client  *kiruna.Client
	target  *scale.Target
	logout  func()
	timeout time.Duration
	calls   sync.WaitGroup // those that are using it
}

// newCluster reads the environment and the files that c names. It does no network I/O, so the agent can start while
// the scheduler is down.
func newCluster(c config, extra ...kiruna.Option) (*cluster, error) {
	opts, logout, err := c.settings.Options()
	if err != nil {
		return nil, err
	}
	client, err := kiruna.NewClient(slices.Concat(opts, extra)...)
	if err != nil {
		logout()
		return nil, err
	}
	return &cluster{client: client, target: scale.NewTarget(client), logout: logout, timeout: c.timeout}, nil
}

// close lets the calls finish first, since ending one during a write would leave its outcome unknown.
func (c *cluster) close() {
	c.calls.Wait()
	c.target.Close()
	c.client.Close()
	c.logout()
}
