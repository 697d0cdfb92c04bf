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
func (z *ZooKeeper) Nodes(timeout time.Duration) (nodes []Node, err error) {
	ctx, cancel := context.WithTimeout(z.ctx, timeout)
	defer cancel()
	err = WithSession(ctx, z.servers, func(ctx context.Context, conn *zk.Conn) (err error) {
		if nodes, err = ListNodes(conn, z.path); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		return nil
	})
	return nodes, errors.Wrapf(err, "read %s from ZooKeeper at %v", z.path, z.servers)
}

// ListNodes reads all of a directory's children, and sets no watch.
func ListNodes(conn *zk.Conn, dir string) ([]Node, error) {
	names, _, err := conn.Children(dir)
	if err != nil {
		return nil, errors.WithStack(err)
	}
	return readNodes(conn, dir, names)
}

// readNodes reads the named children, oldest first. It skips those that have gone since they were listed.
func readNodes(conn *zk.Conn, dir string, names []string) ([]Node, error) {
	var nodes []Node
	for _, name := range names {
		switch data, _, err := conn.Get(path.Join(dir, name)); {
		case err == nil:
			nodes = append(nodes, Node{name, data})
		case !errors.Is(err, zk.ErrNoNode):
			return nil, errors.Wrap(err, name)
		}
	}
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(sequence(a.Name), sequence(b.Name)) })
	return nodes, nil
}

// sequence returns the ten digits that ZooKeeper appends to a sequential node's name.
func sequence(name string) string { return name[max(0, len(name)-10):] }
