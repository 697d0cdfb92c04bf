// Package effect finds out whether a write whose reply was lost has taken effect.
package effect

import (
	"crypto/rand"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// Result is what a check for a write's effect found.
type Result int

// The results of a check.
const (
	NotSeen   Result = iota // this proves nothing: the request may still be on its way
	MayResend               // not seen, and a second copy can neither add to the first nor undo a write that is visible
	Applied
)

// AppliedIf returns Applied or NotSeen.
func AppliedIf(found bool) Result {
	if found {
		return Applied
	}
	return NotSeen
}

// Token marks one write, so that it can be told from any other.
type Token string

// NewToken returns a random token.
func NewToken() Token { return Token(rand.Text()) }

// Sign appends the token to the message of an event, which it shortens if both would not fit.
func (t Token) Sign(message string) string {
	return strings.TrimPrefix(rpc.FitMessage(message, " [kiruna "+string(t)+"]"), " ")
}

// InEvents checks for an update event that was signed with the token.
func (t Token) InEvents(events []*aurora.JobUpdateEvent) Result {
	return AppliedIf(slices.ContainsFunc(events, func(e *aurora.JobUpdateEvent) bool { return strings.Contains(e.GetMessage(), string(t)) }))
}

// Scheduled checks for the effect of startMaintenance.
func Scheduled(hosts []*aurora.HostStatus) Result {
	result := Applied
	for _, host := range hosts {
		if !takesTasks(host) {
			return NotSeen // a second copy would cancel its drain
		}
		if host.Mode != aurora.MaintenanceMode_SCHEDULED {
			result = MayResend
		}
	}
	return result
}

// Draining checks for the effect of slaDrainHosts: all hosts are draining or drained, and some were not before.
func Draining(before, now []*aurora.HostStatus) Result {
	return AppliedIf(len(now) > 0 && slices.ContainsFunc(before, takesTasks) && !slices.ContainsFunc(now, takesTasks))
}

func takesTasks(host *aurora.HostStatus) bool {
	return host.Mode != aurora.MaintenanceMode_DRAINING && host.Mode != aurora.MaintenanceMode_DRAINED
}
