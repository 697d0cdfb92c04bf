package thermos

import "slices"

// BlockedProcess returns the first process that a cycle in the orders keeps from starting.
func BlockedProcess(orders [][]string) (name string, found bool) {
	waitsFor := map[string]int{}
	followers := map[string][]string{}
	for _, names := range orders {
		for i := 1; i < len(names); i++ {
			waitsFor[names[i]]++
			followers[names[i-1]] = append(followers[names[i-1]], names[i])
		}
	}
	var ready []string
	for name := range followers {
		if waitsFor[name] == 0 {
			ready = append(ready, name)
		}
	}
	for ; len(ready) > 0; ready = ready[1:] {
		for _, next := range followers[ready[0]] {
			if waitsFor[next]--; waitsFor[next] == 0 {
				ready = append(ready, next)
			}
		}
	}
	for _, name := range slices.Concat(orders...) {
		if waitsFor[name] > 0 {
			return name, true
		}
	}
	return "", false
}
