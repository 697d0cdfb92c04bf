package leader

import (
	"cmp"
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/internal/poll"
)

// watchDelay is how long after a session's first read its watch is set. The library (v1.0.4) has a data race on its
// last transaction id if it finds a watch while it is still starting the session, and does not say when it has finished.
const watchDelay = 100 * time.Millisecond

// election is what the schedulers' directory in ZooKeeper holds.
type election struct {
	leaders    []*url.URL // newest first; a crashed leader's node lingers for a while
	contenders []string
	unusable   error // about a leader's node that could not be read
}

// watchElection reports the election now and at each change, until ctx ends or the connection is lost.
func watchElection(ctx context.Context, servers []string, dir string, secure bool, report func(election)) error {
	return WithSession(ctx, servers, func(ctx context.Context, conn *zk.Conn) error {
		nodes, err := ListNodes(conn, dir)
		if err != nil && !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		report(electionOf(nodes, secure))
		if !poll.Sleep(ctx, watchDelay) {
			return context.Cause(ctx)
		}
		for {
			nodes, changed, err := watchNodes(conn, dir)
			if err != nil {
				return err
			}
			report(electionOf(nodes, secure))
			select {
			case <-changed:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	})
}

// watchNodes returns a directory's children, and a channel that fires when they change.
func watchNodes(conn *zk.Conn, dir string) ([]Node, <-chan zk.Event, error) {
	names, _, changed, err := conn.ChildrenW(dir)
	if errors.Is(err, zk.ErrNoNode) { // no scheduler has started yet
		exists, _, created, err := conn.ExistsW(dir)
		if exists {
			return watchNodes(conn, dir)
		}
		return nil, created, errors.WithStack(err)
	}
	if err != nil {
		return nil, nil, errors.WithStack(err)
	}
	nodes, err := readNodes(conn, dir, names)
	return nodes, changed, err
}

func electionOf(nodes []Node, secure bool) election {
	var e election
	for _, node := range nodes {
		switch {
		case strings.HasPrefix(node.Name, "member_"):
			if leader, err := parseMember(node.Data, secure); err != nil {
				e.unusable = errors.WithMessage(err, node.Name)
			} else {
				e.leaders = slices.Insert(e.leaders, 0, leader)
			}
		case strings.Contains(node.Name, "-lock-"):
			e.contenders = append(e.contenders, string(node.Data))
		}
	}
	return e
}

// parseMember reads a leader's announcement.
func parseMember(data []byte, secure bool) (*url.URL, error) {
	type endpoint struct {
		Host string
		Port int
	}
	var member struct {
		ServiceEndpoint     endpoint
		AdditionalEndpoints map[string]endpoint
	}
	if err := json.Unmarshal(data, &member); err != nil {
		return nil, errors.WithStack(err)
	}
	u := &url.URL{Scheme: "http", Path: apiPath}
	named := member.AdditionalEndpoints
	if _, ok := named["https"]; ok || secure {
		u.Scheme = "https"
	}
	at := cmp.Or(named["https"], named["http"], member.ServiceEndpoint)
	var err error
	u.Host, err = hostPort(at.Host, strconv.Itoa(at.Port))
	return u, err
}
