package leader

import (
	"cmp"
	"context"
	"path"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"
)

// Node is a child of an election's directory.
type Node struct {
	Name string
	Data []byte
}

// Nodes reads the directory once, oldest node first, in a session of its own that lasts for timeout at most. It suits
// any election, that of the Mesos masters too, and needs no Close.
func (z *ZooKeeper) Nodes(timeout time.Duration) ([]Node, error) {
	ctx, cancel := context.WithTimeout(z.ctx, timeout)
	defer cancel()
	conn, _, err := zk.Connect(z.servers, timeout, zk.WithLogger(silent{}), zk.WithHostProvider(&ring{}), zk.WithDialer(dialUntil(ctx)))
	if err != nil {
		return nil, errors.WithStack(err)
	}
	context.AfterFunc(ctx, conn.Close)

	names, _, err := conn.Children(z.path)
	if err != nil {
		return nil, errors.Wrapf(cmp.Or(ctx.Err(), err), "read %s from ZooKeeper at %v", z.path, z.servers)
	}
	var nodes []Node
	for _, name := range names {
		switch data, _, err := conn.Get(path.Join(z.path, name)); {
		case err == nil:
			nodes = append(nodes, Node{name, data})
		case !errors.Is(err, zk.ErrNoNode): // as it is if the node has gone since the listing
			return nil, errors.Wrapf(err, "read %s/%s from ZooKeeper", z.path, name)
		}
	}
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(sequence(a.Name), sequence(b.Name)) })
	return nodes, nil
}
