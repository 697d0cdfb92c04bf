package taskconfig

import "testing"

func TestCheck(t *testing.T) {
	for valid, schedules := range map[bool][]string{
		true: {
			"* * * * *", "*/15 0-6/2,23 1 jan-Mar *", "05 4 * * SUN,6", "0 0 29 2 *", "0 0 1-31 * MON", "0 0 31 2,3 *",
			"1, * * * *", "0, 3 * * *", ",1,,2 * * * *",
		},
		false: {
			"soon", "@daily", "0 0 0 1 1 *", " * * * * *", "61 0 1 1 *", "0 0 0 * *", "0 0 * * 7", "0 0 ? * *", "0 0 1 1 MON",
			"0 0 30 2 *", "5/10 * * * *", "*/0 * * * *", "0-10/10 * * * *", "9-1 * * * *", ", * * * *", "+1 * * * *", "JAN * * * *",
		},
	} {
		for _, schedule := range schedules {
			if err := CheckSchedule(schedule); (err == nil) != valid {
				t.Errorf("%q: got %v", schedule, err)
			}
		}
	}
}
