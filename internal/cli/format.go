package cli

import (
	"fmt"
	"slices"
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

// listSome joins the first few items for a sentence, and counts the rest.
func listSome(items []string) string {
	const most = 20
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}

// formatInstances writes ids as --instances reads them: "0-2,5".
func formatInstances(ids []int32) string {
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	var parts []string
	for len(ids) > 0 {
		run := 1
		for run < len(ids) && ids[run] == ids[run-1]+1 {
			run++
		}
		if run == 1 {
			parts = append(parts, fmt.Sprint(ids[0]))
		} else {
			parts = append(parts, fmt.Sprintf("%d-%d", ids[0], ids[run-1]))
		}
		ids = ids[run:]
	}
	return joinCommas(parts)
}

// nameInstances returns "instance 3" or "instances 0-2,5".
func nameInstances(ids []int32) string {
	if len(ids) == 1 {
		return "instance " + formatInstances(ids)
	}
	return "instances " + formatInstances(ids)
}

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
