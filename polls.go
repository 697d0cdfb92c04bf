package kiruna

// polls holds what a client's monitors share.
type polls struct{}

func newPolls(*Client) *polls { return &polls{} }

func (*polls) close() {}

func (*polls) wrote(subject) {}
