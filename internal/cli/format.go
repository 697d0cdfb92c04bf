package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func joinCommas(items []string) string { return strings.Join(items, ",") }

// schedulerTime converts one of the scheduler's timestamps.
func schedulerTime(ms int64) time.Time { return time.UnixMilli(ms).UTC() }

// age says how long ago something was, in its largest unit.
func age(t time.Time) string {
	switch d := max(time.Since(t), 0); {
	case t.IsZero():
		return ""
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	}
}

func formatCores(cores float64) string {
	return strconv.FormatFloat(cores, 'g', 10, 64) // few enough digits to hide the noise of a sum
}

// orEmpty keeps an empty list from being null in JSON.
func orEmpty[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}
