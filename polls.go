package kiruna

import (
	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/internal/feed"
	"github.com/kiruna-sdk/kiruna/internal/poll"
)

// polls is the client's feeds, under the names that its writes use.
type polls struct {
	*feed.Set
	hub *poll.Hub
}

func newPolls(c *Client) *polls {
	feeds := c.newFeeds()
	return &polls{feeds, feeds.Hub}
}

func (p *polls) close() { p.Close() }

func subjectOf(args thrift.TStruct) poll.Write { return feed.SubjectOf(args) }
