package observer

import (
	"bytes"
	"iter"
	"maps"
	"slices"
	"unicode/utf8"
)

// maxLine is how much of an unfinished line is held back.
const maxLine = 64 << 10

// WholeLines passes on the events of [Client.Logs], but holds back each instance's unfinished line, so that instances
// can be merged or their output read as text. The bytes stay the same.
//
// Data then ends with a newline, except where no more of the line will come, and where the line has passed 64 KB: that
// is cut between two characters.
func WholeLines(events iter.Seq2[Event, error]) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		held := map[int32]Event{}
		release := func(instances ...int32) bool {
			for _, id := range instances {
				e := held[id]
				if delete(held, id); len(e.Data) > 0 && !yield(e, nil) {
					return false
				}
			}
			return true
		}
		for e, err := range events {
			switch e.Kind {
			case Output:
				data, rest := slices.Concat(held[e.Instance].Data, e.Data), e
				end := wholeLines(data)
				e.Data, rest.Data = data[:end], bytes.Clone(data[end:])
				held[e.Instance] = rest
				if end == 0 {
					continue
				}
			case Waiting:
			case Began, Lost, Ended, Skipped:
				if !release(e.Instance) {
					return
				}
			default: // the last error
				if !release(slices.Sorted(maps.Keys(held))...) {
					return
				}
			}
			if !yield(e, err) {
				return
			}
		}
	}
}

// wholeLines returns how much of data need not be held back.
func wholeLines(data []byte) int {
	if end := bytes.LastIndexByte(data, '\n') + 1; len(data)-end <= maxLine {
		return end
	}
	for start := len(data) - 1; start > len(data)-utf8.UTFMax; start-- {
		if utf8.RuneStart(data[start]) && !utf8.FullRune(data[start:]) {
			return start
		}
	}
	return len(data)
}
