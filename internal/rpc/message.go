package rpc

import "unicode/utf16"

// maxMessageLength is the scheduler's limit, in UTF-16 units. It answers a longer message with ERROR and no reason.
const maxMessageLength = 1024

// FitMessage returns message followed by suffix, which must be ASCII. If that is too long for the scheduler, the end of
// message gives way to an ellipsis.
func FitMessage(message, suffix string) string {
	room, cut := maxMessageLength-len(suffix), 0
	for i, r := range message {
		if room > 0 {
			cut = i
		}
		if room -= utf16.RuneLen(r); room < 0 {
			return message[:cut] + "…" + suffix
		}
	}
	return message + suffix
}
