package taskconfig

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// CheckSchedule returns an error if the scheduler would refuse the schedule, or never run it.
func CheckSchedule(schedule string) error {
	fields := [...]field{
		{name: "minute", low: 0, high: 59},
		{name: "hour", low: 0, high: 23},
		{name: "day", low: 1, high: 31},
		{name: "month", low: 1, high: 12, words: "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"},
		{name: "weekday", low: 0, high: 6, words: "SUN MON TUE WED THU FRI SAT"},
	}
	texts := strings.Fields(schedule)
	if len(texts) != len(fields) || strings.TrimSpace(schedule) != schedule {
		return fmt.Errorf("%.64q must be five fields (minute, hour, day, month, weekday) with no space around them", schedule)
	}
	var sets [len(fields)]valueSet
	for i, f := range fields {
		items := strings.FieldsFunc(texts[i], func(r rune) bool { return r == ',' }) // the scheduler skips empty items
		if len(items) == 0 {
			return fmt.Errorf("%s has only commas", f.name)
		}
		for _, item := range items {
			set, ok := f.parse(item)
			if !ok {
				return fmt.Errorf("%s %.64q must be *, n, a-b, */step or a-b/step, with values from %d to %d and a step below b",
					f.name, item, f.low, f.high)
			}
			sets[i] |= set
		}
	}
	days, months, weekdays := sets[2], sets[3], sets[4]
	if days != between(1, 31, 1) && weekdays != between(0, 6, 1) {
		return errors.New("cannot restrict both the day and the weekday")
	}
	if !dateExists(days, months) {
		return errors.New("would never run: none of its months has such a day")
	}
	return nil
}

// valueSet has bit n set if it holds the value n.
type valueSet uint64

func between(first, last, step int) valueSet {
	var set valueSet
	for n := first; n <= last; n += step {
		set |= 1 << n
	}
	return set
}

func dateExists(days, months valueSet) bool {
	const leapYear = 2000
	for month := time.January; month <= time.December; month++ {
		length := time.Date(leapYear, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
		if months&(1<<month) != 0 && days&between(1, length, 1) != 0 {
			return true
		}
	}
	return false
}

type field struct {
	name      string
	low, high int
	words     string // names for the values, from low upwards
}

// parse reads one item of a field's comma-separated list.
func (f field) parse(item string) (valueSet, bool) {
	span, stepText, hasStep := strings.Cut(item, "/")
	step := 1
	if hasStep {
		n, err := strconv.ParseUint(stepText, 10, 16)
		if err != nil || n == 0 {
			return 0, false
		}
		step = int(n)
	}
	if span == "*" {
		return between(f.low, f.high, step), true
	}
	from, to, isRange := strings.Cut(span, "-")
	if !isRange {
		to = from
	}
	first, firstOK := f.value(from)
	last, lastOK := f.value(to)
	if !firstOK || !lastOK || first > last || hasStep && (!isRange || step >= last) {
		return 0, false
	}
	return between(first, last, step), true
}

func (f field) value(text string) (int, bool) {
	if i := slices.Index(strings.Fields(f.words), strings.ToUpper(text)); i >= 0 {
		return f.low + i, true
	}
	n, err := strconv.ParseUint(text, 10, 8)
	return int(n), err == nil && int(n) >= f.low && int(n) <= f.high
}
