package kiruna

import "time"

// PollInterval returns how often the client's monitors poll unless they say otherwise. See [WithPollInterval].
func (c *Client) PollInterval() time.Duration { return c.pollInterval }
